//! `python`: starts debugpy in a CPython process, and carries its DAP.
//!
//! A new thread runs `boot.py`, which connects to us. We send a secret; it names its bytecode, or
//! says `loaded`; we send the modules; it answers with an empty line, or `!` and a cause.

mod interpreter;
mod thread;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt::socket_peercred;
use serde_json::json;

use self::interpreter::Interpreter;
use crate::process::Process;
use crate::relay::relay;

/// From our own directory.
const BUNDLES: &str = "../share/grapnel/python";
const GIL_PATIENCE: Duration = Duration::from_secs(15);
const LOAD_PATIENCE: Duration = Duration::from_secs(240);
const DETACH_PATIENCE: Duration = Duration::from_secs(10);
const MAX_LINE: usize = 4096;

pub fn debug(process: &Process) -> Result<()> {
    let interpreter = Interpreter::find(process)?;
    ensure!(
        threads_end(process),
        "another session is debugging it, or an earlier one still waits for the GIL; stop that one first"
    );
    let (address, secret) = (format!("grapnel-{}", random_word()?), random_word()?);
    process.enter_network()?;
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&address)?)
        .context("the guest kernel has no Unix sockets")?;
    thread::start(process, &interpreter, &script(&address, &secret))?;

    let mut connection = accept(process, listener)?;
    connection.write_all(secret.as_bytes())?;
    let wanted = read_line(&connection)?;
    if wanted != "loaded" {
        let bundle = bundle(&wanted)?;
        connection.write_all(&u32::try_from(bundle.len())?.to_le_bytes())?;
        connection.write_all(&bundle)?;
    }
    ensure!(read_line(&connection)?.is_empty(), "the process does not answer as debugpy does");
    relay(connection, Some(DETACH_PATIENCE))?;
    ensure!(
        threads_end(process),
        "debugpy has yet to leave the process, and will when its threads get to run"
    );
    Ok(())
}

/// It runs in `__main__`, where it may leave no name, and an exception would be printed.
fn script(address: &str, secret: &str) -> String {
    // A JSON string is a Python string too.
    let boot = json!(format!("{}\nboot('\\0{address}', b'{secret}')", include_str!("boot.py")));
    format!("try: exec({boot}, {{'__name__': 'grapnel_boot'}})\nexcept BaseException: pass\n")
}

fn random_word() -> Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

/// Takes the connection of that process, and of no other.
fn accept(process: &Process, listener: UnixListener) -> Result<UnixStream> {
    let deadline = Instant::now() + GIL_PATIENCE;
    while await_input(&listener, deadline)? {
        let (connection, _) = listener.accept()?;
        if socket_peercred(&connection).is_ok_and(|peer| peer.pid.as_raw_pid().cast_unsigned() == process.pid)
        {
            connection.set_write_timeout(Some(LOAD_PATIENCE))?;
            return Ok(connection);
        }
    }
    ensure!(
        !thread::is_running(process),
        "native code has held the GIL for {GIL_PATIENCE:?}, so no debugger can run; set \"runtime\" to \"native\" to see where"
    );
    bail!("its Python is not running yet, or may not import _socket and connect a Unix socket")
}

/// False at the deadline. The end of our own input is an error.
fn await_input(socket: &impl std::os::fd::AsFd, deadline: Instant) -> Result<bool> {
    let (stdin, left) = (io::stdin(), deadline.saturating_duration_since(Instant::now()));
    let mut both = [PollFd::new(socket, PollFlags::IN), PollFd::new(&stdin, PollFlags::RDHUP)];
    poll(&mut both, Some(&Timespec::try_from(left)?))?;
    ensure!(both[1].revents().is_empty(), "cancelled");
    Ok(!left.is_zero() && !both[0].revents().is_empty())
}

/// Reads no further, since DAP follows.
fn read_line(mut connection: &UnixStream) -> Result<String> {
    let (mut line, mut byte, deadline) = (Vec::new(), [0], Instant::now() + LOAD_PATIENCE);
    while byte != *b"\n" && line.len() < MAX_LINE {
        ensure!(await_input(connection, deadline)?, "debugpy did not load within {LOAD_PATIENCE:?}");
        connection.read_exact(&mut byte).context("the process hung up while debugpy was loading")?;
        line.extend(byte);
    }
    let line = String::from_utf8_lossy(&line);
    match line.trim_end().strip_prefix('!') {
        Some(cause) => bail!("{cause}"),
        None => Ok(line.trim_end().to_owned()),
    }
}

/// The bytecode with this magic number if we have it, and else the source.
fn bundle(magic: &str) -> Result<Vec<u8>> {
    let directory = std::env::current_exe()?.with_file_name(BUNDLES);
    let magic = u32::from_str_radix(magic, 16).context("the process does not answer as CPython does")?;
    let bytes =
        fs::read(directory.join(format!("{magic:08x}"))).or_else(|_| fs::read(directory.join("source")));
    bytes.context("the tools image has no debugpy; use the one that came with this program")
}

/// Whether the threads of a session are gone, or go soon.
fn threads_end(process: &Process) -> bool {
    let deadline = Instant::now() + DETACH_PATIENCE / 2;
    while thread::is_running(process) {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    true
}
