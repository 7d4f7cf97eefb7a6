//! Reaching a backend, and talking to it.

mod execution;
mod host;
mod transport;

pub use execution::Execution;
pub use host::Host;
use tonic::Status;

pub type Client = crate::api::grapnel_client::GrapnelClient<tonic::transport::Channel>;

/// One line for the user.
pub fn describe(error: &anyhow::Error) -> String {
    match error.downcast_ref::<Status>() {
        // Only the transport's statuses have a source.
        Some(status) if std::error::Error::source(status).is_some() => {
            "the connection to the backend was lost".into()
        }
        Some(status) => status.message().into(),
        None => format!("{error:#}"),
    }
}
