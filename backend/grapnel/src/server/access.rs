//! Who may use the backend, by the credentials that the kernel gives for their socket.

use std::ffi::CString;
use std::fmt;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::{Uid, User, getgrouplist};
use rustix::fs::{Mode, OFlags};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use tonic::transport::server::UdsConnectInfo;
use tonic::{Request, Status};
use wildmatch::WildMatch;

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
    pub fn open(&self, path: &Path) -> Result<File> {
        let groups = match self.account() {
            Some(user) => getgrouplist(&CString::new(user.name)?, user.gid)?,
            None => Vec::new(),
        };
        let groups: Vec<_> =
            groups.iter().map(|group| rustix::process::Gid::from_raw(group.as_raw())).collect();
        let (uid, gid) = (rustix::process::Uid::from_raw(self.uid), rustix::process::Gid::from_raw(self.gid));
        let open = || -> Result<File> {
            set_thread_groups(&groups)?;
            set_thread_res_gid(gid, gid, gid)?;
            set_thread_res_uid(uid, uid, uid)?;
            // Opening a pipe or a device may block, or be an act in itself.
            ensure!(path.metadata()?.is_file(), "it is not a regular file");
            Ok(rustix::fs::open(path, OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?
                .into())
        };
        // To the kernel, credentials belong to a thread, and this one ends with them.
        std::thread::scope(|scope| scope.spawn(open).join()).map_err(|_| anyhow!("opening it failed"))?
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
