//! Puts the guest into the state that the kernel argument `lab_state` names.

use std::fs::{self, File};
use std::io::Read;
use std::{hint, thread};

use anyhow::{Result, bail};
use nix::mount::MsFlags;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use crate::boot::{mount_from, mount_new};
use crate::platform::READY;

/// Call it before the function starts, which then shares the state.
pub fn enter(state: &str) -> Result<()> {
    match state {
        "busy-user" => on_every_cpu(|| {
            loop {
                hint::black_box(());
            }
        }),
        "busy-kernel" => on_every_cpu(|| {
            let (mut random, mut buffer) = (File::open("/dev/urandom")?, vec![0; 1 << 20]);
            loop {
                random.read_exact(&mut buffer)?;
            }
        }),
        "frozen" => freeze_when_ready(),
        "noexec" => forbid_programs(),
        _ => bail!("there is no state {state}"),
    }
}

fn on_every_cpu(work: fn() -> Result<()>) -> Result<()> {
    for cpu in 0..thread::available_parallelism()?.get() {
        let mut only = CpuSet::new();
        only.set(cpu)?;
        in_background(move || {
            sched_setaffinity(Pid::from_raw(0), &only)?;
            work()
        });
    }
    Ok(())
}

/// Freezes this process too, so only something from outside can thaw the guest.
fn freeze_when_ready() -> Result<()> {
    mount_new("cgroup2", "/sys/fs/cgroup")?;
    fs::create_dir("/sys/fs/cgroup/all")?;
    fs::write("/sys/fs/cgroup/all/cgroup.procs", "0")?;
    in_background(|| {
        READY.wait();
        Ok(fs::write("/sys/fs/cgroup/all/cgroup.freeze", "1")?)
    });
    Ok(())
}

fn forbid_programs() -> Result<()> {
    mount_new("tmpfs", "/tmp")?;
    for point in ["/dev", "/tmp"] {
        mount_from(point, point, MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_NOEXEC)?;
    }
    Ok(())
}

/// A failure ends init, and so the guest.
fn in_background(work: impl FnOnce() -> Result<()> + Send + 'static) {
    thread::spawn(|| work().expect("keeping the guest's state"));
}
