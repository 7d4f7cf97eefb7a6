//! A byte stream to a backend: its socket, ssh to `grapnel connect` beside it, or a hub of many.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use grapnel_wire::printable;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, stderr, stdin, stdout};
use tokio::net::UnixStream;
use tokio::process::Command;

use super::{Client, Connection, Host};

const MAX_COMPLAINT: u64 = 4096;

impl Host {
    pub async fn client(&self) -> Result<Client> {
        Ok(Connection::new(self.connect().await?).await?.client)
    }

    /// One whose calls fail if the backend falls silent.
    pub async fn watchful_client(&self) -> Result<Client> {
        Ok(Connection::watchful(self.connect().await?).await?.client)
    }

    pub async fn relay_stdio(&self) -> Result<()> {
        let (mut from_backend, mut to_backend) = self.connect().await?.into_split();
        tokio::spawn(
            async move { copy(&mut stdin(), &mut to_backend).await.and(to_backend.shutdown().await) },
        );
        Ok(copy(&mut from_backend, &mut stdout()).await.map(drop)?)
    }

    async fn connect(&self) -> Result<UnixStream> {
        match self {
            Self::Cluster(_) | Self::Many(_) => crate::hub::connect(self.clone()).await,
            _ => self.connect_directly().await,
        }
    }

    pub async fn connect_directly(&self) -> Result<UnixStream> {
        match self {
            Self::Cluster(_) | Self::Many(_) => bail!("{self} is no single host"),
            Self::Socket(path) => connect_socket(path).await,
            Self::Ssh(url) => connect_ssh(url).await,
        }
    }
}

async fn connect_socket(path: &Path) -> Result<UnixStream> {
    let is_default = path == Path::new(crate::DEFAULT_SOCKET);
    match UnixStream::connect(path).await {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            let is_other = path.metadata().is_ok_and(|found| !found.file_type().is_socket());
            ensure!(!is_other, "{} is not a socket; give --host the backend's", path.display());
            if is_default && rustix::process::geteuid().is_root() {
                return start_backend(path).await;
            }
            let socket = if is_default { String::new() } else { format!(" --socket {}", path.display()) };
            bail!(
                "no backend is running at {}; start one on the KVM host with `sudo grapnel serve{socket} --allow $USER`",
                path.display()
            )
        }
        result => result.with_context(|| format!("cannot connect to the backend at {}", path.display())),
    }
}

async fn start_backend(socket: &Path) -> Result<UnixStream> {
    let log = socket.with_file_name("backend.log");
    fs::create_dir_all(socket.parent().context("the socket has no folder")?)?;
    let mut backend = Command::new(std::env::current_exe()?);
    backend
        .args(["serve", "--exit-when-idle"])
        .env_remove("GRAPNEL_HOST")
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    backend.stderr(File::options().create(true).append(true).open(&log)?);
    // SAFETY: setsid is safe between fork and exec.
    unsafe { backend.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    let mut backend = backend.spawn().context("cannot start the backend")?;
    loop {
        // It also exits if another command has just started one.
        let exited = tokio::time::timeout(Duration::from_millis(5), backend.wait()).await.is_ok();
        match UnixStream::connect(socket).await {
            Err(_) if !exited => {}
            result => return result.map_err(|_| anyhow!("the backend did not start; see {}", log.display())),
        }
    }
}

async fn connect_ssh(url: &str) -> Result<UnixStream> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    let mut ssh = Command::new("ssh")
        .args(["-T", "--", url, "grapnel", "connect"])
        .stdin(OwnedFd::from(theirs.try_clone()?))
        .stdout(OwnedFd::from(theirs))
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .context("cannot run ssh; install OpenSSH's client")?;
    ours.set_nonblocking(true)?;
    let stream = UnixStream::from_std(ours)?;
    let mut complaints = ssh.stderr.take().context("ssh has no stderr")?;
    // The backend speaks first. If ssh fails instead, it says why on stderr.
    let is_open = tokio::select! {
        ready = stream.ready(tokio::io::Interest::READABLE) => !ready?.is_read_closed(),
        _ = ssh.wait() => false,
    };
    if is_open {
        tokio::spawn(async move { copy(&mut complaints, &mut stderr()).await.and(ssh.wait().await) });
        return Ok(stream);
    }
    let mut said = Vec::new();
    // A connection that ssh shares between commands keeps the pipe open.
    let _ =
        tokio::time::timeout(Duration::from_secs(1), complaints.take(MAX_COMPLAINT).read_to_end(&mut said))
            .await;
    let said = printable(&String::from_utf8_lossy(&said));
    bail!("cannot reach a backend at {url}, where `ssh {url} grapnel list` must work: {}", said.trim())
}
