//! The memory that the backend shares with the loader, and the code that both run on it.
//!
//! This crate runs inside the guest kernel, so it has no allocator and must not be able to panic.
#![cfg_attr(not(test), no_std)]

pub mod boot;
pub mod ring;
pub mod virtqueue;
pub mod window;
