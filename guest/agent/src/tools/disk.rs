//! Finds the disk that the loader announced.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use grapnel_abi::window::DISK_DEVICE_ID;
use rustix::fs::{Dev, makedev};
use rustix::mount::MountAttrFlags;
use rustix::process::fchdir;

use super::modules;
use crate::overlay::new_mount;

/// Each module, and where sysfs shows its driver.
const DRIVERS: [(&str, &str); 2] =
    [("virtio_mmio", "bus/platform/drivers/virtio-mmio"), ("virtio_blk", "bus/virtio/drivers/virtio_blk")];
/// A guest may probe its devices in the background.
const PROBE_LIMIT: Duration = Duration::from_secs(10);

/// `None` if the guest has no driver for it.
pub fn find() -> Result<Option<Dev>> {
    let sysfs = new_mount("sysfs", &[], MountAttrFlags::empty())?;
    fchdir(&sysfs)?;
    if !DRIVERS.iter().all(|(module, driver)| Path::new(driver).exists() || modules::load(module).is_ok()) {
        return Ok(None);
    }
    let deadline = Instant::now() + PROBE_LIMIT;
    while look().is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(look())
}

fn look() -> Option<Dev> {
    let ours = format!("/virtio-mmio.{DISK_DEVICE_ID}/");
    let is_ours = |disk: &fs::DirEntry| {
        fs::read_link(disk.path()).is_ok_and(|target| target.to_string_lossy().contains(&ours))
    };
    let disk = fs::read_dir("block").ok()?.flatten().find(is_ours)?;
    let number = fs::read_to_string(disk.path().join("dev")).ok()?;
    let (major, minor) = number.trim().split_once(':')?;
    Some(makedev(major.parse().ok()?, minor.parse().ok()?))
}
