//! Reads a pod's uid from a cgroup's path.

use std::sync::LazyLock;

use regex::Regex;

use crate::process::Process;

/// Only root can make these paths. Whoever is given a cgroup can name those below it as they like,
/// so each is anchored at the top, and passes through no service, scope or other pod.
static POD: LazyLock<Regex> = LazyLock::new(|| {
    let cgroupfs = "(?:kubelet/)?kubepods/(?:burstable/|besteffort/)?pod([0-9a-f-]{32,36})(?:/|$)";
    let slices = r"(?:[a-z0-9_-]+\.slice/)*?(?:[a-z0-9_]+-)*";
    let systemd = r"kubepods-(?:burstable-|besteffort-)?pod([0-9a-f_]{32,36})\.slice(?:[/:]|$)";
    Regex::new(&format!("^/?(?:{cgroupfs}|{slices}{systemd})")).expect("the pattern is valid")
});

/// Takes the kernel's paths, and the `slice:prefix:id` of a runtime's configuration.
pub fn pod_uid(path: &str) -> Option<String> {
    let (_, [uid]) = POD.captures(path)?.extract();
    Some(uid.replace('_', "-"))
}

pub fn pod_of(process: &Process) -> Option<String> {
    process.cgroups().iter().find_map(|path| pod_uid(path))
}
