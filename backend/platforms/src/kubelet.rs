//! What the kubelet's log directories say of a pod, under any container runtime.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use crate::bundle::Bundle;
use crate::host::{Host, entries};
use crate::platforms::Names;
use crate::process::Process;

const POD_LOGS: &str = "/var/log/pods";
const CONTAINER_LOGS: &str = "/var/log/containers";
/// The container that Knative adds to each pod.
pub const QUEUE_PROXY: &str = "queue-proxy";

/// By uid.
pub type Pods = HashMap<String, Pod>;

#[derive(Clone)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    containers: Vec<Container>,
}

#[derive(Clone)]
struct Container {
    name: String,
    id: String,
}

pub fn log_directory(host: &Host, namespace: &str, name: &str, uid: &str) -> PathBuf {
    host.path(format!("{POD_LOGS}/{namespace}_{name}_{uid}"))
}

pub fn pod(vm: &Process, uid: &str) -> Option<Pod> {
    vm.host.pods.for_vm(vm, scan).get(uid).cloned()
}

/// Names a VM after its pod, and keeps the name that it had as an alias.
pub fn add_names(vm: &Process, uid: &str, names: &mut Names) {
    names.aliases.push(uid.to_owned());
    let Some(Pod { namespace, name: pod, containers }) = pod(vm, uid) else { return };
    let former = names.name.replace(pod.clone());
    // KubeVirt calls its domain `<namespace>_<instance>`.
    if pod.starts_with("virt-launcher-")
        && let Some(instance) = former.as_ref().and_then(|name| name.strip_prefix(&format!("{namespace}_")))
    {
        names.replica = Some(instance.to_owned());
        names.aliases.extend([instance.to_owned(), format!("{namespace}/{instance}")]);
    }
    names.aliases.extend(former);
    names.aliases.push(format!("{namespace}/{pod}"));

    let mut proxies = containers.iter().filter(|container| container.name == QUEUE_PROXY);
    if let Some(proxy) = proxies.find_map(|proxy| Bundle::of(vm.host, &proxy.id)) {
        let value = |name| proxy.variable(name).filter(|value| !value.is_empty()).map(str::to_owned);
        // A configuration need not belong to a service.
        names.function = value("SERVING_SERVICE").or_else(|| value("SERVING_CONFIGURATION"));
        names.aliases.extend(value("SERVING_REVISION"));
    }
    for Container { name, id } in containers {
        names.aliases.extend([format!("{namespace}/{pod}/{name}"), id]);
    }
}

fn scan(host: &Host) -> Pods {
    let mut pods: Pods = entries(&host.path(POD_LOGS)).filter_map(|(name, _)| parse(&name)).collect();
    for (link, entry) in entries(&host.path(CONTAINER_LOGS)) {
        if let Some((uid, container)) = fs::read_link(entry.path()).ok().and_then(|log| container(&link, log))
            && let Some(pod) = pods.get_mut(&uid)
        {
            pod.containers.push(container);
        }
    }
    pods
}

/// `<namespace>_<name>_<uid>`, none of which can hold an underscore.
fn parse(directory: &str) -> Option<(String, Pod)> {
    let parts: Vec<_> = directory.split('_').map(str::to_owned).collect();
    let [namespace, name, uid] = parts.try_into().ok()?;
    Some((uid, Pod { namespace, name, containers: Vec::new() }))
}

/// The link `…-<id>.log` points to `<pod's directory>/<container>/<restarts>.log`.
fn container(link: &str, log: PathBuf) -> Option<(String, Container)> {
    let (_, id) = link.strip_suffix(".log")?.rsplit_once('-')?;
    let mut directories = log.iter().rev().skip(1);
    let name = directories.next()?.to_str()?.to_owned();
    let (uid, _) = parse(directories.next()?.to_str()?)?;
    Some((uid, Container { name, id: id.to_owned() }))
}
