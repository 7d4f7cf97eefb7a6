//! Follows VMs' logs, and finds the failures in them.

mod source;

pub use source::Source;
