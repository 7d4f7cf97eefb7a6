//! Starts the function as Lambda does: unprivileged, in namespaces and a read-only root of its own.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{Gid, Pid, Uid, chdir, pivot_root, setgid, sethostname, setuid};

use crate::boot::{mount_from, mount_new};
use crate::platform::RUNTIME_API;

const ROOT: &str = "/function";
const TASK_ROOT: &str = "/var/task";
const USER: Uid = Uid::from_raw(993);
const GROUP: Gid = Gid::from_raw(990);

/// The calling thread can start no other thread afterwards.
pub fn start() -> Result<Pid> {
    // A line for each variable, an empty one, and a line for each word of the command.
    let launch = fs::read_to_string(format!("{ROOT}/launch"))?;
    let (variables, words) = launch.split_once("\n\n").context("no command")?;
    let mut words = words.lines();

    let mut command = Command::new(words.next().context("no program")?);
    command
        .args(words)
        .stdin(Stdio::null())
        .env_clear()
        .envs([
            ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "128"),
            ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST"),
            ("AWS_LAMBDA_LOG_GROUP_NAME", "/aws/lambda/lab"),
            ("AWS_LAMBDA_LOG_STREAM_NAME", "console"),
            ("AWS_LAMBDA_RUNTIME_API", RUNTIME_API),
            ("LAMBDA_TASK_ROOT", TASK_ROOT),
            ("PATH", "/usr/local/bin:/usr/bin:/bin"),
        ])
        .envs(variables.lines().filter_map(|line| line.split_once('=')));
    // SAFETY: `enter` makes system calls only; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(enter()?)) };

    unshare(CloneFlags::CLONE_NEWPID)?;
    Ok(Pid::from_raw(command.spawn()?.id().cast_signed()))
}

fn enter() -> nix::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWIPC)?;
    sethostname("sandbox")?;

    mount_from(ROOT, ROOT, MsFlags::MS_BIND)?;
    mount_from(ROOT, ROOT, MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY)?;
    chdir(ROOT)?;
    mount_new("proc", "proc")?;
    mount_new("tmpfs", "tmp")?;
    mount_from("/dev", "dev", MsFlags::MS_BIND)?;
    pivot_root(".", ".")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    chdir(TASK_ROOT)?;

    setgid(GROUP)?;
    setuid(USER)
}
