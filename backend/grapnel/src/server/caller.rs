//! Who is calling, and which VMs they may use.

use std::ffi::CString;
use std::fmt;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use grapnel_cluster::PodName;
use nix::unistd::{Uid, User, getgrouplist};
use rustix::fs::{CWD, Gid, Mode, OFlags, ResolveFlags, openat2};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tonic::Status;
use wildmatch::WildMatch;

use super::view::Found;
use crate::api::failed;

const OPEN_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub enum Caller {
    /// A user of this host, with patterns for the names of their VMs.
    Local(Account, Vec<WildMatch>),
    /// A user of the cluster, and the backend's own pod.
    Cluster(Arc<grapnel_cluster::User>, PodName),
    /// Why they are refused.
    Stranger(String),
}

#[derive(Clone, Copy)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
}

impl Caller {
    /// Whether they may make a call at all.
    pub fn admit(&self) -> Result<(), Status> {
        match self {
            Self::Stranger(cause) => Err(Status::permission_denied(cause)),
            Self::Cluster(user, _) if user.has_expired() => Err(Status::unauthenticated(
                "your login has expired; try again, and check the clocks of this machine and the node",
            )),
            _ => Ok(()),
        }
    }

    pub async fn keep_theirs(&self, mut vms: Vec<Found>) -> Result<Vec<Found>, Status> {
        self.admit()?;
        match self {
            Self::Local(_, patterns) => {
                vms.retain(|found| patterns.iter().any(|pattern| pattern.matches(&found.vm.name)))
            }
            Self::Cluster(user, own_pod) => {
                // A VM in no pod is for those who could be root on its node anyway.
                let pod = |found: &Found| found.pod.as_ref().map_or(own_pod, |pod| &pod.name).clone();
                let allowed = user.may_exec(vms.iter().map(pod).collect()).await;
                let allowed = allowed.context("the backend cannot check your rights").map_err(failed)?;
                vms.retain(|found| allowed.contains(&pod(found)));
            }
            Self::Stranger(_) => vms.clear(),
        }
        Ok(vms)
    }

    /// A pod's labels also choose its network policies, so the right to exec is not enough.
    pub async fn may_relabel(&self, found: &Found) -> Result<(), Status> {
        let (Self::Cluster(user, _), Some(pod)) = (self, &found.pod) else { return Ok(()) };
        if user
            .may_patch(pod.name.clone())
            .await
            .context("the backend cannot check your rights")
            .map_err(failed)?
        {
            return Ok(());
        }
        Err(Status::permission_denied(format!(
            "to take {} out of traffic, you must be allowed to patch its pod",
            found.vm.name
        )))
    }

    /// Opens a file for reading, with the caller's rights and not ours.
    pub async fn open(&self, path: &Path) -> Result<File> {
        let &Self::Local(account, _) = self else {
            bail!("only a user of the backend's host can name a file on it")
        };
        let (path, (done, opened)) = (path.to_owned(), oneshot::channel());
        // To the kernel, credentials belong to a thread, and this one ends with them.
        std::thread::Builder::new().spawn(move || done.send(account.become_and_open(&path)))?;
        timeout(OPEN_LIMIT, opened).await.context("its file system does not answer")??
    }
}

impl Account {
    fn become_and_open(&self, path: &Path) -> Result<File> {
        let groups = match self.user() {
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

    fn user(&self) -> Option<User> {
        User::from_uid(Uid::from_raw(self.uid)).ok()?
    }
}

impl fmt::Display for Account {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.user().map_or(self.uid.to_string(), |user| user.name).fmt(formatter)
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local(account, _) => account.fmt(formatter),
            Self::Cluster(user, _) => user.name().escape_debug().fmt(formatter),
            Self::Stranger(_) => "a stranger".fmt(formatter),
        }
    }
}
