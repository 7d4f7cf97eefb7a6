//! What a pod says of the VM in it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{self as core, Container};
use kube::ResourceExt;

use crate::hold::{Record, Terms, refusal};

pub const KNATIVE_REVISION: &str = "serving.knative.dev/revision";

/// The labels that name a function, best first.
const FUNCTION_LABELS: [&str; 5] = [
    "serving.knative.dev/service",
    "serving.knative.dev/configuration",
    "faas_function",
    "app.kubernetes.io/name",
    "app",
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

#[derive(Debug)]
pub struct Pod {
    pub name: PodName,
    pub uid: String,
    pub function: String,
    pub revision: Option<String>,
    /// Its containers' ids, and their names as `POD/CONTAINER`.
    pub containers: Vec<String>,
    /// What can end it although it is held.
    pub dangers: Vec<String>,
    /// Why it cannot be held.
    pub unholdable: Option<String>,
    /// The hold that is written on it.
    pub hold: Option<Terms>,
}

impl Pod {
    pub(crate) fn of(pod: &core::Pod) -> Self {
        let (name, record) = (pod.name_any(), Record::of(pod));
        let labels = record.as_ref().map_or_else(|| pod.labels().clone(), |record| record.usual_labels(pod));
        let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
        let statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        let ids =
            statuses.filter_map(|status| Some(status.container_id.as_ref()?.split_once("://")?.1.to_owned()));
        Self {
            uid: pod.uid().unwrap_or_default(),
            function: function(pod, &labels),
            revision: labels.get(KNATIVE_REVISION).cloned(),
            containers: containers.map(|container| format!("{name}/{}", container.name)).chain(ids).collect(),
            dangers: dangers(pod),
            unholdable: refusal(pod),
            hold: record.map(|record| record.terms),
            name: PodName { namespace: pod.namespace().unwrap_or_default(), name },
        }
    }
}

fn function(pod: &core::Pod, labels: &BTreeMap<String, String>) -> String {
    let labelled = FUNCTION_LABELS.iter().find_map(|key| labels.get(*key).filter(|name| !name.is_empty()));
    let workload = pod.metadata.generate_name.as_ref().map(|prefix| {
        let hash = labels.get("pod-template-hash").map_or(String::new(), |hash| format!("-{hash}"));
        prefix.trim_end_matches('-').trim_end_matches(&hash).to_owned()
    });
    labelled.cloned().or(workload).unwrap_or_else(|| pod.name_any())
}

fn dangers(pod: &core::Pod) -> Vec<String> {
    let Some(spec) = &pod.spec else { return Vec::new() };
    let deadline =
        spec.active_deadline_seconds.map(|seconds| format!("the pod ends {seconds} s after its start"));
    let each = |container| [liveness(container), request_timeout(container)];
    spec.containers.iter().flat_map(each).chain([deadline]).flatten().collect()
}

fn liveness(container: &Container) -> Option<String> {
    let probe = container.liveness_probe.as_ref()?;
    // The first of the failing probes may come at once.
    let further = probe.failure_threshold.unwrap_or(3).saturating_sub(1);
    let seconds = further
        .saturating_mul(probe.period_seconds.unwrap_or(10))
        .saturating_add(probe.timeout_seconds.unwrap_or(1));
    Some(format!(
        "a liveness probe restarts the container {} if it does not answer for {seconds} s, as at a breakpoint",
        container.name
    ))
}

fn request_timeout(container: &Container) -> Option<String> {
    let seconds: u32 = variable(container, "REVISION_TIMEOUT_SECONDS")?.parse().ok()?;
    Some(format!("Knative gives up on a request after {seconds} s, also at a breakpoint"))
}

fn variable<'a>(container: &'a Container, name: &str) -> Option<&'a str> {
    container.env.iter().flatten().rfind(|variable| variable.name == name)?.value.as_deref()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::object;

    fn function_of(metadata: Value) -> String {
        Pod::of(&object(json!({ "metadata": metadata }))).function
    }

    #[test]
    fn names_the_function_by_label_then_workload_then_pod() {
        let labels = json!({ "app": "cart-00002", "serving.knative.dev/service": "cart" });
        assert_eq!(function_of(json!({ "name": "p", "labels": labels })), "cart");
        let labels = json!({ "pod-template-hash": "6d4c" });
        assert_eq!(function_of(json!({ "generateName": "my-cart-6d4c-", "labels": labels })), "my-cart");
        assert_eq!(function_of(json!({ "name": "db-0", "generateName": "db-" })), "db");
        assert_eq!(function_of(json!({ "name": "alone" })), "alone");
    }

    #[test]
    fn says_what_can_end_it() {
        let containers = json!([
            { "name": "user", "livenessProbe": { "periodSeconds": 5 } },
            { "name": "queue-proxy", "env": [{ "name": "REVISION_TIMEOUT_SECONDS", "value": "300" }] },
        ]);
        let pod = Pod::of(&object(json!({ "metadata": {}, "spec": { "containers": containers } })));
        assert!(pod.dangers[0].contains("container user if it does not answer for 11 s"));
        assert!(pod.dangers[1].contains("after 300 s"));
        assert_eq!(pod.dangers.len(), 2);
    }
}
