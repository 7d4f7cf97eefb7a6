//! The OCI bundle in which a container runtime describes a container.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;

use crate::cgroup;
use crate::host::{Host, read_json};

pub const CONTAINERD_BUNDLES: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";
const CRIO_CONTAINERS: &str = "/run/containers/storage/overlay-containers";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Bundle {
    annotations: HashMap<String, String>,
    process: Program,
    linux: Linux,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Program {
    env: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Linux {
    cgroups_path: String,
}

impl Bundle {
    pub fn read(directory: &Path) -> Option<Self> {
        read_json(&directory.join("config.json"))
    }

    /// The bundle of a pod's container.
    pub fn of(host: &Host, id: &str) -> Option<Self> {
        [format!("{CONTAINERD_BUNDLES}/{id}"), format!("{CRIO_CONTAINERS}/{id}/userdata")]
            .iter()
            .find_map(|directory| Self::read(&host.path(directory)))
    }

    /// From the cgroup that the kubelet chose. Annotations name the pod too, but a pod's own are
    /// copied in among them.
    pub fn pod_uid(&self) -> Option<String> {
        cgroup::pod_uid(&self.linux.cgroups_path)
    }

    /// Its name in its pod, which containerd writes over any annotation of the tenant's.
    pub fn container_name(&self) -> Option<&str> {
        self.annotations.get("io.kubernetes.cri.container-name").map(String::as_str)
    }

    /// The last value, which is the one that counts.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.process.env.iter().rev().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }
}
