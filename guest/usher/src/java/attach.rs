//! HotSpot's attach API: a Unix socket in the JVM's /tmp, which it opens when it is asked to.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, OFlags, access};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{Gid, Pid, Signal, Uid, fchdir, kill_process};
use rustix::thread::{set_thread_res_gid, set_thread_res_uid};

use super::options::Options;
use crate::process::Process;

const START_LIMIT: Duration = Duration::from_secs(30);
const CALL_LIMIT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_REPLY: u64 = 8 << 20;

pub struct Jvm {
    pid: Pid,
    /// In its own PID namespace.
    own_pid: String,
    owner: (Uid, Gid),
    catches_sigquit: bool,
    tmp: File,
    pub options: Options,
}

/// A file that we put in the JVM's /tmp, until this is dropped.
pub struct Temporary(pub String);

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Jvm {
    /// Leaves it untouched.
    pub fn examine(process: &Process) -> Result<Self> {
        let options = Options::of(process)?;
        ensure!(
            options.flag("DisableAttachMechanism") != Some(true),
            "it was started with -XX:+DisableAttachMechanism; deploy it without that option, or with JDWP"
        );
        let effective = |name| -> Result<u32> {
            Ok(process.status(name)?.split_whitespace().nth(1).unwrap_or_default().parse()?)
        };
        let caught = u64::from_str_radix(&process.status("SigCgt")?, 16)?;
        let own_pid = process.status("NSpid")?.split_whitespace().last().map(str::to_owned);
        Ok(Self {
            pid: Pid::from_raw(process.pid.cast_signed()).context("that is no pid")?,
            own_pid: own_pid.unwrap_or_else(|| process.pid.to_string()),
            owner: (Uid::from_raw(effective("Uid")?), Gid::from_raw(effective("Gid")?)),
            catches_sigquit: caught & 1 << (libc::SIGQUIT - 1) != 0,
            tmp: process.open_file("/tmp", OFlags::DIRECTORY).context(NO_TMP)?,
            options,
        })
    }

    /// Runs `work` in the JVM's /tmp and as its user. It accepts no other, and so a link that the
    /// function has put there cannot turn root's rights against the guest.
    pub fn as_owner<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        fchdir(&self.tmp)?;
        let (uid, gid) = self.owner;
        let become_owner = || {
            set_thread_res_gid(gid, gid, gid)?;
            set_thread_res_uid(uid, uid, uid)?;
            access(".", Access::WRITE_OK).context(NO_TMP)?;
            work()
        };
        std::thread::scope(|scope| scope.spawn(become_owner).join().expect("a panic aborts"))
    }

    pub fn call(&self, command: &str, arguments: &[&str]) -> Result<String> {
        self.as_owner(|| call(self.connect()?, command, arguments))
    }

    /// Call this as the owner.
    pub fn connect(&self) -> Result<UnixStream> {
        if let Some(socket) = self.try_connect() {
            return Ok(socket);
        }
        ensure!(
            self.catches_sigquit,
            "it has no attach socket and does not handle SIGQUIT, so asking for one could end it; deploy it without -Xrs, or with JDWP"
        );
        let request = Temporary(format!(".attach_pid{}", self.own_pid));
        let _ = fs::remove_file(&request.0);
        File::create_new(&request.0).context(NO_TMP)?;
        kill_process(self.pid, Signal::QUIT)?;
        let start = Instant::now();
        while start.elapsed() < START_LIMIT {
            std::thread::sleep(POLL_INTERVAL);
            if let Some(socket) = self.try_connect() {
                return Ok(socket);
            }
        }
        bail!(
            "it opened no attach socket within {START_LIMIT:?}; it may be stopped, have attaching disabled, or have lost /tmp/.java_pid{}",
            self.own_pid
        )
    }

    /// Containers that share a /tmp may each have a JVM with the same pid.
    fn try_connect(&self) -> Option<UnixStream> {
        let socket = UnixStream::connect(format!(".java_pid{}", self.own_pid)).ok()?;
        (socket_peercred(&socket).ok()?.pid == self.pid).then_some(socket)
    }
}

pub const NO_TMP: &str = "Java's attach API needs a /tmp that the process can write to; mount a tmpfs there";

/// A socket serves one call. Version 1 of the protocol always has three arguments.
pub fn call(mut socket: UnixStream, command: &str, arguments: &[&str]) -> Result<String> {
    let mut words = [&["1", command], arguments].concat();
    words.resize(5, "");
    socket.set_read_timeout(Some(CALL_LIMIT))?;
    socket.write_all((words.join("\0") + "\0").as_bytes())?;
    let mut reply = Vec::new();
    socket.take(MAX_REPLY).read_to_end(&mut reply).with_context(|| {
        format!("it did not answer within {CALL_LIMIT:?}; it may be stopped, or collecting garbage")
    })?;
    let reply = String::from_utf8_lossy(&reply);
    match reply.split_once('\n') {
        Some(("0", text)) => Ok(text.to_owned()),
        _ => bail!("it refused {command:?}: {}", reply.trim().replace('\n', " ")),
    }
}
