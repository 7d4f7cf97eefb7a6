//! The host's side of the window: the tools disk and the channel.
//!
//! Each runs in a sandboxed process of its own, sleeps until its doorbell rings, and trusts nothing
//! that it reads from the guest.

pub mod channel;
pub mod disk;
mod event;
mod window;

pub use event::{Event, wait_readable};
pub use window::SharedWindow;
