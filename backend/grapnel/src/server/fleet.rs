//! The host's VMs, by the names that users know them by.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use grapnel_attachment::is_window;
use grapnel_hypervisor::{Hypervisor, Inventory, Vm};
use grapnel_platforms::{ConsoleLog, Identity, identify};
use grapnel_wire::printable;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use tonic::Status;

use super::access::Caller;
use super::service::failed;
use crate::api::{self, VmState};

/// The most names that a message lists.
const MAX_LISTED: usize = 10;

#[derive(Clone, Default)]
pub struct Fleet {
    /// Loaded when first it can be, since the kvm module may come after us.
    inventory: Arc<OnceCell<Arc<Inventory>>>,
    known: Arc<Mutex<HashMap<String, Known>>>,
}

struct Known {
    identity: Identity,
    /// Opened by the first listing.
    log: Option<ConsoleLog>,
}

/// One VM, for as long as it lives.
#[derive(Clone, Debug, PartialEq)]
pub struct Named {
    pub id: String,
    pub name: String,
    pub pid: u32,
}

impl Fleet {
    pub fn inventory(&self) -> impl Future<Output = Result<Arc<Inventory>>> + use<> {
        let cell = self.inventory.clone();
        async move {
            cell.get_or_try_init(async || spawn_blocking(Inventory::load).await?.map(Arc::new)).await.cloned()
        }
    }

    /// Failing ones first. The caller knows which are attached.
    pub async fn list(&self) -> Result<Vec<api::Vm>> {
        let (fleet, inventory) = (self.clone(), self.inventory().await?);
        spawn_blocking(move || fleet.describe_all(&inventory)).await?
    }

    pub async fn resolve(&self, wanted: &str, caller: &Caller) -> Result<Named, Status> {
        self.find(wanted, caller).await.map(|(named, _)| named)
    }

    /// Also says whether it is paused.
    pub async fn resolve_state(&self, wanted: &str, caller: &Caller) -> Result<(Named, bool), Status> {
        let ((named, vm), inventory) =
            (self.find(wanted, caller).await?, self.inventory().await.map_err(failed)?);
        if vm.looks_running() {
            return Ok((named, false));
        }
        let paused = async { spawn_blocking(move || inventory.paused(&[vm])).await? };
        Ok((named, !paused.await.map_err(failed)?.is_empty()))
    }

    async fn find(&self, wanted: &str, caller: &Caller) -> Result<(Named, Vm), Status> {
        let (fleet, inventory) = (self.clone(), self.inventory().await.map_err(failed)?);
        let look =
            async { spawn_blocking(move || inventory.vms().map(|vms| (fleet.name_all(&vms), vms))).await? };
        let (names, vms) = look.await.map_err(failed)?;
        let theirs = names.into_iter().flatten().filter(|vm| caller.may_use(&vm.name));
        let named = choose(wanted.trim(), theirs.collect())?;
        let vm = vms.into_iter().find(|vm| vm.pid == named.pid).unwrap_or_default();
        Ok((named, vm))
    }

    /// `None` for what is no VM yet, or no more.
    fn name_all(&self, vms: &[Vm]) -> Vec<Option<Named>> {
        let mut known = self.known();
        let mut earlier = std::mem::take(&mut *known);
        let name = |vm: &Vm| {
            let id = Hypervisor::open(vm.pid)
                .and_then(|process| process.id())
                .ok()
                .filter(|_| !vm.vcpus.is_empty())?;
            let entry = earlier
                .remove(&id)
                .or_else(|| Some(Known { identity: identify(vm.pid).ok()?, log: None }))?;
            let name = entry.identity.name.clone();
            known.insert(id.clone(), entry);
            Some(Named { id, name, pid: vm.pid })
        };
        vms.iter().map(name).collect()
    }

