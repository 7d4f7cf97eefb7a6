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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const UID: &str = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}";
    const PODS: &[&str] = &[
        "/kubepods/podUID",
        "/kubepods/burstable/podUID",
        "/kubelet/kubepods/besteffort/podUID",
        "/kubepods.slice/kubepods-podU_ID.slice",
        "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice",
        "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-podU_ID.slice",
        "kubepods-besteffort-podU_ID.slice:cri-containerd:0a1b",
    ];
    const DELEGATED: &[&str] = &[
        "/user.slice/user-1000.slice/user@1000.service",
        "/system.slice/docker-0a1b.scope",
        "/docker/0a1b",
        "/lxc.payload.tenant",
        "/..",
    ];

    fn path(layout: &str, uid: &str) -> String {
        layout.replace("UID", uid).replace("U_ID", &uid.replace('-', "_"))
    }

    fn below(parent: &str, child: &str) -> String {
        format!("{parent}/{}", child.trim_start_matches('/'))
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_outermost_pod_counts(
            outer in prop::sample::select(PODS), uid in UID,
            inner in prop::sample::select(PODS), other in UID,
        ) {
            let pod = path(outer, &uid);
            prop_assert_eq!(pod_uid(&below(&pod, &path(inner, &other))), Some(uid.clone()));
            prop_assert_eq!(pod_uid(&pod), Some(uid));
        }

        #[test]
        fn no_pod_is_found_in_a_delegated_cgroup(
            parent in prop::sample::select(DELEGATED), layout in prop::sample::select(PODS), uid in UID,
        ) {
            prop_assert_eq!(pod_uid(&below(parent, &path(layout, &uid))), None);
        }
    }
}
