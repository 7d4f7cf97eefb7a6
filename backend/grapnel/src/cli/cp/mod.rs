//! `cp`: copies a file or a directory out of a guest, or into one.

mod download;
mod upload;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use grapnel_debug::{Guest, Pipe};
use grapnel_wire::{Entry, USHER, printable};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{SignalKind, signal};

use super::guest::RemoteGuest;
use super::target::{Target, warn};
use crate::client::Host;

const MAX_LISTING: u64 = 64 << 20;
const MAX_DEPTH: usize = 64;
const BUFFER_BYTES: usize = 128 << 10;

#[derive(clap::Args)]
pub struct Options {
    /// A local path, or VM:/PATH
    source: OsString,
    /// The other of the two; into a directory, the copy keeps its name
    destination: OsString,
    /// Take the guest's path in this process's root, such as the function's container
    #[arg(long, default_value_t = 1)]
    pid: u32,
    /// If the VM is paused, attach when it next runs
    #[arg(long)]
    wait: bool,
    /// Directories need no option, but fingers type this one
    #[arg(short, hide = true)]
    recursive: bool,
}

/// One process's root.
struct Root {
    guest: RemoteGuest,
    pid: u32,
}

pub async fn run(host: Host, Options { source, destination, pid, wait, .. }: Options) -> Result<()> {
    ensure!(source != "-" && destination != "-", "for a stream, use `grapnel exec VM -- cat FILE`");
    let root = |vm: &str| Root { guest: RemoteGuest::new(host.clone(), Target { vm: vm.into(), wait }), pid };
    let copy = async {
        match (in_guest(&source), in_guest(&destination)) {
            (Some((vm, from)), None) => {
                let (root, to) = (root(vm), PathBuf::from(&destination));
                let entry =
                    root.stat(from).await.with_context(|| format!("cannot read {from} in the root of pid {pid} (for a container's files, give --pid from `grapnel ps`)"))?;
                let to = inside(&to, to.is_dir(), Path::new(from))?;
                download::tree(&root, from, &entry, &to, 0).await
            }
            (None, Some((vm, to))) => {
                let (root, from) = (root(vm), Path::new(&source));
                let metadata = from.metadata().with_context(|| format!("cannot read {}", from.display()))?;
                let to = inside(Path::new(to), root.is_directory(to).await, from)?;
                upload::tree(&root, from, &metadata, &to, 0).await
            }
            _ => bail!("give one local path and one VM:/PATH, as in `grapnel cp checkout:/tmp/log .`"),
        }
    };
    let (mut interrupt, mut termination) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Returning removes the partial file.
    tokio::select! {
        result = copy => result,
        _ = async { tokio::select! { _ = interrupt.recv() => {}, _ = termination.recv() => {} } } => {
            bail!("interrupted; each file is either copied whole, or as it was")
        }
    }
}

/// A local path that has `:/` in it must begin with `/` or `.`.
fn in_guest(argument: &OsString) -> Option<(&str, &str)> {
    let text = argument.to_str().filter(|text| !text.starts_with(['/', '.']))?;
    text.find(":/").map(|colon| (&text[..colon], &text[colon + 1..]))
}

fn inside(to: &Path, is_directory: bool, from: &Path) -> Result<PathBuf> {
    let means_directory = to.as_os_str().as_encoded_bytes().ends_with(b"/");
    ensure!(is_directory || !means_directory, "there is no directory {}", to.display());
    Ok(from.file_name().filter(|_| is_directory).map_or(to.into(), |name| to.join(name)))
}

impl Root {
    async fn start(&self, verb: &str, arguments: &[&str]) -> Result<Pipe> {
        let command =
            [&[USHER, verb, &self.pid.to_string()], arguments].concat().into_iter().map(Into::into).collect();
        self.guest.spawn(command, None).await
    }

    async fn ask<T: DeserializeOwned>(&self, verb: &str, path: &str) -> Result<T> {
        let mut answer = Vec::new();
        self.start(verb, &[path]).await?.take(MAX_LISTING).read_to_end(&mut answer).await?;
        serde_json::from_slice(&answer).context("the guest's answer makes no sense")
    }

    async fn perform(&self, verb: &str, arguments: &[&str]) -> Result<()> {
        self.start(verb, arguments).await?.exit().await.map_err(anyhow::Error::msg)
    }

    async fn stat(&self, path: &str) -> Result<Entry> {
        self.ask("stat", path).await
    }

    async fn is_directory(&self, path: &str) -> bool {
        self.stat(path).await.is_ok_and(|entry| entry.kind == grapnel_wire::Kind::Directory)
    }
}

/// It is drawn only on a terminal.
fn progress(name: &str, size: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{wide_msg} {bar:20} {bytes:>10} {bytes_per_sec:>12} {eta:>4}")?;
    Ok(ProgressBar::new(size)
        .with_style(style)
        .with_message(printable(name))
        .with_finish(ProgressFinish::Abandon))
}

fn leave_out(path: &str) {
    warn(&[format!(
        "{path} is left out: it is a link, a special file or the kernel's, or has a name that is not UTF-8"
    )]);
}

fn check_depth(depth: usize) -> Result<()> {
    ensure!(depth < MAX_DEPTH, "the directory is over {MAX_DEPTH} levels deep");
    Ok(())
}

#[test]
fn tells_the_guests_paths_from_local_ones() {
    let split = |text: &str| in_guest(&text.into()).map(|(vm, path)| format!("{vm} {path}"));
    assert_eq!(split("shop/cart:/a b:/c").unwrap(), "shop/cart /a b:/c");
    assert_eq!(split("7-a@kvm:22:/").unwrap(), "7-a@kvm:22 /");
    assert_eq!([split("./a:/b"), split("/a:/b"), split("12:30.log")], [None, None, None]);
}
