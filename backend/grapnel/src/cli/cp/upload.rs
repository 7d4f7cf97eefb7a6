//! Into the guest.

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::io::AsyncWriteExt;

use super::{BUFFER_BYTES, Root, check_depth, leave_out, progress};

pub async fn tree(root: &Root, from: &Path, metadata: &Metadata, to: &Path, depth: usize) -> Result<()> {
    let context = || format!("cannot copy {} to {} in the guest", from.display(), to.display());
    let path = to.to_str().context("its name is not UTF-8").with_context(context)?;
    if !metadata.is_dir() {
        return file(root, from, metadata, path).await.with_context(context);
    }
    if depth == 0 {
        root.perform("room", &[path, &size_of(from, 0).with_context(context)?.to_string()])
            .await
            .with_context(context)?;
    }
    if !root.is_directory(path).await {
        root.perform("mkdir", &[path]).await.with_context(context)?;
    }
    for child in fs::read_dir(from).with_context(context)? {
        let child = child?;
        let metadata = child.metadata()?;
        if (metadata.is_dir() || metadata.is_file()) && child.file_name().to_str().is_some() {
            Box::pin(tree(root, &child.path(), &metadata, &to.join(child.file_name()), depth + 1)).await?;
        } else {
            leave_out(&child.path().to_string_lossy());
        }
    }
    Ok(())
}

/// In whole blocks.
fn size_of(directory: &Path, depth: usize) -> Result<u64> {
    check_depth(depth)?;
    let size = |child: fs::DirEntry| {
        let metadata = child.metadata()?;
        let inside = if metadata.is_dir() { size_of(&child.path(), depth + 1)? } else { 0 };
        anyhow::Ok(inside + metadata.len().next_multiple_of(4096))
    };
    fs::read_dir(directory)?.map(|child| size(child?)).sum()
}

async fn file(root: &Root, from: &Path, metadata: &Metadata, to: &str) -> Result<()> {
    ensure!(metadata.is_file(), "it is not a regular file");
    let (size, mode) = (metadata.len(), metadata.mode());
    let (mut source, mut buffer) = (File::open(from)?.take(size), vec![0; BUFFER_BYTES]);
    let mut pipe = root.start("write", &[to, &size.to_string(), &mode.to_string()]).await?;
    let bar = progress(to, size)?;
    // If the guest stops reading, its exit says why.
    while let count @ 1.. = source.read(&mut buffer)?
        && pipe.write_all(&buffer[..count]).await.is_ok()
    {
        bar.inc(count as u64);
    }
    let _ = pipe.shutdown().await;
    pipe.exit().await.map_err(|cause| anyhow!(cause))
}
