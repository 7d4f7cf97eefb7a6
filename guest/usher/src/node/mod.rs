//! `inspect`: opens a Node process's inspector, and joins stdin and stdout to a WebSocket on it.
//!
//! The inspector can only listen on TCP, so the port is [`seal`]ed once we are in. And only the
//! process can close it, so it gets a lifeline, and does that when we end, however we end.

mod handlers;
mod options;
mod seal;
mod survey;
mod websocket;

use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{ForkResult, Pid, fork};
use serde_json::json;

use self::options::Options;
use self::seal::Socket;
pub use self::survey::survey;
use crate::ports;
use crate::process::Process;
use crate::relay::relay;

const OPENING_LIMIT: Duration = Duration::from_secs(20);
const CLOSING_LIMIT: Duration = Duration::from_secs(4);

/// The first message on stdout answers the call with id 0, which ties the lifeline.
pub fn inspect(process: &Process) -> Result<()> {
    // Between the signal and the lifeline, nobody else would close the inspector.
    SigSet::from(Signal::SIGHUP).thread_block()?;
    process.enter_network()?;
    let _lock =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(format!("grapnel-node-{}", process.pid))?)
            .context("another session is debugging it; stop that one first")?;
    require_loopback(process)?;
    let options = Options::of(process)?;
    let (sockets, is_ours) = find_or_open(process, &options)?;

    let (connection, lifeline) = enter(process, &sockets, is_ours)?;
    let relayed = relay(connection, Some(CLOSING_LIMIT));
    drop(lifeline);
    if is_ours {
        let inodes: Vec<_> = sockets.into_iter().map(|socket| socket.listener.inode).collect();
        let is_closed = || !ports::listeners(process).iter().any(|open| inodes.contains(&open.inode));
        // A busy event loop closes it later.
        wait_for(CLOSING_LIMIT, || is_closed().then_some(()));
    }
    relayed
}

fn require_loopback(process: &Process) -> Result<()> {
    let probe = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    probe.connect((Ipv4Addr::LOCALHOST, probe.local_addr()?.port())).ok().with_context(|| {
        format!(
            "the inspector needs the loopback interface, which is down; `nsenter -t {} -n ip link set lo up` in `grapnel shell` raises it",
            process.pid
        )
    })
}

/// The inspector's sockets, and whether it is we who opened it.
fn find_or_open(process: &Process, options: &Options) -> Result<(Vec<Socket>, bool)> {
    let before = ports::listeners(process);
    let on_its_port = Socket::held_by(process, |listener| listener.address.port() == options.port)?;
    if let Some(first) = on_its_port.first() {
        // A sealed one is from an earlier session, and the event loop has been busy ever since.
        let is_ours = first.is_sealed();
        if is_ours {
            on_its_port.iter().try_for_each(Socket::unseal)?;
        }
        return Ok((on_its_port, is_ours));
    }
    ensure!(
        before.iter().all(|listener| listener.address.port() != options.port),
        "another process listens on port {}, which the inspector needs; end it, or deploy with --inspect-port in NODE_OPTIONS",
        options.port
    );
    options.require_signal()?;
    handlers::require_nodes_own(process)?;
    seal::require_support(process)?;

    kill(Pid::from_raw(process.pid.cast_signed()), Signal::SIGUSR1)?;
    // The program may have changed `process.debugPort`.
    let opened = || {
        let is_new = |listener: &ports::Listener| before.iter().all(|old| old.inode != listener.inode);
        let mut sockets = Socket::held_by(process, is_new).ok()?;
        let ports = || sockets.iter().map(Socket::port);
        let port = ports().find(|port| *port == options.port).or(ports().next())?;
        sockets.retain(|socket| socket.port() == port);
        Some(sockets)
    };
    if let Some(sockets) = wait_for(OPENING_LIMIT, opened) {
        return Ok((sockets, true));
    }
    close_when_it_opens(process, opened)?;
    bail!(
        "its inspector did not open within {OPENING_LIMIT:?}. Its main thread is blocked outside JavaScript, as in execSync, or it has opened an inspector itself, on another port than {}. Try again when it runs, or use \"runtime\": \"native\"",
        options.port
    )
}

/// Gives the WebSocket, and our end of the lifeline.
fn enter(process: &Process, sockets: &[Socket], is_ours: bool) -> Result<(TcpStream, TcpListener)> {
    let port = sockets[0].port();
    let lifeline = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let connection = ports::connect(process, port)?;
    // Whatever goes wrong, the lifeline has to be tied first.
    let sealed = sockets.iter().filter(|_| is_ours).try_for_each(Socket::seal);
    websocket::upgrade(&connection, OPENING_LIMIT).with_context(|| {
        format!(
            "the function's port {port} is no inspector; deploy with a free --inspect-port in NODE_OPTIONS"
        )
    })?;
    let arguments = format!("require, {}, {is_ours}", lifeline.local_addr()?.port());
    let expression = format!("{}\ntie({arguments})", include_str!("lifeline.js"));
    let params = json!({ "expression": format!("{{{expression}}}"), "includeCommandLineAPI": true });
    websocket::send(&connection, &json!({ "id": 0, "method": "Runtime.evaluate", "params": params }))?;
    sealed.context("cannot keep others from the inspector's port")?;
    ensure!(
        !seal::has_other_client(process, port, connection.local_addr()?.port()),
        "another debugger is connected to its inspector, on port {port}; stop that one first"
    );
    Ok((connection, lifeline))
}

/// A signal cannot be taken back, so a child stays behind, for as long as the process lives.
fn close_when_it_opens(process: &Process, opened: impl Fn() -> Option<Vec<Socket>>) -> Result<()> {
    // SAFETY: this process has one thread so far.
    if let ForkResult::Child = unsafe { fork() }? {
        // SAFETY: this child never returns to the owners of stdio, which would keep the session open.
        unsafe { (0..3).for_each(|fd| _ = libc::close(fd)) };
        while process.text("stat").is_ok() {
            if opened().is_some_and(|sockets| enter(process, &sockets, true).is_ok()) {
                break;
            }
            sleep(Duration::from_secs(1));
        }
        std::process::exit(0);
    }
    Ok(())
}

/// Nothing announces a new socket. The pauses grow, since the guest's processor is the function's.
fn wait_for<T>(limit: Duration, look: impl Fn() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < limit {
        sleep(Duration::from_millis(10) + start.elapsed() / 8);
        if let Some(found) = look() {
            return Some(found);
        }
    }
    None
}
