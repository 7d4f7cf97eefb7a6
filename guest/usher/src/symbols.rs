//! `symbols`: holds a file of debug information where debuggers look for it, until its input ends.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;

use anyhow::{Context, Result, ensure};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::relay::raw_stdout;

/// The image's /usr/lib/debug leads here.
const BY_BUILD_ID: &str = "/tmp/debug/.build-id";

/// Takes `size` bytes from stdin, and prints a line when they are in place.
pub fn hold(build_id: &str, size: u64) -> Result<()> {
    let (first, rest) = build_id.split_at_checked(2).context("that is no build id")?;
    // Unlike a file in /tmp, this gives its memory back however we end.
    let mut file = File::from(memfd_create("symbols", MemfdFlags::CLOEXEC)?);
    ensure!(io::copy(&mut io::stdin().take(size), &mut file)? == size, "the file was cut short");
    fs::create_dir_all(format!("{BY_BUILD_ID}/{first}"))?;
    let link = format!("{BY_BUILD_ID}/{first}/{rest}.debug");
    let _ = fs::remove_file(&link);
    symlink(format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()), &link)?;
    raw_stdout()?.write_all(b"\n")?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(fs::remove_file(link)?)
}
