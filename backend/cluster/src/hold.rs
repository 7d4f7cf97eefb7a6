//! Keeps a pod from being scaled down.
//!
//! A Deployment's ReplicaSet selects on `pod-template-hash` and Services do not, so without that
//! label the pod is nobody's replica, but still gets requests. Its new owner is a Job that has
//! nothing to run. Kubernetes deletes a finished Job after its time to live, and the pod with it.
//! That time is the lease, so it runs out also if no backend ever comes back.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::{call, explain, in_time, object, patch_metadata};
use crate::pod::{KNATIVE_REVISION, PodName};

const ANNOTATION: &str = "grapnel.internal/hold";
const REPLICA_LABEL: &str = "pod-template-hash";
/// The kubelet writes to the pod too.
const MAX_CONFLICTS: usize = 5;

type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub by: String,
    /// It lasts until then also with nobody attached.
    pub until: Option<SystemTime>,
    pub in_traffic: bool,
}

/// What is written on a held pod, so that any later backend can go on from it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub terms: Terms,
    job: OwnerReference,
    /// From when the Job's time to live counts, by our own clock.
    since: SystemTime,
    /// What we took from the pod.
    labels: Labels,
    owner: OwnerReference,
}

pub struct PodHold {
    client: Client,
    pod: PodName,
    uid: String,
}

enum Write {
    Done,
    /// The pod has changed since it was read.
    Conflict,
    Refused(String),
}

/// Why this pod cannot be held.
pub fn refusal(pod: &Pod) -> Option<String> {
    let is_replica =
        |owner: &OwnerReference| owner.kind == "ReplicaSet" && pod.labels().contains_key(REPLICA_LABEL);
    match controller(pod) {
        _ if pod.metadata.deletion_timestamp.is_some() => Some("its pod is being deleted already".into()),
        _ if Record::of(pod).is_some() => None,
        Some(owner) if is_replica(owner) => None,
        Some(owner) => {
            Some(format!("its pod belongs to a {}, and only a Deployment's can be held", owner.kind))
        }
        None => Some("its pod belongs to no Deployment, so Kubernetes does not scale it down".into()),
    }
}

fn controller(pod: &Pod) -> Option<&OwnerReference> {
    pod.owner_references().iter().find(|owner| owner.controller == Some(true))
}

impl PodHold {
    pub(crate) fn new(client: Client, pod: &crate::Pod) -> Self {
        Self { client, pod: pod.name.clone(), uid: pod.uid.clone() }
    }

    /// Takes the hold, or changes it. Unless renewed, the pod is deleted at `expiry`.
    pub async fn renew(&self, terms: &Terms, expiry: SystemTime) -> Result<()> {
        let mut new_job = None;
        for _ in 0..MAX_CONFLICTS {
            let pod = self.read().await?.context("its pod is gone")?;
            if let Some(cause) = refusal(&pod) {
                bail!(cause);
            }
            let old = Record::of(&pod);
            if let Some(old) = &old {
                self.expire(old, expiry).await?;
                if old.terms == *terms {
                    return Ok(());
                }
            }
            let usual = old.as_ref().map_or_else(|| pod.labels().clone(), |old| old.usual_labels(&pod));
            let labels = labels_to_take(&usual, &self.selectors().await?, terms.in_traffic)?;
            let record = match old.clone() {
                Some(old) => Record { terms: terms.clone(), labels, ..old },
                None => {
                    let owner = controller(&pod).context("its pod has no owner")?.clone();
                    let (job, since) = match new_job.clone() {
                        Some(made) => made,
                        None => new_job.insert(self.create_job(expiry).await?).clone(),
                    };
                    Record { terms: terms.clone(), job, since, labels, owner }
                }
            };
            match self.write(&pod, record.held_metadata(&pod, &usual)).await? {
                Write::Done => return Ok(()),
                Write::Conflict => {}
                Write::Refused(cause) => {
                    // Only now is it certain that the new Job owns nothing.
                    if old.is_none() {
                        self.expire(&record, record.since).await?;
                    }
                    bail!(cause);
                }
            }
        }
        bail!("its pod keeps changing; try again")
    }

    /// A pod in traffic goes back to its ReplicaSet, which removes what is surplus. Any other is deleted.
    pub async fn release(&self) -> Result<()> {
        for _ in 0..MAX_CONFLICTS {
            let Some(pod) = self.read().await? else { return Ok(()) };
            let Some(record) = Record::of(&pod) else { return Ok(()) };
            if record.terms.in_traffic {
                match self.write(&pod, record.usual_metadata(&pod)).await? {
                    Write::Done => {}
                    Write::Conflict => continue,
                    Write::Refused(cause) => bail!(cause),
                }
            }
            return self.expire(&record, record.since).await;
        }
        bail!("its pod keeps changing; try again")
    }

