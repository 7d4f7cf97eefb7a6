//! The backend's gRPC server.

mod attachments;
mod caller;
mod doctor;
mod door;
mod exec;
mod fleet;
mod holds;
mod logs;
mod quota;
mod service;
mod terminals;
mod view;

use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;
use grapnel_cluster::{Node, Pod};
use grapnel_logs::{Follower, Pattern};
use grapnel_platforms::FunctionPattern;
use rustix::process::{Resource, Rlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use self::attachments::Attachments;
use self::caller::Caller;
use self::door::Access;
use self::fleet::{Fleet, Instance};
use self::holds::Holds;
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
    /// Count a log line that matches this regular expression as a failure; may be repeated
    #[arg(long, value_name = "REGEX")]
    pattern: Vec<Pattern>,
    /// Take a VM's function from its name, as the first group of this regular expression
    #[arg(long, value_name = "REGEX")]
    function_pattern: Option<FunctionPattern>,
    /// For a backend that a command has started
    #[arg(long, hide = true)]
    exit_when_idle: bool,
    #[command(flatten)]
    holds: holds::Options,
    /// Serve the cluster's users too, as this pod of the DaemonSet
    #[arg(long, value_name = "NAME", help_heading = "Kubernetes")]
    pod: Option<String>,
    /// The address that they connect to
    #[arg(
        long,
        value_name = "IP",
        default_value = "127.0.0.1",
        requires = "pod",
        help_heading = "Kubernetes"
    )]
    address: IpAddr,
    /// The port that they connect to; 0 takes a free one
    #[arg(long, default_value_t = 7474, requires = "pod", help_heading = "Kubernetes")]
    port: u16,
}

/// What the calls share.
struct Backend {
    fleet: Arc<Fleet>,
    node: Option<Arc<Node>>,
    attachments: Arc<Attachments>,
    holds: Holds,
    terminals: terminals::Terminals,
    stop_limit: Option<Duration>,
    /// Changes with each call. Calls that last hold a receiver.
    activity: watch::Sender<()>,
}

/// One client's connection.
#[derive(Clone)]
struct Session {
    backend: Arc<Backend>,
    caller: Caller,
}

pub async fn serve(options: Options, host: &Host) -> Result<()> {
    let socket = match (options.socket, host) {
        (Some(path), _) => path,
        (None, Host::Socket(path)) => path.clone(),
        (None, _) => bail!("the backend runs on the KVM host itself; log in to {host} and start it there"),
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
    let (listener, _lock) = door::listen(&socket)?;
    let cluster = match &options.pod {
        Some(pod) => Some(join_cluster(pod, options.address, options.port).await?),
        None => None,
    };
    let (node, attachments) =
        (cluster.as_ref().map(|(node, _)| node.clone()), Arc::new(Attachments::new(options.idle)?));
    let follower = Follower::start(options.pattern).context("cannot follow logs")?;
    let backend = Arc::new(Backend {
        fleet: Fleet::start(follower, options.function_pattern.unwrap_or_default()),
        holds: Holds::new(options.holds, node.clone(), attachments.clone()),
        node,
        attachments,
        terminals: Default::default(),
        stop_limit: options.max_stop,
        activity: watch::Sender::new(()),
    });
    if let Some((node, listener)) = cluster {
        backend.adopt_holds().await?;
        tokio::spawn(door::serve_tls(listener, node, backend.clone()));
    }
    tracing::info!("listening on {}", socket.display());

    let [mut terminate, mut interrupt, mut hang_up] =
        [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?];
    tokio::select! {
        () = door::serve_socket(listener, access, backend.clone()) => {}
        () = backend.idle_for(options.idle), if options.exit_when_idle => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        _ = hang_up.recv() => {}
    }
    let _ = fs::remove_file(&socket);
    backend.attachments.leave_all().await;
    backend.holds.leave_all().await;
    Ok(())
}

async fn join_cluster(pod: &str, address: IpAddr, port: u16) -> Result<(Arc<Node>, TcpListener)> {
    let listener = TcpListener::bind((address, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port} of {address}"))?;
    let node = Node::join(pod, listener.local_addr()?).await.context("cannot join the cluster")?;
    Ok((Arc::new(node), listener))
}

impl Backend {
    fn pod_of(&self, instance: &Instance) -> Option<Arc<Pod>> {
        self.node.as_ref()?.pod(instance.identity.pod_uid.as_ref()?)
    }

    /// Without the kvm module there is no VM, and so no hold.
    async fn adopt_holds(&self) -> Result<()> {
        if self.fleet.inventory().await.is_ok() {
            let all = self.describe_all(&self.fleet.census().await?, |_| true);
            join_all(all.iter().map(|found| self.holds.adopt(found))).await;
        }
        Ok(())
    }

    async fn idle_for(&self, limit: Duration) {
        let mut activity = self.activity.subscribe();
        while tokio::time::timeout(limit, activity.changed()).await.is_ok()
            || self.activity.receiver_count() > 1
            || !self.attachments.is_empty()
            || !self.holds.is_empty()
        {}
    }
}
