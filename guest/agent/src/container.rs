//! Joins the container of a guest process, whatever engine made it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{ForkResult, fork};
use rustix::mount::MountAttrFlags;
use rustix::process::{Gid, Pid, Uid, WaitOptions, chroot, fchdir, waitpid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::children::exit_code;
use crate::overlay::{copy_tree, enter_namespace, mount_proc, new_mount, show_root, split_namespace};
use crate::processes::{Status, environment, namespace};

/// Joined as they are. The mount namespace is only shown, and the user namespace comes last.
const NAMESPACES: [&str; 6] = ["cgroup", "ipc", "net", "uts", "time", "pid"];

pub struct Container {
    pid: u32,
    status: Status,
}

impl Container {
    pub fn open(pid: u32) -> Result<Self> {
        Ok(Self { pid, status: Status::read(pid)? })
    }

    /// Returns in a child process inside the container, with the environment for its command.
    pub fn join(&self, on_terminal: bool) -> Result<Vec<(OsString, OsString)>> {
        let environment = self.environment();
        let label = fs::read_to_string(self.path("attr/current"))
            .ok()
            .filter(|label| fs::read_to_string("/proc/self/attr/current").ok().as_ref() != Some(label));
        let user_namespace = self.other_namespace("user")?;
        let namespaces =
            NAMESPACES.iter().map(|kind| self.other_namespace(kind)).collect::<Result<Vec<_>>>()?;
        self.join_cgroups().context("cannot join the container's cgroup")?;
        self.show_its_root()?;
        for namespace in namespaces.iter().flatten() {
            thread::move_into_link_name_space(namespace.as_fd(), None)
                .context("cannot join the container's namespaces")?;
        }
        continue_in_child()?;
        mount_proc()?;
        if on_terminal {
            rustix::fs::fchown(rustix::stdio::stdin(), Some(Uid::from_raw(self.effective("Uid"))), None)?;
        }
        if let Some(label) = label {
            set_exec_label(&label).context("cannot take the container's security label")?;
        }
        self.take_credentials(user_namespace).context("cannot take the container's user and capabilities")?;
        Ok(environment)
    }

    fn path(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.pid)
    }

    fn effective(&self, ids: &str) -> u32 {
        self.status.numbers(ids).get(1).copied().unwrap_or(u32::MAX - 1)
    }

    fn other_namespace(&self, kind: &str) -> Result<Option<File>> {
        let differs = namespace(self.pid, kind) != namespace(std::process::id(), kind);
        Ok(differs.then(|| File::open(self.path(&format!("ns/{kind}")))).transpose()?)
    }

    fn environment(&self) -> Vec<(OsString, OsString)> {
        // The loader's variables name files in the container's root, and would break our tools.
        let variables = environment(self.pid).into_iter().filter(|variable| !variable.starts_with(b"LD_"));
        let split = |mut name: Vec<u8>| {
            let value = name.split_off(name.iter().position(|byte| *byte == b'=')? + 1);
            name.pop();
            Some((OsString::from_vec(name), OsString::from_vec(value)))
        };
        variables.filter_map(split).collect()
    }

    /// Mounts each hierarchy for itself, since the guest need not have.
    fn join_cgroups(&self) -> Result<()> {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let theirs = fs::read_to_string(self.path("cgroup")).unwrap_or_default();
        for line in theirs.lines().filter(|line| !own.lines().any(|own| own == *line)) {
            let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
            // Mounting cgroup2 again would reset the options that the guest gave it.
            let hierarchy = if controllers.is_empty() {
                File::open(guest_cgroup2()?)?.into()
            } else {
                let options: Vec<_> = controllers
                    .split(',')
                    .map(|option| option.split_once('=').unwrap_or((option, "")))
                    .collect();
                new_mount("cgroup", &options, MountAttrFlags::empty())?
            };
            fchdir(&hierarchy)?;
            fs::write(format!(".{path}/cgroup.procs"), "0")?;
        }
        Ok(())
    }

    fn show_its_root(&self) -> Result<()> {
        let (overlay, root) = (File::open("/proc/self/ns/mnt")?, File::open(self.path("root"))?);
        // Mounts can be copied only from inside their namespace.
        enter_namespace(&File::open(self.path("ns/mnt"))?)?;
        fchdir(&root)?;
        chroot(".")?;
        let tree = copy_tree(".")?;
        enter_namespace(&overlay)?;
        split_namespace()?;
        show_root(tree)
    }

    fn take_credentials(&self, user_namespace: Option<File>) -> Result<()> {
        let set = |name: &str| {
            CapabilitySet::from_bits_retain(u64::from_str_radix(self.status.field(name), 16).unwrap_or(0))
        };
        let each = |set: CapabilitySet| {
            (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)).filter(move |bit| set.contains(*bit))
        };
        let (user, group) = (Uid::from_raw(self.effective("Uid")), Gid::from_raw(self.effective("Gid")));

        // The ids are as the guest's first user namespace sees them, so we take them before leaving it.
        let all = thread::capabilities(None)?;
        thread::set_keep_capabilities(true)?;
        thread::set_thread_groups(
            &self.status.numbers("Groups").into_iter().map(Gid::from_raw).collect::<Vec<_>>(),
        )?;
        thread::set_thread_res_gid(group, group, group)?;
        thread::set_thread_res_uid(user, user, user)?;
        thread::set_capabilities(None, all)?;
        if let Some(namespace) = user_namespace {
            thread::move_into_link_name_space(namespace.as_fd(), None)?;
        }

        each(all.permitted.difference(set("CapBnd")))
            .try_for_each(thread::remove_capability_from_bounding_set)?;
        thread::set_capabilities(
            None,
            CapabilitySets { effective: set("CapEff"), permitted: set("CapPrm"), inheritable: set("CapInh") },
        )?;
        each(set("CapAmb"))
            .try_for_each(|capability| thread::configure_capability_in_ambient_set(capability, true))?;
        // Without this, an exec as root would regain the whole bounding set.
        if self.status.number("NoNewPrivs") == 1 || set("CapPrm") != set("CapBnd") {
            thread::set_no_new_privs(true)?;
        }
        Ok(())
    }
}

fn guest_cgroup2() -> Result<String> {
    let mounts = fs::read_to_string("/proc/self/mounts")?;
    let point = mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, point, "cgroup2", ..] => Some(point.to_owned()),
        _ => None,
    });
    point.context("the guest has not mounted cgroup2")
}

/// AppArmor shows a profile as "name (mode)"; SELinux and Smack show just the label.
fn set_exec_label(label: &str) -> std::io::Result<()> {
    let label = label.trim_end_matches(['\n', '\0']);
    let request = label.rsplit_once(" (").map_or(label.to_owned(), |(profile, _)| format!("exec {profile}"));
    fs::write("/proc/self/attr/exec", request)
}

/// Only children enter a PID namespace. The parent stays to pass on the exit status.
fn continue_in_child() -> Result<()> {
    // SAFETY: this process has one thread.
    let ForkResult::Parent { child } = (unsafe { fork() })? else { return Ok(()) };
    // The keyboard's signals are for the command. A hang-up ends us, and so reaches it too.
    SigSet::from_iter([Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU])
        .thread_block()?;
    // SAFETY: nothing here uses them again.
    unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) };
    let status = waitpid(Pid::from_raw(child.as_raw()), WaitOptions::empty())?;
    std::process::exit(status.map_or(126, |(_, status)| exit_code(status).into()))
}
