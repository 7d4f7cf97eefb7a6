//! A byte stream to a backend: its socket, or ssh to `grapnel connect` beside it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWriteExt, copy, stdin, stdout};
use tokio::net::UnixStream;
use tokio::process::Command;
use tonic::transport::Endpoint;

use super::{Client, Host};

impl Host {
    pub async fn client(&self) -> Result<Client> {
        let mut stream = Some(TokioIo::new(self.connect().await?));
        let once = tower::service_fn(move |_| {
            std::future::ready(stream.take().ok_or(io::Error::from(ErrorKind::NotConnected)))
        });
        Ok(Client::new(Endpoint::from_static("http://grapnel").connect_with_connector(once).await?))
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
        .spawn()
        .context("cannot run ssh; install OpenSSH's client")?;
    ours.set_nonblocking(true)?;
    let stream = UnixStream::from_std(ours)?;
    // The backend speaks first. If ssh fails instead, it has said why on stderr.
    tokio::select! {
        ready = stream.ready(tokio::io::Interest::READABLE) => if !ready?.is_read_closed() { return Ok(stream) },
        _ = ssh.wait() => {}
    }
    bail!("cannot reach a backend at {url}; `ssh {url} grapnel list` must work")
}
