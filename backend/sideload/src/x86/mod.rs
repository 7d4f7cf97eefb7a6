//! What is particular to x86-64 guests.

pub(crate) mod hook;
pub(crate) mod paging;

pub use paging::PagingRoot;
