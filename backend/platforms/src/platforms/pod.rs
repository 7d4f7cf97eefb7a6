//! Any hypervisor that runs inside a pod.

use super::Names;
use crate::cgroup;
use crate::process::Process;

pub fn names(vm: &Process) -> Option<Names> {
    Some(Names { pod_uid: Some(cgroup::pod_of(vm)?), ..Names::default() })
}
