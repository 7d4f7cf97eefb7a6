//! Keeps backends, and injectors, from working on one VM at once.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, fcntl};

/// A byte for each pid and role, in a file that only root can open.
const LOCKS: &str = "/run/grapnel.lock";

#[derive(Clone, Copy)]
pub enum Role {
    /// Held while it means to stay attached, so there is no use in waiting for it.
    Backend,
    /// Held until it has detached, which may be after its backend's death.
    Injector,
}

/// Once taken, it is held while a copy of its file is open.
pub struct VmLock {
    file: File,
    byte: i64,
}

impl VmLock {
    pub fn open(pid: u32, role: Role) -> Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(LOCKS);
        let file = file.with_context(|| format!("cannot open {LOCKS}"))?;
        Ok(Self { file, byte: 2 * i64::from(pid) + role as i64 })
    }

    /// Says whether it was free.
    pub fn take(&self) -> bool {
        let byte =
            libc::flock { l_type: libc::F_WRLCK as i16, l_whence: 0, l_start: self.byte, l_len: 1, l_pid: 0 };
        fcntl(&self.file, FcntlArg::F_OFD_SETLK(&byte)).is_ok()
    }
}
