//! Makes a process's listening socket deaf, with a filter that drops every packet. The connections
//! that it has already go on.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::ports::{self, Listener};
use crate::process::Process;

const ESTABLISHED: &str = "01";

/// It holds no copy of the socket, since that would keep the port open.
pub struct Socket {
    pub listener: Listener,
    pid: u32,
    descriptor: i32,
}

impl Socket {
    /// The process's own, among the listeners that are `wanted`.
    pub fn held_by(process: &Process, wanted: impl Fn(&Listener) -> bool) -> Result<Vec<Self>> {
        let mut sockets = Vec::new();
        for listener in ports::listeners(process).into_iter().filter(wanted) {
            let link = format!("socket:[{}]", listener.inode);
            let mut entries = fs::read_dir(process.path("fd"))?.flatten();
            let entry = entries.find(|entry| fs::read_link(entry.path()).is_ok_and(|own| own == *link));
            if let Some(descriptor) = entry.and_then(|entry| entry.file_name().to_str()?.parse().ok()) {
                sockets.push(Self { listener, pid: process.pid, descriptor });
            }
        }
        Ok(sockets)
    }

    pub fn port(&self) -> u16 {
        self.listener.address.port()
    }

    pub fn seal(&self) -> io::Result<()> {
        let mut drop_all =
            libc::sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: 0 };
        self.set(libc::SO_ATTACH_FILTER, libc::sock_fprog { len: 1, filter: &raw mut drop_all })
    }

    pub fn unseal(&self) -> io::Result<()> {
        self.set(libc::SO_DETACH_FILTER, 0)
    }

    pub fn is_sealed(&self) -> bool {
        let Ok(socket) = borrow(self.pid, self.descriptor) else { return false };
        let (nowhere, mut instructions) = (std::ptr::null_mut(), 0);
        // SAFETY: given no room, the kernel writes only the filter's length, to a live integer.
        unsafe {
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_GET_FILTER,
                nowhere,
                &mut instructions,
            )
        };
        instructions == 1
    }

    fn set<T>(&self, option: i32, value: T) -> io::Result<()> {
        let socket = borrow(self.pid, self.descriptor)?;
        let (value, size) = ((&raw const value).cast(), size_of::<T>() as u32);
        // SAFETY: the kernel only reads, and the value is live and of that size.
        match unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, option, value, size) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// Node always has a descriptor 0.
pub fn require_support(process: &Process) -> Result<()> {
    borrow(process.pid, 0)
        .map(drop)
        .context("the guest kernel must allow pidfd_getfd, to keep others from the inspector's port")
}

/// Whether the port has a client besides the one that calls from `own_port`. It takes no count,
/// since the kernel may list a connection twice while others come and go.
pub fn has_other_client(process: &Process, port: u16, own_port: u16) -> bool {
    let tables = ["net/tcp", "net/tcp6"].map(|table| process.text(table).unwrap_or_default());
    let is_at = |address: &str, port: u16| address.ends_with(&format!(":{port:04X}"));
    let is_other = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, remote, ESTABLISHED, ..] => is_at(local, port) && !is_at(remote, own_port),
        _ => false,
    };
    tables.iter().flat_map(|table| table.lines()).any(is_other)
}

fn borrow(pid: u32, descriptor: i32) -> io::Result<OwnedFd> {
    let pid = Pid::from_raw(pid.cast_signed()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok(pidfd_getfd(pidfd_open(pid, PidfdFlags::empty())?, descriptor, PidfdGetfdFlags::empty())?)
}
