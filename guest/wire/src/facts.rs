//! What the usher reports of a process, so that the bridge can choose its debugger.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The program in the tools image that shows debuggers into a process.
pub const USHER: &str = "grapnel-usher";

/// Paths are in the process's own root.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub executable: String,
    /// The names of the executable's ELF sections.
    pub sections: Vec<String>,
    /// The size of its debug information, unpacked.
    pub debug_mib: u64,
    /// Its GNU build id, in hex.
    pub build_id: Option<String>,
    /// The other files whose code is mapped.
    pub libraries: Vec<String>,
    pub directory: String,
    /// Only those variables that say where the function's code is, what it is called and how it is invoked.
    pub environment: BTreeMap<String, String>,
    /// The process that traces it, or 0.
    pub tracer: u32,
    /// Whether any of its threads has a seccomp filter.
    pub has_seccomp: bool,
    pub guest_free_mib: u64,
    /// What its cgroups' limits leave, if it has any.
    pub cgroup_free_mib: Option<u64>,
}

impl Facts {
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str)
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.sections.iter().any(|section| section == name)
    }

    /// The file names of the executable and the libraries.
    pub fn file_names(&self) -> impl Iterator<Item = &str> {
        [&self.executable].into_iter().chain(&self.libraries).filter_map(|path| path.rsplit('/').next())
    }

    /// Where the function's code was deployed.
    pub fn task_root(&self) -> &str {
        self.variable("LAMBDA_TASK_ROOT").unwrap_or(&self.directory)
    }
}
