//! Mounts the tools image, by the best way that the guest's kernel has.

mod disk;
mod files;
mod modules;
mod relay;

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use rustix::fs::{CWD, Dev, FileType, Mode, makedev, mknodat};
use rustix::mount::MountAttrFlags;
use rustix::process::fchdir;

use crate::overlay::new_mount;

const ATTRIBUTES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY.union(MountAttrFlags::MOUNT_ATTR_NOSUID);
/// What the mount gives as its source.
pub const SOURCE: &str = "grapnel-tools";

/// Gives a mount that is attached nowhere yet. Call in the guest's own mount namespace, since this
/// may leave a process behind there.
pub fn mount() -> Result<OwnedFd> {
    let Some(device) = disk::find()? else { return mount_fuse() };
    // An image may ask for a panic on errors, and the disk fails when the host is lost.
    let options = [("source", SOURCE), ("ro", ""), ("errors", "continue")];
    with_node(FileType::BlockDevice, device, || new_mount("ext4", &options, ATTRIBUTES))
}

fn mount_fuse() -> Result<OwnedFd> {
    let open = || {
        with_node(FileType::CharacterDevice, makedev(10, 229), || {
            Ok(File::options().read(true).write(true).open(SOURCE)?)
        })
    };
    let fuse = open().or_else(|_| modules::load("fuse").and_then(|()| open())).ok().context(
        "the guest kernel has no way to read the tools; it needs virtio_mmio and virtio_blk, or else fuse, \
         built in or in /lib/modules",
    )?;
    let fd = fuse.as_raw_fd().to_string();
    let owner = [("rootmode", "40000"), ("user_id", "0"), ("group_id", "0")];
    let rest =
        [("source", SOURCE), ("fd", &fd), ("ro", ""), ("allow_other", ""), ("default_permissions", "")];
    let mount = new_mount("fuse", &[&owner[..], &rest].concat(), ATTRIBUTES)?;
    relay::interpose(fuse).map(|()| mount)
}

/// Runs `action` beside a node of the device. The guest may have no /dev, and it is not ours to write in.
fn with_node<T>(kind: FileType, device: Dev, action: impl FnOnce() -> Result<T>) -> Result<T> {
    let scratch = new_mount("tmpfs", &[], MountAttrFlags::empty())?;
    fchdir(&scratch)?;
    mknodat(CWD, SOURCE, kind, Mode::RUSR, device)?;
    action()
}
