//! firecracker-containerd. Its console, its log and its containers' output all go through pipes
//! that have their readers, so it has no log for us.

use super::Names;
use crate::host::entries;
use crate::process::Process;

/// The shim works in `<namespace>#<VM id>`, where each container has a link to its bundle.
pub fn names(vm: &Process) -> Option<Names> {
    let shim = vm.shim("containerd-shim-aws-firecracker")?;
    let directory = shim.link("cwd")?;
    let (namespace, id) = directory.file_name()?.to_str()?.split_once('#')?;
    let containers = entries(&shim.path("cwd"))
        .filter(|(_, entry)| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
        .map(|(container, _)| container);
    let aliases = [format!("{namespace}/{id}")].into_iter().chain(containers).collect();
    Some(Names { name: Some(id.to_owned()), aliases, ..Names::default() })
}
