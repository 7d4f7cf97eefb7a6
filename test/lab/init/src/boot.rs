//! From the kernel's hand-over to a mounted root.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nix::kmod::{ModuleInitFlags, finit_module};
use nix::mount::{MsFlags, mount};
use nix::unistd::{chdir, chroot};

const NONE: Option<&str> = None;

/// Mounts a new file system that has no device.
pub fn mount_new(kind: &str, target: &str) -> nix::Result<()> {
    mount(Some(kind), target, Some(kind), MsFlags::empty(), NONE)
}

/// Binds or moves an existing mount, as `flags` say.
pub fn mount_from(source: &str, target: &str, flags: MsFlags) -> nix::Result<()> {
    mount(Some(source), target, NONE, flags, NONE)
}

/// In an initramfs, loads its drivers and becomes the disk's init. On the disk, does nothing.
pub fn leave_initramfs() -> Result<()> {
    if !Path::new("/modules").exists() {
        return Ok(());
    }
    let mut modules =
        fs::read_dir("/modules")?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    modules.sort();
    for module in modules {
        finit_module(File::open(&module)?, c"", ModuleInitFlags::empty())
            .with_context(|| format!("loading {}", module.display()))?;
    }

    mount_new("devtmpfs", "/dev")?;
    mount(Some("/dev/vda"), "/disk", Some("ext4"), MsFlags::empty(), NONE)?;
    // Files in an initramfs hold memory for as long as they exist.
    fs::remove_dir_all("/modules")?;
    fs::remove_file("/init")?;
    chdir("/disk")?;
    mount_from(".", "/", MsFlags::MS_MOVE)?;
    chroot(".")?;
    Err(Command::new("/init").exec().into())
}

pub fn mount_system() -> Result<()> {
    mount_new("proc", "/proc")?;
    mount_new("sysfs", "/sys")?;
    mount_new("devtmpfs", "/dev")?;
    fs::create_dir("/dev/pts")?;
    mount_new("devpts", "/dev/pts")?;
    // The boot is quiet because a serial console is slow. From here on, tests want every message.
    fs::write("/proc/sys/kernel/printk", "7")?;
    Ok(())
}
