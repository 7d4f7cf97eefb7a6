//! `inspect`: opens a Node process's inspector, and joins stdin and stdout to a WebSocket on it.
//!
//! The inspector can only listen on TCP, so the port is [`seal`]ed once we are in. And only the
//! process can close it, so it gets a lifeline, and does that when we end, however we end.

mod handlers;
mod options;
mod seal;
mod survey;
mod websocket;

use std::io::{self, PipeWriter, Read, Write};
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
    // A hang-up goes to the understudy too.
    SigSet::from(Signal::SIGHUP).thread_block()?;
    process.enter_network()?;
    let mut lock = Some(lock(process).context("another session is debugging it; stop that one first")?);
    require_loopback(process)?;
    let options = Options::of(process)?;
    let (sockets, is_ours, understudy) = find_or_open(process, &options, &mut lock)?;

    let (connection, lifeline) = enter(process, &sockets, is_ours)?;
    understudy.into_iter().for_each(|mut understudy| _ = understudy.write_all(b"tied"));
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

fn lock(process: &Process) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(format!("grapnel-node-{}", process.pid))?)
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

/// The inspector's sockets, whether it is we who opened it, and the way to dismiss the [`understudy`].
fn find_or_open(
    process: &Process,
    options: &Options,
    lock: &mut Option<UnixListener>,
) -> Result<(Vec<Socket>, bool, Option<PipeWriter>)> {
    let before = ports::listeners(process);
    let on_its_port = Socket::held_by(process, |listener| listener.address.port() == options.port)?;
    if let Some(first) = on_its_port.first() {
        // A sealed one is from an earlier session, and the event loop has been busy ever since.
        let is_ours = first.is_sealed();
        if is_ours {
            on_its_port.iter().try_for_each(Socket::unseal)?;
        }
        return Ok((on_its_port, is_ours, None));
    }
    ensure!(
        before.iter().all(|listener| listener.address.port() != options.port),
        "another process listens on port {}, which the inspector needs; end it, or deploy with --inspect-port in NODE_OPTIONS",
        options.port
    );
    options.require_signal()?;
    handlers::require_nodes_own(process)?;
    seal::require_support(process)?;

    // The program may have changed `process.debugPort`.
    let opened = |tried: &[u64]| {
        let is_new = |listener: &ports::Listener| {
            before.iter().all(|old| old.inode != listener.inode) && !tried.contains(&listener.inode)
        };
        let mut sockets = Socket::held_by(process, is_new).ok()?;
        let ports = || sockets.iter().map(Socket::port);
        let port = ports().find(|port| *port == options.port).or(ports().next())?;
        sockets.retain(|socket| socket.port() == port);
        Some(sockets)
    };
    let understudy = understudy(process, lock, opened)?;
    kill(Pid::from_raw(process.pid.cast_signed()), Signal::SIGUSR1)?;
    if let Some(sockets) = wait_for(OPENING_LIMIT, || opened(&[])) {
        return Ok((sockets, true, Some(understudy)));
    }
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
    websocket::upgrade(&connection, OPENING_LIMIT).with_context(|| {
        format!(
            "the function's port {port} is no inspector; deploy with a free --inspect-port in NODE_OPTIONS"
        )
    })?;
    // Only now is it known not to be the function's own server. If this fails, the lifeline still comes first.
    let sealed = sockets.iter().filter(|_| is_ours).try_for_each(Socket::seal);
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

/// A signal cannot be taken back. So unless we write to the pipe before we end, a child stays
/// behind to close the inspector when it opens.
fn understudy(
    process: &Process,
    own_lock: &mut Option<UnixListener>,
    opened: impl Fn(&[u64]) -> Option<Vec<Socket>>,
) -> Result<PipeWriter> {
    let (mut cue, dismissal) = io::pipe()?;
    // SAFETY: this process has one thread so far.
    if let ForkResult::Parent { .. } = unsafe { fork() }? {
        return Ok(dismissal);
    }
    drop((dismissal, own_lock.take()));
    // SAFETY: this child never returns to the owners of stdio, which would keep the session open.
    unsafe { (0..3).for_each(|fd| _ = libc::close(fd)) };
    let (is_dismissed, mut tried) = (cue.read_exact(&mut [0]).is_ok(), Vec::new());
    while !is_dismissed && process.text("stat").is_ok() {
        sleep(Duration::from_millis(250));
        let Some(sockets) = opened(&tried) else { continue };
        // A later session sees to the inspector itself.
        let Ok(_lock) = lock(process) else { break };
        if enter(process, &sockets, true).is_ok() {
            break;
        }
        tried.extend(sockets.iter().map(|socket| socket.listener.inode));
    }
    std::process::exit(0)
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
