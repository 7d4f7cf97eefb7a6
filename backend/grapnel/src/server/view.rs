//! The host's VMs, as one caller sees them.

use std::sync::Arc;
use std::time::Duration;

use grapnel_attachment::is_window;
use grapnel_cluster::Pod;
use grapnel_hypervisor::{Hypervisor, Vm};
use grapnel_wire::printable;
use tonic::Status;

use super::fleet::{Census, Instance};
use super::{Backend, Session, logs};
use crate::api::{self, Outbox, VmState, choose, failed};

/// The whole list is sent on each change, so it holds few failures, and a storm is thinned out.
const LISTED_FAILURES: usize = 4;
const STORM_INTERVAL: Duration = Duration::from_millis(50);

/// A VM that the caller may use.
pub struct Found {
    pub vm: api::Vm,
    pub instance: Arc<Instance>,
    pub pod: Option<Arc<Pod>>,
    pub machine: Vm,
}

impl api::Vm {
    pub fn failed(&self, error: anyhow::Error) -> Status {
        failed(error.context(printable(&self.name)))
    }
}

impl Session {
    pub async fn list(&self, census: &Census, warning: Option<String>) -> Result<api::VmList, Status> {
        let vms = self.visible(census, |_| true).await?.into_iter().map(|found| found.vm).collect();
        Ok(api::VmList { vms, unreachable: Vec::new(), warnings: Vec::from_iter(warning) }.sorted())
    }

    pub async fn watch(self, outbox: Outbox<api::VmList>, warning: Option<String>) -> Result<(), Status> {
        let fleet = &self.backend.fleet;
        let (_active, mut censuses, mut failures) =
            (self.backend.activity.subscribe(), fleet.watch(), fleet.follower.changes());
        let (mut census, mut last) = (censuses.next().await.map_err(failed)?, None);
        loop {
            let list = self.list(&census, warning.clone()).await?;
            if last.as_ref() != Some(&list) {
                let _ = outbox.send(Ok(last.insert(list).clone())).await;
                tokio::time::sleep(STORM_INTERVAL * (1 + census.vms.len() as u32 / 100)).await;
            }
            tokio::select! {
                next = censuses.next() => census = next.map_err(failed)?,
                Ok(()) = failures.changed() => {}
            }
        }
    }

    pub async fn find(&self, wanted: &str) -> Result<Found, Status> {
        let census = self.backend.fleet.census().await.map_err(failed)?;
        let mut candidates = self.visible(&census, |vm| vm.is_called(wanted)).await?;
        if candidates.is_empty() {
            if wanted.trim().parse().is_ok_and(|pid| Hypervisor::open(pid).is_ok()) {
                let message =
                    format!("process {wanted} is not a KVM VM that you can use; see `grapnel list`");
                return Err(Status::not_found(message));
            }
            // For the message to list.
            candidates = self.visible(&census, |_| true).await?;
        }
        let vms: Vec<_> = candidates.iter().map(|found| found.vm.clone()).collect();
        let id = &choose(wanted, &vms)?.id;
        Ok(candidates.into_iter().find(|found| found.vm.id == *id).expect("it was chosen from these"))
    }

    pub async fn is_paused(&self, found: &Found) -> Result<bool, Status> {
        if found.machine.looks_running() {
            return Ok(false);
        }
        Ok(!self.backend.fleet.paused(vec![found.machine.clone()]).await.map_err(failed)?.is_empty())
    }

    /// Of the VMs that pass `test`, those that the caller may use. To them, no others exist.
    pub async fn visible(
        &self,
        census: &Census,
        test: impl Fn(&api::Vm) -> bool,
    ) -> Result<Vec<Found>, Status> {
        self.caller.keep_theirs(self.backend.describe_all(census, test)).await
    }
}

impl Backend {
    pub fn describe_all(&self, census: &Census, test: impl Fn(&api::Vm) -> bool) -> Vec<Found> {
        let describe = |(instance, machine): &(Arc<Instance>, Vm)| {
            let pod = self.pod_of(instance);
            let vm = self.describe(instance, machine, pod.as_deref(), census.paused.contains(&instance.pid));
            test(&vm).then(|| Found { vm, instance: instance.clone(), pod, machine: machine.clone() })
        };
        census.vms.iter().filter_map(describe).collect()
    }

    fn describe(&self, instance: &Instance, machine: &Vm, pod: Option<&Pod>, paused: bool) -> api::Vm {
        let (identity, failures, holds) = (&instance.identity, instance.log.failures(), &self.holds);
        let state = match failures.first() {
            _ if paused => VmState::Paused,
            Some(_) => VmState::Failing,
            None => VmState::Running,
        };
        let ram = machine.slots.iter().filter(|slot| !slot.read_only && !is_window(slot));
        let mut vm = api::Vm {
            id: instance.id.clone(),
            name: identity.name.clone(),
            pid: instance.pid,
            hypervisor: identity.hypervisor.clone(),
            vcpus: machine.vcpus.len() as u32,
            memory_mib: ((ram.map(|slot| slot.size).sum::<u64>() + (1 << 19)) >> 20) as u32,
            state: state.into(),
            attached: self.attachments.is_ready(&instance.id),
            failures: failures.iter().take(LISTED_FAILURES).map(|failure| logs::summary(failure)).collect(),
            function: identity.function.clone(),
            platform: identity.platform.clone(),
            aliases: identity.aliases.clone(),
            can_hold: holds.refusal(pod, true).is_none(),
            can_leave_traffic: holds.refusal(pod, false).is_none(),
            hold: holds.state(instance, pod),
            ..api::Vm::default()
        };
        if let Some(pod) = pod {
            vm.aliases.extend([&vm.name, &pod.uid].into_iter().chain(&pod.containers).cloned());
            (vm.name, vm.namespace) = (pod.name.name.clone(), pod.name.namespace.clone());
            (vm.function, vm.revision) = (pod.function.clone(), pod.revision.clone().unwrap_or_default());
            vm.aliases.retain(|alias| *alias != vm.name);
            vm.aliases.sort();
            vm.aliases.dedup();
        }
        vm
    }
}
