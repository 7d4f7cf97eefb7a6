//! The process that the usher works on.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

pub struct Process {
    pub pid: u32,
    root: File,
}

/// A line of `/proc/PID/maps`.
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// As in `r-xp`.
    pub permissions: String,
    pub offset: u64,
    /// A path, a name in brackets, or empty.
    pub name: String,
}

impl Process {
    pub fn open(pid: u32) -> Result<Self> {
        let root = File::open(format!("/proc/{pid}/root")).context("it has exited, or is a kernel thread")?;
        Ok(Self { pid, root })
    }

    pub fn path(&self, entry: &str) -> String {
        format!("/proc/{}/{entry}", self.pid)
    }

    /// An entry of `/proc/PID`.
    pub fn text(&self, entry: &str) -> Result<String> {
        let bytes = fs::read(self.path(entry)).context("the process has exited")?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Where a link of `/proc/PID` leads, as the process would write it.
    pub fn link(&self, entry: &str) -> Result<String> {
        Ok(self
            .own_path(&fs::read_link(self.path(entry)).context("the process has exited")?.to_string_lossy()))
    }

    /// A field of `/proc/PID/status`.
    pub fn status(&self, name: &str) -> Result<String> {
        Ok(field(&self.text("status")?, name).unwrap_or_default().to_owned())
    }

    pub fn threads(&self) -> Result<Vec<Pid>> {
        let entries = fs::read_dir(self.path("task")).context("the process has exited")?.flatten();
        Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw).collect())
    }

    pub fn mappings(&self) -> Result<Vec<Mapping>> {
        let mut mappings: Vec<_> = self.text("maps")?.lines().filter_map(Mapping::parse).collect();
        let root = self.root_prefix();
        mappings.iter_mut().for_each(|mapping| mapping.name = without_root(&mapping.name, &root));
        Ok(mappings)
    }

    /// The mapped file itself, also if it has been deleted or replaced.
    pub fn mapped_file(&self, mapping: &Mapping) -> io::Result<File> {
        File::open(self.path(&format!("map_files/{:x}-{:x}", mapping.start, mapping.end)))
    }

    pub fn peek<const N: usize>(&self, address: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        File::open(self.path("mem"))?.read_exact_at(&mut bytes, address).context("cannot read its memory")?;
        Ok(bytes)
    }

    pub fn poke(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let memory = File::options().write(true).open(self.path("mem"))?;
        memory.write_all_at(bytes, address).context("cannot write to its memory")
    }

    /// Opens a path as the process would: links and `..` stay inside its root.
    pub fn open_file(&self, path: impl AsRef<Path>, flags: OFlags) -> io::Result<File> {
        let mode = if flags.contains(OFlags::CREATE) { Mode::RUSR | Mode::WUSR } else { Mode::empty() };
        Ok(openat2(&self.root, path.as_ref(), flags | OFlags::CLOEXEC, mode, ResolveFlags::IN_ROOT)?.into())
    }

    /// Sockets that this thread makes from now on are in the process's network namespace.
    pub fn enter_network(&self) -> Result<()> {
        let own = fs::read_link("/proc/thread-self/ns/net").ok();
        // A kernel without network namespaces has neither link.
        if own != fs::read_link(self.path("ns/net")).ok() {
            move_into_link_name_space(
                File::open(self.path("ns/net"))?.as_fd(),
                Some(LinkNameSpaceType::Network),
            )
            .context("cannot enter the process's network namespace")?;
        }
        Ok(())
    }

    fn own_path(&self, path: &str) -> String {
        without_root(path, &self.root_prefix())
    }

    /// The kernel writes paths from the top of their mount namespace, and not from a `chroot`.
    fn root_prefix(&self) -> String {
        fs::read_link(self.path("root")).unwrap_or_default().to_string_lossy().into_owned()
    }
}

fn without_root(path: &str, root: &str) -> String {
    let path = path.strip_suffix(" (deleted)").unwrap_or(path);
    match Path::new(path).strip_prefix(root) {
        Ok(rest) if path.starts_with('/') => Path::new("/").join(rest).to_string_lossy().into_owned(),
        _ => path.to_owned(),
    }
}

/// The value in a line `name: value`.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let [range, permissions, offset, _, _, name] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let hex = |text: &str| u64::from_str_radix(text, 16).ok();
        let (start, end) = range.split_once('-')?;
        let (permissions, name) = (permissions.to_owned(), name.trim_start().to_owned());
        Some(Self { start: hex(start)?, end: hex(end)?, permissions, offset: hex(offset)?, name })
    }

    pub fn is_file(&self) -> bool {
        self.name.starts_with('/')
    }

    pub fn is_shared(&self) -> bool {
        self.permissions.ends_with('s')
    }

    pub fn is_code(&self) -> bool {
        self.permissions.contains('x')
    }
}

#[test]
fn a_mapping_keeps_the_spaces_in_its_name() {
    let mapping = Mapping::parse("1000-3000 r-xp 00002000 fe:00 12     /jail/my lib.so (deleted)").unwrap();
    assert_eq!((mapping.start, mapping.end, mapping.offset), (0x1000, 0x3000, 0x2000));
    assert_eq!(without_root(&mapping.name, "/jail"), "/my lib.so");
    assert_eq!(without_root("[heap]", "/"), "[heap]");
    assert_eq!(Mapping::parse("1000-3000 rw-p 00000000 00:00 0 ").unwrap().name, "");
}