    fn describe_all(&self, inventory: &Inventory) -> Result<Vec<api::Vm>> {
        let vms = inventory.vms()?;
        let paused = inventory.paused(&vms)?;
        let describe = |(vm, named): (&Vm, Option<Named>)| {
            let (Named { id, name, pid }, mut known) = (named?, self.known());
            let Known { identity, log } = known.get_mut(&id)?;
            let log = log.get_or_insert_with(|| ConsoleLog::find(pid));
            log.poll();
            let state = match log.last_error() {
                _ if paused.contains(&pid) => VmState::Paused,
                Some(_) => VmState::Failing,
                None => VmState::Running,
            };
            let ram: u64 = vm
                .slots
                .iter()
                .filter(|slot| !slot.read_only && !is_window(slot))
                .map(|slot| slot.size)
                .sum();
            Some(api::Vm {
                id,
                name,
                pid,
                hypervisor: identity.hypervisor.clone(),
                vcpus: vm.vcpus.len() as u32,
                memory_mib: ((ram + (1 << 19)) >> 20) as u32,
                state: state.into(),
                attached: false,
                last_error: log.last_error().unwrap_or_default().to_owned(),
            })
        };
        let mut list: Vec<api::Vm> = vms.iter().zip(self.name_all(&vms)).filter_map(describe).collect();
        list.sort_by_cached_key(|vm| (vm.state() != VmState::Failing, vm.name.clone(), vm.pid));
        Ok(list)
    }

    fn known(&self) -> MutexGuard<'_, HashMap<String, Known>> {
        self.known.lock().expect("nothing panics while holding the fleet")
    }
}

fn choose(wanted: &str, vms: Vec<Named>) -> Result<Named, Status> {
    let matching = |test: &dyn Fn(&Named) -> bool| {
        Some(vms.iter().filter(|vm| test(vm)).collect::<Vec<_>>()).filter(|found| !found.is_empty())
    };
    let found = matching(&|vm| vm.id == wanted)
        .or_else(|| matching(&|vm| vm.name == wanted || vm.pid.to_string() == wanted))
        .or_else(|| matching(&|vm| vm.name.to_lowercase() == wanted.to_lowercase()));
    let listed = |texts: Vec<&str>| {
        printable(&texts[..texts.len().min(MAX_LISTED)].join(", "))
            + if texts.len() > MAX_LISTED { ", …" } else { "" }
    };
    match found.as_deref() {
        Some([only]) => Ok((*only).clone()),
        Some(several) => {
            let ids = listed(several.iter().map(|vm| vm.id.as_str()).collect());
            Err(Status::invalid_argument(format!(
                "{wanted:?} fits {} VMs; give one of their ids: {ids}",
                several.len()
            )))
        }
        None if wanted.parse::<u32>().is_ok_and(|pid| Hypervisor::open(pid).is_ok()) => {
            Err(Status::not_found(format!(
                "process {wanted} is not a KVM VM that you can use; see `grapnel list`"
            )))
        }
        None if vms.is_empty() => {
            Err(Status::not_found(format!("there is no VM {wanted:?}; this host runs none that you can use")))
        }
        None => {
            let names = listed(vms.iter().map(|vm| vm.name.as_str()).collect());
            Err(Status::not_found(format!("there is no VM {wanted:?}; this host has {names}")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pid_of(wanted: &str) -> Result<u32, String> {
        let vms = [(10, "cart"), (11, "Cart"), (12, "twin"), (13, "twin"), (14, "10"), (15, "Orders")];
        let vms = vms.map(|(pid, name)| Named { id: format!("{pid}-a"), name: name.into(), pid });
        choose(wanted, vms.into()).map(|vm| vm.pid).map_err(|status| status.message().into())
    }

    #[test]
    fn takes_a_name_an_id_or_a_pid() {
        assert_eq!(["cart", "Cart", "orders", "13-a", "12"].map(pid_of), [10, 11, 15, 13, 12].map(Ok));
    }

    #[test]
    fn never_guesses() {
        assert!(pid_of("twin").unwrap_err().ends_with("12-a, 13-a"));
        assert!(pid_of("10").unwrap_err().ends_with("10-a, 14-a"));
        assert!(pid_of("CART").unwrap_err().contains("fits 2 VMs"));
        assert!(pid_of("car").unwrap_err().contains("this host has cart, Cart"));
    }
}
