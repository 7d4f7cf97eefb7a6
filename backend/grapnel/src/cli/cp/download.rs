//! Out of the guest, which chooses the names and the bytes.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use grapnel_wire::{Entry, Kind, printable};
use tokio::io::AsyncReadExt;

use super::{BUFFER_BYTES, Root, check_depth, leave_out, progress};

/// How much longer than its listed size a file may be, as a growing log or one in /proc is.
const SLACK: u64 = 256 << 20;

pub async fn tree(root: &Root, from: &str, entry: &Entry, to: &Path, depth: usize) -> Result<()> {
    let context = || printable(&format!("cannot copy {from} to {}", to.display()));
    ensure!(depth == 0 || !to.is_symlink(), "{}: that is a link, which may lead anywhere", context());
    match entry.kind {
        Kind::File => return file(root, from, entry, to).await.with_context(context),
        Kind::Other => bail!("{from} is neither a file nor a directory"),
        Kind::Directory => check_depth(depth)?,
    }
    fs::create_dir_all(to).with_context(context)?;
    for child in root.ask::<Vec<Entry>>("list", from).await.with_context(context)? {
        let name = &child.name;
        ensure!(Path::new(name).file_name() == Some(name.as_ref()), "the guest has listed the name {name:?}");
        let path = format!("{}/{name}", from.trim_end_matches('/'));
        if child.is_link || child.is_kernels || child.kind == Kind::Other {
            leave_out(&path);
        } else {
            Box::pin(tree(root, &path, &child, &to.join(name), depth + 1)).await?;
        }
    }
    Ok(())
}

async fn file(root: &Root, from: &str, entry: &Entry, to: &Path) -> Result<()> {
    let to = to.canonicalize().or_else(|_| std::path::absolute(to))?;
    let old = to.metadata().ok();
    ensure!(old.as_ref().is_none_or(|old| old.is_file()), "that is not a regular file");
    let mode = Permissions::from_mode(entry.mode & 0o777);
    let mut partial = tempfile::Builder::new()
        .prefix(".grapnel-")
        .permissions(mode)
        .tempfile_in(to.parent().unwrap_or(&to))?;
    let disk = rustix::fs::fstatvfs(&partial)?;
    ensure!(entry.size <= disk.f_bavail * disk.f_frsize, "it does not fit on the disk here");
    if let Some(old) = old {
        partial.as_file().set_permissions(old.permissions())?;
    }
    let (bar, mut pipe, mut buffer) =
        (progress(from, entry.size)?, root.start("read", &[from]).await?, vec![0; BUFFER_BYTES]);
    while let count @ 1.. = pipe.read(&mut buffer).await? {
        partial.write_all(&buffer[..count])?;
        bar.inc(count as u64);
        ensure!(bar.position() <= entry.size.saturating_add(SLACK), "it keeps growing");
    }
    partial.as_file().sync_all()?;
    Ok(partial.persist(to).map(drop).map_err(|failure| failure.error)?)
}
