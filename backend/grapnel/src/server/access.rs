//! Who may use the backend, by the credentials that the kernel gives for their socket.

use std::ffi::CString;
use std::fmt;
use std::fs::File;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::{Uid, User, getgrouplist};
use rustix::fs::{CWD, Gid, Mode, OFlags, ResolveFlags, openat2};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};
use tonic::transport::server::UdsConnectInfo;
use tonic::{Request, Status};
use wildmatch::WildMatch;

const STRANGER_LIMIT: Duration = Duration::from_secs(5);
const OPEN_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Access {
    /// Each user, with a pattern for the names of their VMs.
    grants: Vec<(u32, WildMatch)>,
}

impl Access {
    /// Each grant is `USER` or `USER=PATTERN`.
    pub fn new(grants: &[String]) -> Result<Self> {
        let parse = |grant: &str| {
            let (user, pattern) = grant.split_once('=').unwrap_or((grant, "*"));
            let (user, pattern) = (user.trim(), pattern.trim());
            let uid = User::from_name(user)?.map(|user| user.uid.as_raw()).or(user.parse().ok());
            Ok((
                uid.with_context(|| format!("this host has no user {user:?}; give --allow a name or a uid"))?,
                WildMatch::new(pattern),
            ))
        };
        Ok(Self { grants: grants.iter().map(String::as_str).chain(["0"]).map(parse).collect::<Result<_>>()? })
    }

    /// The next connection. A stranger's lasts just long enough to be refused with a reason.
    pub async fn accept(&self, listener: &UnixListener) -> UnixStream {
        static STRANGERS: Semaphore = Semaphore::const_new(16);
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Such as when we are out of descriptors, which takes a while to mend.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            if stream.peer_cred().is_ok_and(|peer| self.grants.iter().any(|(uid, _)| *uid == peer.uid())) {
                return stream;
            }
            if let (Ok(place), Ok(socket)) = (STRANGERS.try_acquire(), stream.as_fd().try_clone_to_owned()) {
                tokio::spawn(async move {
                    sleep(STRANGER_LIMIT).await;
                    drop((std::os::unix::net::UnixStream::from(socket).shutdown(Shutdown::Both), place));
                });
                return stream;
            }
        }
    }

    /// Adds the [`Caller`] to a request that may go on.
    pub fn admit(&self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let peer = request.extensions().get::<UdsConnectInfo>().and_then(|connection| connection.peer_cred);
        let peer = peer.ok_or_else(|| Status::permission_denied("the backend cannot tell who you are"))?;
        let vms =
            self.grants.iter().filter(|(uid, _)| *uid == peer.uid()).map(|(_, pattern)| pattern.clone());
        let caller = Caller { uid: peer.uid(), gid: peer.gid(), vms: vms.collect() };
        if caller.vms.is_empty() {
            let message = format!(
                "the backend does not admit user {caller}; its operator can restart it with `--allow {caller}`"
            );
            return Err(Status::permission_denied(message));
        }
        request.extensions_mut().insert(caller);
        Ok(request)
    }
}

#[derive(Clone)]
pub struct Caller {
    uid: u32,
    gid: u32,
    vms: Vec<WildMatch>,
}

impl Caller {
    pub fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        request.extensions().get().cloned().ok_or_else(|| Status::internal("the request was not admitted"))
    }

    /// To a caller, other VMs do not exist.
    pub fn may_use(&self, vm_name: &str) -> bool {
        self.vms.iter().any(|pattern| pattern.matches(vm_name))
    }

    /// Opens a file for reading, with the caller's rights and not ours.
    pub async fn open(&self, path: &Path) -> Result<File> {
        let (caller, path, (done, opened)) = (self.clone(), path.to_owned(), oneshot::channel());
        // To the kernel, credentials belong to a thread, and this one ends with them.
        std::thread::Builder::new().spawn(move || done.send(caller.become_and_open(&path)))?;
        timeout(OPEN_LIMIT, opened).await.context("its file system does not answer")??
    }

    fn become_and_open(&self, path: &Path) -> Result<File> {
        let groups = match self.account() {
            Some(user) => getgrouplist(&CString::new(user.name)?, user.gid)?,
            None => Vec::new(),
        };
        let (uid, gid) = (rustix::process::Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        set_thread_groups(&groups.iter().map(|group| Gid::from_raw(group.as_raw())).collect::<Vec<_>>())?;
        set_thread_res_gid(gid, gid, gid)?;
        set_thread_res_uid(uid, uid, uid)?;
        // The links in /proc/self would lead to the server's files. And to open a pipe or a device
        // may block, or be an act in itself.
        let found = File::from(openat2(
            CWD,
            path,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
            ResolveFlags::NO_MAGICLINKS,
        )?);
        ensure!(found.metadata()?.is_file(), "it is not a regular file");
        Ok(File::open(format!("/proc/self/fd/{}", found.as_raw_fd()))?)
    }

    fn account(&self) -> Option<User> {
        User::from_uid(Uid::from_raw(self.uid)).ok()?
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.account().map_or(self.uid.to_string(), |user| user.name).fmt(formatter)
    }
}
