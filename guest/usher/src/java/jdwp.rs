//! `jdwp`: joins stdin and stdout to the port on which the JVM waits for a debugger.
//!
//! Options cannot say which that is: it may be 0, or be set in a file. And it is never guessed,
//! since the other ports are the application's.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::attach::Jvm;
use crate::process::Process;
use crate::{ports, relay};

/// The port closes during a session, and opens again a moment after it.
const REOPEN_LIMIT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const CLOSE_PATIENCE: Duration = Duration::from_secs(60);

/// The kernel keeps 15 bytes of "JDWP Transport Listener".
const LISTENER_THREAD: &str = "JDWP Transport";
const ALWAYS_PRESENT_THREAD: &str = "VM Thread";

pub fn jdwp(process: &Process) -> Result<()> {
    let start = Instant::now();
    loop {
        if let Some(port) = port(process)? {
            return relay::relay(ports::connect(process, port)?, Some(CLOSE_PATIENCE));
        }
        ensure!(
            start.elapsed() < REOPEN_LIMIT,
            "its JDWP agent is not listening: another debugger is attached, or it lacks server=y. Stop that debugger, or set \"runtime\" to \"snapshots\""
        );
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn port(process: &Process) -> Result<Option<u16>> {
    let tasks: Vec<_> = process.threads()?.iter().map(|thread| format!("task/{thread}")).collect();
    let called = |name: &str| {
        tasks.iter().find(|task| process.text(&format!("{task}/comm")).is_ok_and(|own| own.trim() == name))
    };
    if called(ALWAYS_PRESENT_THREAD).is_none() {
        return announced_port(process).context("cannot ask it for its JDWP port");
    }
    Ok(called(LISTENER_THREAD).and_then(|task| accepting_port(process, task)))
}

/// The port of the socket on which the thread sleeps in `accept`.
fn accepting_port(process: &Process, task: &str) -> Option<u16> {
    let call = process.text(&format!("{task}/syscall")).ok()?;
    let mut words = call.split(' ');
    [libc::SYS_accept, libc::SYS_accept4].contains(&words.next()?.parse().ok()?).then_some(())?;
    let descriptor = u32::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
    let socket = process.link(&format!("fd/{descriptor}")).ok()?;
    let mut listeners = ports::listeners(process).into_iter();
    Some(listeners.find(|listener| socket == format!("socket:[{}]", listener.inode))?.address.port())
}

/// For builds of Java 8 that do not tell the kernel its threads' names.
fn announced_port(process: &Process) -> Result<Option<u16>> {
    let properties = Jvm::examine(process)?.call("agentProperties", &[])?;
    let address = properties.lines().find_map(|line| line.strip_prefix("sun.jdwp.listenerAddress="));
    Ok(address.and_then(|address| address.rsplit(':').next()?.parse().ok()))
}
