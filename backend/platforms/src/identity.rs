//! Puts together what the hypervisor, its platform and its pod call a VM.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use crate::function::FunctionPattern;
use crate::host::Host;
use crate::platforms::{Names, PLATFORMS};
use crate::{cgroup, hypervisor, kubelet};

const MAX_NAME_CHARS: usize = 128;
const MAX_ALIASES: usize = 64;
const FIRST_RECHECK: Duration = Duration::from_secs(1);
/// How long after a VM's start its platform may still be starting its containers.
const SETTLING_TIME: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// Its pod's name, or the name that it was started with, or else `<hypervisor>-<pid>`.
    pub name: String,
    /// A short lower-case word, such as `qemu`.
    pub hypervisor: String,
    /// Such as `kata`. Empty if unknown.
    pub platform: String,
    /// What it is a replica of. Never empty.
    pub function: String,
    /// Its other names. A tenant chooses some of them, and VMs may share one.
    pub aliases: Vec<String>,
    /// The pod that it belongs to, on the word of the kernel or of root.
    pub pod_uid: Option<String>,
    /// Platforms record containers, and vHive the pod, only once the VM runs. While that may still
    /// happen, this says when to identify it again. The waits double, so there are few.
    pub recheck_after: Option<Duration>,
}

impl Host {
    /// As [`crate::identify`], on this host.
    pub fn identify(&self, pid: u32, functions: &FunctionPattern) -> io::Result<Identity> {
        let vm = self.process(pid);
        let command = vm.command_line()?;
        let hypervisor = hypervisor::of(&vm, &command);
        let started_as = hypervisor::vm_name(&hypervisor, &command);

        let (platform, mut names) = PLATFORMS
            .iter()
            .find_map(|platform| Some((platform.name, (platform.names)(&vm)?)))
            .unwrap_or_default();
        names.aliases.extend(started_as.clone());
        names.aliases.extend(command.values("uuid").map(str::to_owned));
        names.name = names.name.or(started_as);
        let pod_uid = names.pod_uid.take().or_else(|| cgroup::pod_of(&vm));
        if let Some(uid) = &pod_uid {
            kubelet::add_names(&vm, uid, &mut names);
        }

        let Names { name, replica, function, aliases, .. } = names;
        let [name, replica, function] = [name, replica, function]
            .map(|text| text.as_deref().map(printable).filter(|text| !text.is_empty()));
        let function =
            function.or_else(|| Some(functions.function(replica.as_ref().or(name.as_ref())?).into()));
        let name = name.unwrap_or_else(|| format!("{hypervisor}-{pid}"));
        let mut seen = HashSet::from([String::new(), name.clone()]);
        let aliases = aliases.iter().map(|alias| printable(alias)).filter(|alias| seen.insert(alias.clone()));
        let settling = vm.age().filter(|&age| age < SETTLING_TIME && !platform.is_empty());
        Ok(Identity {
            function: function.unwrap_or_else(|| name.clone()),
            name,
            hypervisor,
            platform: platform.to_owned(),
            aliases: aliases.take(MAX_ALIASES).collect(),
            pod_uid,
            recheck_after: settling.map(|age| age.max(FIRST_RECHECK)),
        })
    }
}

/// Any user can start a VM, and its name ends up on other users' terminals.
pub fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(MAX_NAME_CHARS).collect()
}
