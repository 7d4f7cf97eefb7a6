//! The tools disk: a virtio-mmio [`Device`] for the guest's own driver, and the [`Courier`] that
//! completes its requests with what the host sends.

mod courier;
mod device;

pub use courier::{Courier, deliver_replies, fail_requests};
pub use device::{Device, connect_doorbell, replace_registers};
