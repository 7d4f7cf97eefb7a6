//! Finds the disk that the loader announced, and mounts it.

use std::fs;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use grapnel_abi::window::DISK_DEVICE_ID;
use rustix::fs::{CWD, Dev, FileType, Mode, makedev, mknodat};
use rustix::mount::MountAttrFlags;
use rustix::process::fchdir;

use crate::overlay::new_mount;

/// A guest may probe its devices in the background.
const PROBE_LIMIT: Duration = Duration::from_secs(3);

/// Gives a mount that is attached nowhere yet.
pub fn mount() -> Result<OwnedFd> {
    let sysfs = new_mount("sysfs", &[], MountAttrFlags::empty())?;
    fchdir(&sysfs)?;
    let deadline = Instant::now() + PROBE_LIMIT;
    let device = loop {
        if let Some(device) = find_device() {
            break device;
        }
        ensure!(
            Instant::now() < deadline,
            "the guest has no driver for the tools disk; it needs virtio_mmio and virtio_blk, built in or loaded"
        );
        std::thread::sleep(Duration::from_millis(10));
    };
    // The guest may have no /dev, and it is not ours to write in.
    let scratch = new_mount("tmpfs", &[], MountAttrFlags::empty())?;
    fchdir(&scratch)?;
    mknodat(CWD, "tools", FileType::BlockDevice, Mode::RUSR, device)?;
    new_mount(
        "ext4",
        &[("source", "tools"), ("ro", "")],
        MountAttrFlags::MOUNT_ATTR_RDONLY | MountAttrFlags::MOUNT_ATTR_NOSUID,
    )
}

/// Looks in sysfs, which is the working directory.
fn find_device() -> Option<Dev> {
    let ours = format!("/virtio-mmio.{DISK_DEVICE_ID}/");
    let is_ours = |disk: &fs::DirEntry| {
        fs::read_link(disk.path()).is_ok_and(|target| target.to_string_lossy().contains(&ours))
    };
    let disk = fs::read_dir("block").ok()?.flatten().find(is_ours)?;
    let number = fs::read_to_string(disk.path().join("dev")).ok()?;
    let (major, minor) = number.trim().split_once(':')?;
    Some(makedev(major.parse().ok()?, minor.parse().ok()?))
}