    fn api<K>(&self) -> Api<K>
    where
        K: Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.client.clone(), &self.pod.namespace)
    }

    async fn read(&self) -> Result<Option<Pod>> {
        let pod = call(self.api::<Pod>().get_opt(&self.pod.name)).await?;
        Ok(pod.filter(|pod| pod.metadata.uid.as_ref() == Some(&self.uid)))
    }

    async fn write(&self, pod: &Pod, mut metadata: Value) -> Result<Write> {
        metadata["resourceVersion"] = json!(pod.resource_version());
        match in_time(patch_metadata(&self.api(), &self.pod.name, metadata)).await? {
            Err(kube::Error::Api(status)) if status.is_conflict() => Ok(Write::Conflict),
            Err(kube::Error::Api(status)) if (400..500).contains(&status.code) => {
                Ok(Write::Refused(status.message))
            }
            result => result.map(|_| Write::Done).map_err(explain),
        }
    }

    async fn selectors(&self) -> Result<Vec<Labels>> {
        let services = call(self.api::<Service>().list(&Default::default())).await?;
        Ok(services.into_iter().filter_map(|service| service.spec?.selector).collect())
    }

    async fn create_job(&self, expiry: SystemTime) -> Result<(OwnerReference, SystemTime)> {
        let since = SystemTime::now();
        let job: Job = object(json!({
            "metadata": { "generateName": "grapnel-hold-", "annotations": { ANNOTATION: self.pod.name } },
            "spec": {
                "completions": 0,
                "parallelism": 0,
                "ttlSecondsAfterFinished": seconds_between(since, expiry),
                "template": { "spec": { "restartPolicy": "Never", "containers": [{ "name": "none", "image": "none" }] } },
            },
        }));
        let job = call(self.api::<Job>().create(&Default::default(), &job)).await?;
        Ok((job.owner_ref(&()).context("the Job has no name")?, since))
    }

    async fn expire(&self, record: &Record, expiry: SystemTime) -> Result<()> {
        let seconds = seconds_between(record.since, expiry);
        let patch = Patch::Merge(json!({ "spec": { "ttlSecondsAfterFinished": seconds } }));
        let job = call(self.api::<Job>().patch(&record.job.name, &PatchParams::default(), &patch)).await?;
        ensure!(seconds == 0 || job.metadata.deletion_timestamp.is_none(), "its lease has run out");
        Ok(())
    }
}

fn seconds_between(start: SystemTime, end: SystemTime) -> u64 {
    end.duration_since(start).unwrap_or(Duration::ZERO).as_secs()
}

/// As few as will do, since network policies select on labels too.
fn labels_to_take(labels: &Labels, selectors: &[Labels], in_traffic: bool) -> Result<Labels> {
    let selects = |selector: &Labels, labels: &Labels| {
        selector.iter().all(|(key, value)| labels.get(key) == Some(value))
    };
    let mut kept = labels.clone();
    kept.remove(REPLICA_LABEL);
    if in_traffic {
        let is_lost = |selector| selects(selector, labels) && !selects(selector, &kept);
        ensure!(
            !selectors.iter().any(is_lost),
            "a Service selects it by {REPLICA_LABEL}, so it can be held only out of traffic"
        );
    } else {
        // Or else Knative's autoscaler would count it as capacity.
        kept.remove(KNATIVE_REVISION);
        for selector in selectors {
            if let Some(key) = selector.keys().next_back().filter(|_| selects(selector, &kept)) {
                kept.remove(key);
            }
        }
    }
    Ok(labels.clone().into_iter().filter(|(key, _)| !kept.contains_key(key)).collect())
}

impl Record {
    /// A record that the pod's owners do not bear out was copied from another pod, and is none.
    pub fn of(pod: &Pod) -> Option<Self> {
        let record: Self = serde_json::from_str(pod.annotations().get(ANNOTATION)?).ok()?;
        pod.owner_references().iter().any(|owner| owner.uid == record.job.uid).then_some(record)
    }

    pub fn usual_labels(&self, pod: &Pod) -> Labels {
        self.labels.clone().into_iter().chain(pod.labels().clone()).collect()
    }

    fn held_metadata(&self, pod: &Pod, usual: &Labels) -> Value {
        let label = |(key, value)| (key, Some(value).filter(|_| !self.labels.contains_key(key)));
        json!({
            "labels": usual.iter().map(label).collect::<BTreeMap<&String, _>>(),
            "annotations": { ANNOTATION: json!(self).to_string() },
            "ownerReferences": self.owners(pod, &self.job),
        })
    }

    fn usual_metadata(&self, pod: &Pod) -> Value {
        json!({
            "labels": self.usual_labels(pod),
            "annotations": { ANNOTATION: null },
            "ownerReferences": self.owners(pod, &self.owner),
        })
    }

    /// The pod's owners, with `chosen` as the only one of our two.
    fn owners<'a>(&self, pod: &'a Pod, chosen: &'a OwnerReference) -> Vec<&'a OwnerReference> {
        let is_other = |owner: &&OwnerReference| owner.uid != self.job.uid && owner.uid != self.owner.uid;
        pod.owner_references().iter().filter(is_other).chain([chosen]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_only_the_labels_that_it_must() {
        let labels: Labels =
            object(json!({ "app": "cart", "tier": "web", "zone": "a", REPLICA_LABEL: "6d" }));
        let selectors: Vec<Labels> = object(json!([
            { "app": "cart", "tier": "web" }, { "tier": "web" }, { "app": "other", "zone": "a" }, {},
        ]));
        let taken = |selectors, in_traffic| {
            Vec::from_iter(labels_to_take(&labels, selectors, in_traffic).unwrap().into_keys())
        };
        assert_eq!(taken(&selectors, true), [REPLICA_LABEL]);
        assert_eq!(taken(&selectors, false), [REPLICA_LABEL, "tier"]);
        assert!(labels_to_take(&labels, &[object(json!({ REPLICA_LABEL: "6d" }))], true).is_err());
    }

    #[test]
    fn holds_only_a_deployments_pod() {
        let pod = |kind: &str| {
            let owner =
                json!({ "apiVersion": "apps/v1", "kind": kind, "name": "n", "uid": "u", "controller": true });
            object(json!({ "metadata": { "ownerReferences": [owner], "labels": { REPLICA_LABEL: "6d" } } }))
        };
        assert_eq!(refusal(&pod("ReplicaSet")), None);
        assert!(refusal(&pod("StatefulSet")).unwrap().contains("belongs to a StatefulSet"));
        assert!(refusal(&Pod::default()).unwrap().contains("no Deployment"));
    }
}
