//! The backend's gRPC server.

mod access;
mod attachments;
mod doctor;
mod exec;
mod fleet;
mod service;

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Resource, Rlimit};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;

use self::access::Access;
use self::attachments::Attachments;
use self::fleet::Fleet;
use crate::api::grapnel_server::GrapnelServer;
use crate::client::Host;

#[derive(clap::Args)]
pub struct Options {
    /// Listen here [default: the path in --host]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Admit this user, as root in every VM or in those whose names fit the pattern; may be repeated
    #[arg(long, value_name = "USER[=PATTERN]")]
    allow: Vec<String>,
    /// Detach from a VM that has had no client for this long
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration)]
    idle: Duration,
    /// End a debug session that keeps a function stopped for this long, and resume the function
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    max_stop: Option<Duration>,
    /// For a backend that a command has started
    #[arg(long, hide = true)]
    exit_when_idle: bool,
}

/// What the calls share.
struct Backend {
    fleet: Fleet,
    attachments: Attachments,
    stop_limit: Option<Duration>,
    /// Changes with each call. Calls that last hold a receiver.
    activity: watch::Sender<()>,
}

pub async fn serve(options: Options, host: &Host) -> Result<()> {
    let socket = match (options.socket, host) {
        (Some(path), _) => path,
        (None, Host::Socket(path)) => path.clone(),
        (None, Host::Ssh(_)) => {
            bail!("the backend runs on the KVM host itself; log in to {host} and start it there")
        }
    };
    ensure!(
        rustix::process::geteuid().is_root(),
        "the backend must be root to trace hypervisors; run `sudo grapnel serve --allow $USER`"
    );
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    // Each VM's log and each attachment takes descriptors.
    let files = rustix::process::getrlimit(Resource::Nofile);
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let access = Access::new(&options.allow)?;
    let (listener, _lock) = listen(&socket)?;
    let backend = Arc::new(Backend {
        fleet: Fleet::default(),
        attachments: Attachments::new(options.idle)?,
        stop_limit: options.max_stop,
        activity: watch::Sender::new(()),
    });
    tracing::info!("listening on {}", socket.display());
    tokio::spawn(backend.fleet.inventory());

    let (doorman, (admit, clients)) = (access.clone(), mpsc::channel(1));
    tokio::spawn(async move {
        while admit.send(std::io::Result::Ok(doorman.accept(&listener).await)).await.is_ok() {}
    });
    let activity = backend.activity.clone();
    let service = GrapnelServer::with_interceptor(service::Service(backend.clone()), move |request| {
        access.admit(request).inspect(|_| activity.send_replace(()))
    });
    let server =
        tonic::transport::Server::builder().serve_with_incoming(service, ReceiverStream::new(clients));
    let [mut terminate, mut interrupt, mut hang_up] =
        [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?];
    tokio::select! {
        result = server => result?,
        () = backend.idle_for(options.idle), if options.exit_when_idle => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        _ = hang_up.recv() => {}
    }
    let _ = fs::remove_file(&socket);
    backend.attachments.leave_all().await;
    Ok(())
}

impl Backend {
    async fn idle_for(&self, limit: Duration) {
        let mut activity = self.activity.subscribe();
        while tokio::time::timeout(limit, activity.changed()).await.is_ok()
            || self.activity.receiver_count() > 1
            || !self.attachments.is_empty()
        {}
    }
}

/// Also gives the lock that makes the path ours.
fn listen(socket: &Path) -> Result<(UnixListener, File)> {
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
        // Anyone may connect, so that `Access` can tell a stranger what to ask for.
        let usual_mask = rustix::process::umask(rustix::fs::Mode::from(0o111));
        let listener = UnixListener::bind(socket);
        rustix::process::umask(usual_mask);
        Ok((listener?, lock))
    };
    bind().with_context(|| format!("cannot listen on {}", socket.display()))
}
