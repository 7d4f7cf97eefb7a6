//! Finds the log files that a path or a pod's directory holds now.
//!
//! We are root, and others may write to these directories. So no link in them is followed, and
//! nothing is opened for reading until it is known to be a regular file.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::formats::Format;

const MAX_CONTAINERS: usize = 64;
/// The one before the current start of a container tells why it was restarted.
pub const STARTS_FOLLOWED: usize = 2;

#[derive(Clone, PartialEq)]
pub enum Place {
    File(PathBuf),
    Pod(PathBuf),
}

/// A container, and the number of its start.
pub type Name = (PathBuf, u32);

impl Place {
    pub fn format(&self) -> Format {
        match self {
            Self::File(_) => Format::Plain,
            Self::Pod(_) => Format::Cri,
        }
    }

    /// Calls `watch` with each directory in which more may appear, before looking into it.
    pub fn find(&self, mut watch: impl FnMut(&File)) -> Vec<(Name, File)> {
        let (Self::File(path) | Self::Pod(path)) = self;
        let Some((parent, name)) = watch_parent(path, &mut watch).zip(path.file_name()) else {
            return Vec::new();
        };
        if let Self::File(_) = self {
            return Vec::from_iter(open_log(&parent, name.as_ref()).map(|log| (Name::default(), log)));
        }
        let Some(pod) = locate(&parent, name.as_ref(), OFlags::DIRECTORY) else { return Vec::new() };
        watch(&pod);
        let mut logs = Vec::new();
        for name in entries(&pod).take(MAX_CONTAINERS) {
            let Some(container) = locate(&pod, &name, OFlags::DIRECTORY) else { continue };
            watch(&container);
            let number = |entry: PathBuf| entry.to_str()?.strip_suffix(".log")?.parse().ok();
            let mut starts: Vec<u32> = entries(&container).filter_map(number).collect();
            starts.sort_unstable();
            for &start in &starts[starts.len().saturating_sub(STARTS_FOLLOWED)..] {
                let log = open_log(&container, format!("{start}.log").as_ref());
                logs.extend(log.map(|log| ((name.clone(), start), log)));
            }
        }
        logs
    }
}

/// Watches the nearest directory above `path` that exists, and returns it if it is the parent.
fn watch_parent(path: &Path, watch: &mut impl FnMut(&File)) -> Option<File> {
    let open = |path: &Path| {
        let path = Path::new(".").join(path);
        rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
            .map(File::from)
    };
    let parent = path.parent()?;
    let Ok(directory) = open(parent) else {
        // It may have been made before the watch above it was in place.
        return watch_parent(parent, watch).and_then(|_| open(parent).ok()).inspect(watch);
    };
    watch(&directory);
    Some(directory)
}

/// Refers to an entry without opening it, which a pipe or a device would notice.
fn locate(directory: &File, name: &Path, flags: OFlags) -> Option<File> {
    let flags = flags | OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(directory, name, flags, Mode::empty()).ok().map(File::from)
}

fn open_log(directory: &File, name: &Path) -> Option<File> {
    let entry = locate(directory, name, OFlags::empty())?;
    entry.metadata().ok().filter(fs::Metadata::is_file)?;
    // Without NONBLOCK, its owner could hold us up with a lease.
    rustix::fs::open(magic_link(&entry), OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
        .inspect_err(|error| tracing::warn!("cannot open the log {}: {error}", name.display()))
        .ok()
        .map(File::from)
}

fn entries(directory: &File) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(magic_link(directory)).into_iter().flatten().flatten().map(|entry| entry.file_name().into())
}

/// A path that leads to this very file, whatever has happened to its name.
pub fn magic_link(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}
