//! A host in a temporary directory.

use std::fs;
use std::io::read_to_string;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use grapnel_logs::Source;
use grapnel_platforms::{FunctionPattern, Host, Identity};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const UID: &str = "0b5c1f0e-63f1-4f0a-9d55-2f1c7f0a11aa";
pub const OTHER_UID: &str = "9e107d9d-372b-4b68-81d8-3542a419d6bb";
pub const BUNDLES: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";
pub const UPTIME_SECONDS: u64 = 1000;

pub struct Tree {
    root: TempDir,
    host: Host,
    functions: FunctionPattern,
}

pub struct Process<'a> {
    tree: &'a Tree,
    pid: u32,
}

impl Tree {
    pub fn new() -> Self {
        let root = TempDir::new().unwrap();
        let tree = Self { host: Host::at(root.path()), root, functions: FunctionPattern::default() };
        tree.write("/proc/uptime", format!("{UPTIME_SECONDS}.00 3500.20\n"));
        tree
    }

    /// Where a path of the host is. Its directory is made.
    pub fn path(&self, path: &str) -> PathBuf {
        let path = self.root.path().join(path.trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(path), contents).unwrap();
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) {
        symlink(target, self.path(path)).unwrap();
    }

    /// A process that root started on the host long ago.
    pub fn process(&self, pid: u32, parent: u32, command: &str) -> Process<'_> {
        let process = Process { tree: self, pid };
        process.write("cmdline", &format!("{}\0", command.replace(' ', "\0")));
        let status = format!("Name:\tx\nPPid:\t{parent}\nUid:\t0\t0\t0\t0\nNSpid:\t{pid}\n");
        process.write("status", &status).link("exe", command.split(' ').next().unwrap());
        process.cgroup("/system.slice/some.service").started_at(100);
        process
    }

    /// The kubelet's logs for a pod in the namespace `shop`, with its containers' names and ids.
    pub fn pod(&self, name: &str, uid: &str, containers: &[(&str, &str)]) {
        let directory = format!("/var/log/pods/shop_{name}_{uid}");
        fs::create_dir(self.path(&directory)).unwrap();
        for (container, id) in containers {
            let link = format!("/var/log/containers/{name}_shop_{container}-{id}.log");
            self.link(&link, format!("{directory}/{container}/0.log"));
        }
    }

    pub fn bundle(&self, directory: &str, cgroup: &str, annotations: Value, env: &[&str]) {
        let config = json!({
            "ociVersion": "1.1.0",
            "process": { "cwd": "/", "env": env },
            "annotations": annotations,
            "linux": { "cgroupsPath": cgroup },
        });
        self.write(&format!("{directory}/config.json"), config.to_string());
    }

    pub fn identify(&self, pid: u32) -> Identity {
        self.host.identify(pid, &self.functions).unwrap()
    }

    /// Each source as a line, with an open file's text in place of its name.
    pub fn logs(&self, pid: u32) -> Vec<String> {
        let inside = |path: PathBuf| path.strip_prefix(&self.root).unwrap().display().to_string();
        let describe = |source| match source {
            Source::Console(file) => format!("console {}", read_to_string(file).unwrap()),
            Source::Path(path) => format!("path /{}", inside(path)),
            Source::Pod(path) => format!("pod /{}", inside(path)),
            Source::Vhive { log, vm_id } => format!("vhive {vm_id} {}", read_to_string(log).unwrap()),
            other => format!("{other:?}"),
        };
        self.host.log_sources(pid, &self.identify(pid)).into_iter().map(describe).collect()
    }
}

impl Process<'_> {
    pub fn write(&self, file: &str, text: &str) -> &Self {
        self.tree.write(&format!("/proc/{}/{file}", self.pid), text);
        self
    }

    pub fn link(&self, file: &str, target: impl AsRef<Path>) -> &Self {
        self.tree.link(&format!("/proc/{}/{file}", self.pid), target);
        self
    }

    pub fn cgroup(&self, path: &str) -> &Self {
        self.write("cgroup", &format!("0::{path}\n"))
    }

    pub fn works_in(&self, directory: &str) -> &Self {
        self.link("cwd", self.tree.path(directory))
    }

    pub fn writes_to(&self, fd: u32, file: &str) -> &Self {
        self.link(&format!("fd/{fd}"), self.tree.path(file));
        self.write(&format!("fdinfo/{fd}"), "pos:\t0\nflags:\t0102001\n")
    }

    pub fn started_at(&self, seconds: u64) -> &Self {
        let ticks = seconds * rustix::param::clock_ticks_per_second();
        self.write("stat", &format!("{} (a) b) S {}{ticks} 0 0\n", self.pid, "0 ".repeat(18)))
    }

    pub fn unprivileged(&self) -> &Self {
        self.edit_status("Uid:\t0\t0\t0\t0", "Uid:\t1000\t1000\t1000\t1000")
    }

    pub fn in_container(&self) -> &Self {
        self.edit_status(&format!("NSpid:\t{}", self.pid), &format!("NSpid:\t{}\t1", self.pid))
    }

    fn edit_status(&self, old: &str, new: &str) -> &Self {
        let status = fs::read_to_string(self.tree.path(&format!("/proc/{}/status", self.pid))).unwrap();
        self.write("status", &status.replace(old, new))
    }
}

/// A pod's cgroup under the systemd driver, as the kernel and as a bundle give it.
pub fn systemd_cgroup(uid: &str, id: &str) -> (String, String) {
    let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
    let path = format!("/kubepods.slice/kubepods-burstable.slice/{slice}/cri-containerd-{id}.scope");
    (path, format!("{slice}:cri-containerd:{id}"))
}

/// Its platform, name and function.
pub fn summary(identity: &Identity) -> [&str; 3] {
    [&identity.platform, &identity.name, &identity.function]
}

#[track_caller]
pub fn assert_aliases(identity: &Identity, expected: &[&str]) {
    let (mut aliases, mut expected) = (identity.aliases.clone(), expected.to_vec());
    aliases.sort();
    expected.sort();
    assert_eq!(aliases, expected);
}
