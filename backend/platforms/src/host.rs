//! The host's files.

use std::fs::{self, DirEntry, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use crate::kubelet::Pods;
use crate::platforms::vhive::{Claims, Writers};
use crate::process::Process;

const MAX_FILE_BYTES: u64 = 4 << 20;
const SCAN_LIFETIME: Duration = Duration::from_secs(1);

pub struct Host {
    root: PathBuf,
    pub(crate) pods: Scan<Pods>,
    pub(crate) vhive_claims: Scan<Claims>,
    pub(crate) vhive_writers: Scan<Writers>,
}

impl Host {
    /// The host whose `/proc`, `/run` and `/var` are under `root`.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            pods: Scan::default(),
            vhive_claims: Scan::default(),
            vhive_writers: Scan::default(),
        }
    }

    pub(crate) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }
}

/// What a walk over a whole directory found. VMs share it, or naming them all would be quadratic.
#[derive(Default)]
pub struct Scan<T>(Mutex<Option<(Instant, Arc<T>)>>);

impl<T> Scan<T> {
    /// A result that is recent, and no older than the VM, whose pod was set up before it.
    pub fn for_vm(&self, vm: &Process, scan: fn(&Host) -> T) -> Arc<T> {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let lifetime = vm.age().unwrap_or_default().min(SCAN_LIFETIME);
        last.take_if(|(time, _)| time.elapsed() >= lifetime);
        let (_, found) = last.get_or_insert_with(|| {
            let found = Arc::new(scan(vm.host));
            // Dated by its end, or a slow scan would be stale before anyone could share it.
            (Instant::now(), found)
        });
        found.clone()
    }
}

/// Merely opening a pipe or a tty can disturb its owner, so look first, through `O_PATH`.
pub fn open_regular(path: &Path) -> Option<File> {
    let path = File::options().read(true).custom_flags(libc::O_PATH).open(path).ok()?;
    path.metadata().ok().filter(fs::Metadata::is_file)?;
    File::open(format!("/proc/self/fd/{}", path.as_raw_fd())).ok()
}

pub fn read_text(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    open_regular(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_str(&read_text(path)?).ok()
}

/// A directory's entries with their names. One that cannot be read has none.
pub fn entries(directory: &Path) -> impl Iterator<Item = (String, DirEntry)> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry)))
}
