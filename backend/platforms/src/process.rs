//! What `/proc` says of a process. It may end at any moment, and then says nothing.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io, iter};

use crate::command_line::CommandLine;
use crate::host::{Host, entries};

#[derive(Clone, Copy)]
pub struct Process<'a> {
    pub host: &'a Host,
    pub pid: u32,
}

impl Host {
    pub(crate) fn process(&self, pid: u32) -> Process<'_> {
        Process { host: self, pid }
    }
}

impl Process<'_> {
    pub fn path(&self, file: &str) -> PathBuf {
        self.host.path(format!("/proc/{}/{file}", self.pid))
    }

    pub fn read(&self, file: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.path(file))?).into_owned())
    }

    pub fn link(&self, file: &str) -> Option<PathBuf> {
        fs::read_link(self.path(file)).ok()
    }

    pub fn command_line(&self) -> io::Result<CommandLine> {
        Ok(self.read("cmdline")?.split_terminator('\0').collect())
    }

    /// The name of its executable. Unlike `comm` and `argv[0]`, a symbolic link cannot disguise it.
    pub fn program(&self) -> Option<String> {
        let exe = self.link("exe")?;
        Some(exe.file_name()?.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
    }

    /// Whether it is in the host's PID namespace, and so in no tenant's container.
    pub fn is_on_host(&self) -> bool {
        self.numbers("NSpid").is_some_and(|pids| pids.len() == 1)
    }

    pub fn is_host_root(&self) -> bool {
        self.is_on_host() && self.numbers("Uid").is_some_and(|uids| uids == [0; 4])
    }

    /// The runtime's shim that is this process or started it, perhaps through `runc`.
    pub fn shim(&self, program: &str) -> Option<Self> {
        let parent = |child: &Self| Some(self.host.process(*child.numbers("PPid")?.first()?));
        iter::successors(Some(*self), parent).take(3).find(|process| {
            process.program().is_some_and(|name| name.starts_with(program)) && process.is_host_root()
        })
    }

    /// When it started, counted from the host's boot.
    pub fn start(&self) -> Option<Duration> {
        let stat = self.read("stat").ok()?;
        let (_, after_name) = stat.rsplit_once(')')?;
        let ticks: u64 = after_name.split_whitespace().nth(19)?.parse().ok()?;
        Some(Duration::from_millis(ticks.checked_mul(1000)? / rustix::param::clock_ticks_per_second()))
    }

    pub fn age(&self) -> Option<Duration> {
        let uptime = fs::read_to_string(self.host.path("/proc/uptime")).ok()?;
        let now = Duration::try_from_secs_f64(uptime.split(' ').next()?.parse().ok()?).ok()?;
        Some(now.saturating_sub(self.start()?))
    }

    /// Its cgroup in each hierarchy.
    pub fn cgroups(&self) -> Vec<String> {
        let lines = self.read("cgroup").unwrap_or_default();
        lines.lines().filter_map(|line| Some(line.splitn(3, ':').nth(2)?.to_owned())).collect()
    }

    pub fn descriptors(&self) -> impl Iterator<Item = u32> + use<> {
        entries(&self.path("fd")).filter_map(|(name, _)| name.parse().ok())
    }

    /// `O_RDONLY`, `O_WRONLY` or `O_RDWR`.
    pub fn access_mode(&self, fd: u32) -> Option<i32> {
        let info = self.read(&format!("fdinfo/{fd}")).ok()?;
        Some(i32::from_str_radix(field(&info, "flags")?, 8).ok()? & libc::O_ACCMODE)
    }

    fn numbers(&self, name: &str) -> Option<Vec<u32>> {
        let status = self.read("status").ok()?;
        field(&status, name)?.split_whitespace().map(|number| number.parse().ok()).collect()
    }
}

fn field<'a>(lines: &'a str, name: &str) -> Option<&'a str> {
    lines.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}
