//! A client gives its version as its user agent.

use tonic::Status;
use tonic::metadata::MetadataMap;

const OURS: &str = env!("CARGO_PKG_VERSION");
pub const USER_AGENT: &str = concat!("grapnel/", env!("CARGO_PKG_VERSION"));

/// Refuses a client of another major or minor version. Of another patch, gives what to tell its user.
pub fn compare(metadata: &MetadataMap) -> Result<Option<String>, Status> {
    let agent = metadata.get("user-agent").and_then(|agent| agent.to_str().ok()?.strip_prefix("grapnel/"));
    let Some(theirs) = agent.and_then(|agent| agent.split(' ').next()).filter(|theirs| *theirs != OURS)
    else {
        return Ok(None);
    };
    let message = format!(
        "this client is Grapnel {theirs}, and the backend is {OURS}; install the same version on both"
    );
    if theirs.split('.').take(2).eq(OURS.split('.').take(2)) {
        Ok(Some(message))
    } else {
        Err(Status::failed_precondition(message))
    }
}
