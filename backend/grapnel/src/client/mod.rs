//! Reaching a backend, and talking to it.

mod connection;
mod execution;
mod host;
mod transport;

pub use connection::Connection;
pub use execution::Execution;
pub use host::Host;
use tonic::Status;

pub type Client = crate::api::grapnel_client::GrapnelClient<tonic::transport::Channel>;

/// One line for the user.
pub fn describe(error: &anyhow::Error) -> String {
    error.downcast_ref().map_or_else(|| format!("{error:#}"), describe_status)
}

pub fn describe_status(status: &Status) -> String {
    // Only the transport's statuses have a source.
    match std::error::Error::source(status) {
        Some(_) => "the connection to the backend was lost".into(),
        None => status.message().into(),
    }
}
