//! Firecracker's jailer. It names its chroot and its cgroup after `--id`, so it adds no name.

use super::Names;
use crate::process::Process;

/// The jailer leaves no process behind, and cgroups are optional. What always shows it is the
/// timings that it passes on. Anyone could pass those, but they win nothing but this label.
pub fn names(vm: &Process) -> Option<Names> {
    vm.command_line().ok()?.values("parent-cpu-time-us").next().map(|_| Names::default())
}
