//! Kubernetes as the engine of many hosts: it says which backends there are, who a user is, what
//! they may reach, and when a hold has run out.
//!
//! A backend is a [`Node`], and a client finds it in the [`Directory`].

mod api;
mod directory;
mod hold;
mod login;
mod mirror;
mod node;
mod pod;
mod tls;
mod user;

pub use directory::{Directory, Member};
pub use hold::{PodHold, Terms};
pub use node::Node;
pub use pod::{Pod, PodName};
pub use user::User;

/// Where the DaemonSet runs.
const NAMESPACE: &str = "grapnel";
