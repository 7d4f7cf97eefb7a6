//! `forward`: each connection to a local port becomes a stream to a port in the guest.

use std::net::Ipv4Addr;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use grapnel_debug::{Guest, choose_process};
use grapnel_wire::{MAX_CHUNK, MAX_STREAMS, USHER};
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream};

/// Each is a process in the guest. Further ones wait their turn.
const MAX_CONNECTIONS: usize = MAX_STREAMS / 4;

#[derive(Clone, Copy)]
pub struct Ports {
    local: u16,
    guest: u16,
}

impl FromStr for Ports {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (local, guest) = text.split_once(':').unwrap_or((text, text));
        match (local.trim().parse(), guest.trim().parse()) {
            (Ok(local), Ok(guest @ 1..)) => Ok(Self { local, guest }),
            _ => Err(
                "give a port from 1 to 65535, such as 8080, or a local and a guest's one, such as 9000:80",
            ),
        }
    }
}

/// Runs until it is interrupted, the VM is detached, or the process is gone.
pub async fn run(guest: &dyn Guest, ports: Ports, pid: Option<u32>) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, ports.local)).await.with_context(|| {
        format!("cannot listen on port {} here; 0:{} takes a free one", ports.local, ports.guest)
    })?;
    let processes = guest.overview().await?.processes;
    let process = choose_process(&processes, pid, None, "--pid")?;
    let connect = [USHER, "connect", &process.pid.to_string(), &ports.guest.to_string()].map(String::from);
    // Keeps the VM attached, and tells us when it no longer is.
    let sentinel = guest.spawn(vec!["cat".into()], None).await?;
    println!("{}", listener.local_addr()?);
    eprintln!("Connections to that address reach port {} of {:?}, until Ctrl-C.", ports.guest, process.name);

    // A connection that fails ends the command only if the process is gone.
    let serve = async |accepted: std::io::Result<TcpStream>| {
        let Err(error) = async { carry(guest, &connect, accepted?).await }.await else { return Ok(()) };
        let is_there = guest.overview().await?.processes.iter().any(|now| now.pid == process.pid);
        ensure!(is_there, "{:?} has exited", process.name);
        eprintln!("grapnel: {error:#}");
        Ok(())
    };
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            end = sentinel.exit() => return end.map_err(|cause| anyhow!(cause)),
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                connections.push(serve(accepted.map(|(local, _)| local)));
            }
            Some(outcome) = connections.next() => outcome?,
        }
    }
}

async fn carry(guest: &dyn Guest, connect: &[String], mut local: TcpStream) -> Result<()> {
    local.set_nodelay(true)?;
    let mut remote = guest.spawn(connect.to_vec(), None).await?;
    match copy_bidirectional_with_sizes(&mut local, &mut remote, MAX_CHUNK, MAX_CHUNK).await {
        // The others are a side's own way to hang up.
        Err(error) if error.kind() == std::io::ErrorKind::Other => Err(error.into()),
        _ => Ok(()),
    }
}
