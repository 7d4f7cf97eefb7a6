//! `write`, `room` and `mkdir`, in a process's root.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{SigSet, Signal};
use rustix::fs::{OFlags, XattrFlags, fsetxattr, fstatfs, lgetxattr, llistxattr};

use crate::describe::guest_free_bytes;
use crate::files::by_descriptor;
use crate::process::Process;
use crate::relay::copy;

const MAX_LINKS: usize = 40;
/// The kernel's limit on an attribute, and on the list of them.
const XATTR_BYTES: usize = 64 << 10;

/// A name in a directory that is surely inside the root.
struct Place {
    directory: File,
    path: PathBuf,
}

/// Replaces the file with `size` bytes of stdin, all at once or not at all. `mode` is for a new one.
pub fn write(process: &Process, path: &str, size: u64, mode: u32) -> Result<()> {
    // A lost client also ends our input, and we then remove the partial file.
    SigSet::from(Signal::SIGHUP).thread_block()?;
    let place = Place::behind_links(process, path.into())?;
    let old = place.metadata()?;
    ensure!(old.as_ref().is_none_or(Metadata::is_file), "it is not a regular file");
    place.require_room(size)?;

    let mut new =
        tempfile::Builder::new().prefix(".grapnel-").tempfile_in(by_descriptor(&place.directory))?;
    copy(std::io::stdin().take(size), new.as_file_mut())?;
    ensure!(new.as_file().metadata()?.len() == size, "the transfer was cut off; nothing has changed");
    let model = old.clone().map_or_else(|| place.directory.metadata(), Ok)?;
    fchown(&new, Some(model.uid()), Some(model.gid()))?;
    new.as_file()
        .set_permissions(Permissions::from_mode(old.as_ref().map_or(mode & 0o777, Metadata::mode)))?;
    copy_attributes(&place.path, new.as_file()).context("cannot keep its extended attributes")?;
    new.as_file().sync_all()?;
    Ok(new.persist(&place.path).map(drop).map_err(|failure| failure.error)?)
}

/// Fails unless so many bytes may be added at the path.
pub fn check_room(process: &Process, path: &str, size: u64) -> Result<()> {
    Place::behind_links(process, Path::new(path).join("any"))
        .or_else(|_| Place::of(process, Path::new(path)))?
        .require_room(size)
}

/// Like a new file, it gets the owner of the directory that it is in.
pub fn make_directory(process: &Process, path: &str) -> Result<()> {
    let place = Place::of(process, Path::new(path))?;
    let parent = place.directory.metadata()?;
    fs::create_dir(&place.path)?;
    Ok(lchown(&place.path, Some(parent.uid()), Some(parent.gid()))?)
}

impl Place {
    fn of(process: &Process, path: &Path) -> Result<Self> {
        let (parent, name) = path.parent().zip(path.file_name()).context("that path names no file")?;
        let directory = process.open_file(parent, OFlags::PATH | OFlags::DIRECTORY)?;
        Ok(Self { path: Path::new(&by_descriptor(&directory)).join(name), directory })
    }

    fn behind_links(process: &Process, mut path: PathBuf) -> Result<Self> {
        for _ in 0..MAX_LINKS {
            let place = Self::of(process, &path)?;
            let Ok(target) = fs::read_link(&place.path) else { return Ok(place) };
            path.pop();
            path.push(target);
        }
        bail!("its links lead in a circle")
    }

    fn metadata(&self) -> std::io::Result<Option<Metadata>> {
        match self.path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(Some),
        }
    }

    /// The function needs its disk and its memory too.
    fn require_room(&self, size: u64) -> Result<()> {
        const RAMFS: i64 = 0x8584_58f6;
        let system = fstatfs(&self.directory)?;
        let on_disk =
            if system.f_blocks == 0 { u64::MAX } else { system.f_bavail * system.f_bsize as u64 / 10 * 9 };
        // An overlay does not say whether it writes to memory.
        let in_memory = if [libc::TMPFS_MAGIC, RAMFS, libc::OVERLAYFS_SUPER_MAGIC].contains(&system.f_type) {
            guest_free_bytes()? / 2
        } else {
            u64::MAX
        };
        let is_read_only = system.f_flags as u64 & libc::ST_RDONLY != 0;
        ensure!(!is_read_only, "its file system is read-only in the guest");
        let room = on_disk.min(in_memory);
        ensure!(
            size <= room,
            "it takes {} KiB, and the guest can spare {} KiB there",
            size.div_ceil(1024),
            room >> 10
        );
        Ok(())
    }
}

/// They hold its security label and its access list.
fn copy_attributes(from: &Path, to: &File) -> Result<()> {
    let (mut names, mut value) = (vec![0; XATTR_BYTES], vec![0; XATTR_BYTES]);
    let length = llistxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        let length = lgetxattr(from, name, &mut value[..])?;
        fsetxattr(to, name, &value[..length], XattrFlags::empty())?;
    }
    Ok(())
}
