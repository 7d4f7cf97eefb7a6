//! When a process started, since the journal also has the entries of earlier ones with its id.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// On the monotonic clock, and too early rather than too late.
pub fn start_time(pid: &str) -> Option<Duration> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
    // Field 22 of proc_pid_stat(5), of which two are behind us.
    let ticks: u64 = after_name.split_ascii_whitespace().nth(19)?.parse().ok()?;
    let since_boot = Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second());
    let now = |clock| Duration::try_from(clock_gettime(clock)).ok();
    let awake = now(ClockId::Monotonic)?;
    let suspended = now(ClockId::Boottime)?.saturating_sub(awake);
    Some(since_boot.saturating_sub(suspended))
}
