//! The overlay: a mount namespace whose root is the tools image, with the guest's root inside it.

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;

use anyhow::{Context, Result};
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
    fsconfig_create, fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, mount_change, move_mount,
    open_tree,
};
use rustix::process::{chroot, fchdir, umask};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::tools;

pub const GUEST_ROOT: &str = "/var/lib/vmsh";
/// Scratch files are guest memory, so each of these is capped.
const SCRATCH: [(&str, &str, &str); 4] =
    [("/tmp", "1777", "20%"), ("/var/tmp", "1777", "5%"), ("/run", "755", "1m"), ("/root", "700", "5%")];
const DEVICES: [(&str, u32, u32); 6] =
    [("null", 1, 3), ("zero", 1, 5), ("full", 1, 7), ("random", 1, 8), ("urandom", 1, 9), ("tty", 5, 0)];

/// Leaves the overlay when dropped, which unmounts the disk before the loader removes it.
pub struct Overlay {
    guest_namespace: File,
}

impl Overlay {
    pub fn enter() -> Result<Self> {
        // The loader mounted proc on top of the root.
        let overlay =
            Self { guest_namespace: File::open("/../1/ns/mnt").context("cannot find the guest's init")? };
        enter_namespace(&overlay.guest_namespace)?;
        let tools = tools::mount()?;
        let guest_root = copy_tree("/")?;
        split_namespace()?;

        attach(&tools, "/")?;
        fchdir(&tools)?;
        chroot(".")?;
        show_root(guest_root)?;
        mount_proc()?;
        attach(new_mount("sysfs", &[], MountAttrFlags::MOUNT_ATTR_NOSUID)?, "/sys")?;
        for (path, mode, size) in SCRATCH.into_iter().filter(|(path, ..)| fs::exists(path).unwrap_or(false)) {
            attach(
                new_mount("tmpfs", &[("mode", mode), ("size", size)], MountAttrFlags::MOUNT_ATTR_NOSUID)?,
                path,
            )?;
        }
        populate_dev().map(|()| overlay)
    }
}

impl Drop for Overlay {
    fn drop(&mut self) {
        let _ = enter_namespace(&self.guest_namespace);
    }
}

pub fn enter_namespace(namespace: &File) -> Result<()> {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))
        .context("cannot enter a mount namespace")
}

/// Moves to a copy of the mount namespace, from which no mount spreads back.
pub fn split_namespace() -> Result<()> {
    // SAFETY: the danger is in unsharing descriptors, which we keep.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.context("cannot create a mount namespace")?;
    follow_only("/")
}

/// A copy of the mounts from `path` down, attached nowhere yet.
pub fn copy_tree(path: &str) -> Result<OwnedFd> {
    let flags =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    open_tree(CWD, path, flags).context("cannot copy the guest's mounts")
}

pub fn show_root(tree: OwnedFd) -> Result<()> {
    attach(tree, GUEST_ROOT)?;
    follow_only(GUEST_ROOT)
}

/// For the PID namespace that the caller is in.
pub fn mount_proc() -> Result<()> {
    attach(new_mount("proc", &[], MountAttrFlags::MOUNT_ATTR_NOSUID)?, "/proc")
}

/// An option with no value is a flag.
pub fn new_mount(kind: &str, options: &[(&str, &str)], attributes: MountAttrFlags) -> Result<OwnedFd> {
    let mount = || {
        let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        for (key, value) in options {
            if value.is_empty() {
                fsconfig_set_flag(&context, *key)
            } else {
                fsconfig_set_string(&context, *key, *value)
            }?;
        }
        fsconfig_create(&context)?;
        fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
    };
    mount().with_context(|| format!("the guest kernel cannot mount {kind}"))
}

fn attach(mount: impl AsFd, path: &str) -> Result<()> {
    move_mount(mount, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
        .with_context(|| format!("the tools image needs the directory {path}"))
}

/// The guest's later mounts and unmounts still reach us, so we keep none of its disks busy.
fn follow_only(path: &str) -> Result<()> {
    mount_change(path, MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
        .context("cannot keep our mounts from the guest")
}

fn populate_dev() -> Result<()> {
    attach(
        new_mount("tmpfs", &[("mode", "755"), ("size", "1m")], MountAttrFlags::MOUNT_ATTR_NOSUID)?,
        "/dev",
    )?;
    let usual_mask = umask(Mode::empty());
    for (name, major, minor) in DEVICES {
        mknodat(
            CWD,
            format!("/dev/{name}"),
            FileType::CharacterDevice,
            Mode::from(0o666),
            makedev(major, minor),
        )?;
    }
    umask(usual_mask);
    fs::create_dir("/dev/pts")?;
    attach(new_mount("devpts", &[("ptmxmode", "666")], MountAttrFlags::MOUNT_ATTR_NOSUID)?, "/dev/pts")?;
    symlink("pts/ptmx", "/dev/ptmx")?;
    symlink("/proc/self/fd", "/dev/fd")?;
    for (fd, name) in ["stdin", "stdout", "stderr"].into_iter().enumerate() {
        symlink(format!("/proc/self/fd/{fd}"), format!("/dev/{name}"))?;
    }
    Ok(())
}
