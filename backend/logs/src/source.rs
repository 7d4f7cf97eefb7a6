//! Where a VM's output is.

use std::fs::File;
use std::path::PathBuf;

#[derive(Debug)]
pub enum Source {
    /// A regular file that the hypervisor writes plain text to, opened for reading.
    Console(File),
    /// A plain log that a daemon keeps for the VM. It need not exist yet.
    Path(PathBuf),
    /// The kubelet's directory for a pod, with a CRI log for each start of each container.
    Pod(PathBuf),
    /// vHive's own log, opened for reading, in which the lines of all its VMs are mixed.
    Vhive { log: File, vm_id: String },
    /// The journal's entries whose `field` has this value, such as `_PID` and `412`. Only those of
    /// this boot count and, for `_PID`, of the process that has the id now.
    Journal { field: &'static str, value: String },
}
