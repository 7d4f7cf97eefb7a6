//! One VM's attachment, from first check to last clean-up.
//!
//! The [`injector`] is a process that does the privileged work, and forks the sandboxed ones that
//! read guest data. The server holds an [`Attachment`], and opens streams on its [`Channel`].

mod attachment;
mod channel;
pub mod injector;
mod lock;
mod spawn;

pub use attachment::Attachment;
pub use channel::{Channel, Events, Sender};
pub use injector::{PAUSED, is_window};
pub use spawn::{check, reclaim};
