//! The ways in: a Unix socket for the host's users, and TLS for the cluster's.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use grapnel_cluster::Node;
use nix::unistd::User;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use wildmatch::WildMatch;

use super::caller::{Account, Caller};
use super::quota::Quota;
use super::{Backend, Session};
use crate::api;

/// A stranger's connection lasts just long enough to be refused with a reason.
const STRANGER_LIMIT: Duration = Duration::from_secs(5);
const MAX_STRANGERS: usize = 16;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(15);
/// By address, and by user. Any pod's service account can log in.
static HANDSHAKES: Quota = Quota::new(64, 1024);
static CONNECTIONS: Quota = Quota::new(256, 2048);
/// After a failed accept, such as when we are out of descriptors, which takes a while to mend.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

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

    fn identify(&self, stream: &UnixStream) -> Caller {
        let Ok(peer) = stream.peer_cred() else {
            return Caller::Stranger("the backend cannot tell who you are".into());
        };
        let account = Account { uid: peer.uid(), gid: peer.gid() };
        let grants = self.grants.iter().filter(|(uid, _)| *uid == account.uid);
        match Vec::from_iter(grants.map(|(_, pattern)| pattern.clone())) {
            patterns if patterns.is_empty() => Caller::Stranger(format!(
                "the backend does not admit user {account}; its operator can restart it with `--allow {account}`"
            )),
            patterns => Caller::Local(account, patterns),
        }
    }
}

pub async fn serve_socket(listener: UnixListener, access: Access, backend: Arc<Backend>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let caller = access.identify(&stream);
        tokio::spawn(attend(stream, Session { backend: backend.clone(), caller }));
    }
}

pub async fn serve_tls(listener: TcpListener, node: Arc<Node>, backend: Arc<Backend>) {
    loop {
        let Ok((socket, peer)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let Some(handshake) = HANDSHAKES.take(peer.ip()) else { continue };
        let (node, backend) = (node.clone(), backend.clone());
        tokio::spawn(async move {
            let Ok(Ok((stream, user))) = timeout(HANDSHAKE_LIMIT, node.accept(socket)).await else { return };
            drop(handshake);
            let connection = user.as_ref().ok().and_then(|user| CONNECTIONS.take(user.name()));
            let caller = match user {
                Ok(user) if connection.is_some() => Caller::Cluster(user.into(), node.own_pod().clone()),
                Ok(_) => Caller::Stranger("the backend has too many connections; end some commands".into()),
                Err(cause) => Caller::Stranger(format!("{cause:#}")),
            };
            attend(stream, Session { backend, caller }).await;
        });
    }
}

async fn attend(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, session: Session) {
    static STRANGERS: Semaphore = Semaphore::const_new(MAX_STRANGERS);
    let (Session { backend, caller }, is_stranger) = (session.clone(), session.caller.admit().is_err());
    let serving =
        api::serve(stream, session, move || caller.admit().inspect(|()| backend.activity.send_replace(())));
    if !is_stranger {
        serving.await;
    } else if let Ok(_place) = STRANGERS.try_acquire() {
        let _ = timeout(STRANGER_LIMIT, serving).await;
    }
}

/// Also gives the lock that makes the path ours.
pub fn listen(socket: &Path) -> Result<(UnixListener, File)> {
    let bind = || {
        if let Some(folder) =
            socket.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.exists())
        {
            fs::create_dir_all(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        let flags = rustix::fs::OFlags::CREATE | rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::CLOEXEC;
        let lock =
            File::from(rustix::fs::open(socket.with_added_extension("lock"), flags, rustix::fs::Mode::RUSR)?);
        ensure!(
            lock.try_lock().is_ok(),
            "another backend is running there; stop it, or give another --socket"
        );
        if fs::symlink_metadata(socket).is_ok_and(|found| found.file_type().is_socket()) {
            fs::remove_file(socket)?;
        }
        // Anyone may connect, so that we can tell a stranger what to ask for.
        let usual_mask = rustix::process::umask(rustix::fs::Mode::from(0o111));
        let listener = UnixListener::bind(socket);
        rustix::process::umask(usual_mask);
        Ok((listener?, lock))
    };
    bind().with_context(|| format!("cannot listen on {}", socket.display()))
}
