//! vHive, which runs a pod's function in a firecracker-containerd VM outside the pod.
//!
//! It keeps the pairing in its memory. The one trace outside is the VM's address, which it adds to
//! the environment of the pod's queue-proxy as the container is made. No Pod object shows that.

use std::collections::HashMap;
use std::fs::File;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use grapnel_logs::Source;

use super::{Names, firecracker_containerd};
use crate::bundle::{Bundle, CONTAINERD_BUNDLES};
use crate::cgroup;
use crate::host::{Host, entries, open_regular, read_text};
use crate::kubelet::QUEUE_PROXY;
use crate::process::Process;

/// The running queue-proxies, by the number of the network that each was pointed at.
pub type Claims = HashMap<u32, Vec<Claim>>;
/// The pids of the processes that may be writing vHive's log.
pub type Writers = Vec<u32>;

pub struct Claim {
    pod_uid: String,
    address: Ipv4Addr,
    start: Duration,
}

pub fn names(vm: &Process) -> Option<Names> {
    let mut names = firecracker_containerd::names(vm)?;
    let network = network(vm)?;
    let claims = vm.host.vhive_claims.for_vm(vm, claims);
    let start = vm.start()?;
    // Networks are reused, so a proxy that is older than the VM was meant for an earlier one.
    let mut claims = claims.get(&network).into_iter().flatten().filter(|claim| claim.start > start);
    if let (Some(claim), None) = (claims.next(), claims.next()) {
        names.pod_uid = Some(claim.pod_uid.clone());
        names.aliases.push(claim.address.to_string());
    }
    Some(names)
}

pub fn logs(vm: &Process) -> Vec<Source> {
    let source = || {
        let vm_id = firecracker_containerd::names(vm)?.name?;
        Some(Source::Vhive { log: daemon_log(vm)?, vm_id })
    };
    source().into_iter().collect()
}

/// Each VM has a network namespace, whose way out is `veth<number>-0`.
fn network(vm: &Process) -> Option<u32> {
    vm.read("net/dev").ok()?.lines().find_map(|line| {
        let (device, _) = line.trim_start().split_once(':')?;
        device.strip_prefix("veth")?.strip_suffix("-0")?.parse().ok()
    })
}

fn claims(host: &Host) -> Claims {
    let mut claims = Claims::new();
    for claim in entries(&host.path(CONTAINERD_BUNDLES)).filter_map(|(_, entry)| claim(host, &entry.path())) {
        // An address starts as the operator likes, and ends in 0.1 to 0.254, then 1.1 and so on.
        let [.., high, low] = claim.address.octets().map(u32::from);
        if let Some(network) = (high * 254 + low).checked_sub(1) {
            claims.entry(network).or_default().push(claim);
        }
    }
    claims
}

/// A tenant can set the variable too. But in a container of this name vHive sets it last, or
/// refuses to make the container.
fn claim(host: &Host, directory: &Path) -> Option<Claim> {
    let bundle = Bundle::read(directory).filter(|bundle| bundle.container_name() == Some(QUEUE_PROXY))?;
    let proxy = host.process(read_text(&directory.join("init.pid"))?.trim().parse().ok()?);
    let pod_uid = bundle.pod_uid().filter(|uid| cgroup::pod_of(&proxy).as_ref() == Some(uid))?;
    Some(Claim { pod_uid, address: bundle.variable("GUEST_ADDR")?.parse().ok()?, start: proxy.start()? })
}

/// The daemon's stdout if that is a file, or else the file of the `tee` that reads it.
fn daemon_log(vm: &Process) -> Option<File> {
    let writers = vm.host.vhive_writers.for_vm(vm, writers);
    let running = |program: &'static str| {
        let processes = writers.iter().map(|&pid| vm.host.process(pid));
        processes.filter(move |process| process.program().as_deref() == Some(program))
    };
    let daemon = running("vhive").find(Process::is_host_root)?;
    open_regular(&daemon.path("fd/1")).or_else(|| {
        let pipe = daemon.link("fd/1").filter(|target| target.to_string_lossy().starts_with("pipe:"))?;
        let tee = running("tee").find(|tee| tee.link("fd/0").as_ref() == Some(&pipe))?;
        let mut files = tee.descriptors().filter(|&fd| fd > 2 && tee.access_mode(fd) == Some(libc::O_WRONLY));
        files.find_map(|fd| open_regular(&tee.path(&format!("fd/{fd}"))))
    })
}

fn writers(host: &Host) -> Writers {
    let pids = entries(&host.path("/proc")).filter_map(|(name, _)| name.parse().ok());
    pids.filter(|&pid| matches!(host.process(pid).program().as_deref(), Some("vhive" | "tee"))).collect()
}
