//! The host's VMs, each with its names and its log.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use grapnel_hypervisor::{Hypervisor, Inventory, Vm};
use grapnel_logs::{Follower, Log};
use grapnel_platforms::{FunctionPattern, Identity, identify, log_sources};
use tokio::sync::{Notify, OnceCell, watch};
use tokio::task::spawn_blocking;

/// KVM announces nothing, so while somebody watches, we look this often.
const WATCHED_INTERVAL: Duration = Duration::from_millis(500);
/// But on a crowded host, for no more than this share of the time,
const WATCHED_SHARE: u32 = 50;
/// and at least this often.
const CROWDED_INTERVAL: Duration = Duration::from_secs(3);
/// With nobody watching, a look only lets go of the logs of VMs that have exited.
const IDLE_INTERVAL: Duration = Duration::from_secs(60);

/// One VM, as far as we know it.
pub struct Instance {
    pub id: String,
    pub pid: u32,
    pub identity: Identity,
    pub log: Log,
    /// A platform may give a young VM more names.
    recheck: Option<Instant>,
}

/// The VMs at one moment.
#[derive(Default)]
pub struct Census {
    pub vms: Vec<(Arc<Instance>, Vm)>,
    /// By pid. Only `Fleet::full_census` fills it.
    pub paused: HashSet<u32>,
}

type Shared = Result<Arc<Census>, String>;

pub struct Fleet {
    pub follower: Follower,
    functions: FunctionPattern,
    /// Loaded when first it can be, since the kvm module may come after us.
    inventory: OnceCell<Arc<Inventory>>,
    known: Mutex<HashMap<String, Arc<Instance>>>,
    latest: watch::Sender<Shared>,
    new_watcher: Notify,
}

impl Fleet {
    pub fn start(follower: Follower, functions: FunctionPattern) -> Arc<Self> {
        let (inventory, known, new_watcher) = Default::default();
        let latest = watch::Sender::new(Ok(Arc::default()));
        let fleet = Arc::new(Self { follower, functions, inventory, known, latest, new_watcher });
        tokio::spawn(fleet.clone().keep_looking());
        fleet
    }

    pub async fn inventory(&self) -> Result<Arc<Inventory>> {
        let load = async || spawn_blocking(Inventory::load).await?.map(Arc::new);
        self.inventory.get_or_try_init(load).await.cloned()
    }

    pub async fn census(self: &Arc<Self>) -> Result<Census> {
        let (fleet, inventory) = (self.clone(), self.inventory().await?);
        spawn_blocking(move || fleet.count(&inventory)).await?
    }

    /// Also tells which are paused, which takes longer.
    pub async fn full_census(self: &Arc<Self>) -> Result<Census> {
        let census = self.census().await?;
        let paused = self.paused(census.vms.iter().map(|(_, vm)| vm.clone()).collect()).await?;
        Ok(Census { paused, ..census })
    }

    pub async fn paused(&self, vms: Vec<Vm>) -> Result<HashSet<u32>> {
        let inventory = self.inventory().await?;
        Ok(spawn_blocking(move || inventory.paused(&vms)).await??.into_iter().collect())
    }

    /// Each census from now on. All watchers share them.
    pub fn watch(&self) -> Censuses {
        self.new_watcher.notify_one();
        Censuses(self.latest.subscribe())
    }

    async fn keep_looking(self: Arc<Self>) {
        loop {
            let started = Instant::now();
            let census = self.full_census().await.map(Arc::new).map_err(|error| format!("{error:#}"));
            let (shown, interval) = match self.latest.receiver_count() {
                // A census keeps the logs of its VMs open.
                0 => (census.map(|_| Arc::default()), IDLE_INTERVAL),
                _ => (census, (WATCHED_SHARE * started.elapsed()).clamp(WATCHED_INTERVAL, CROWDED_INTERVAL)),
            };
            drop(self.latest.send_replace(shown));
            let _ = tokio::time::timeout(interval, self.new_watcher.notified()).await;
        }
    }

    fn count(&self, inventory: &Inventory) -> Result<Census> {
        // Held throughout, or else a slow count could forget a VM that a later one has met.
        let mut known = self.known.lock().map_err(|_| anyhow!("an earlier listing has crashed"))?;
        let meet = |vm: Vm| {
            let id = id_of(vm.pid).filter(|_| !vm.vcpus.is_empty())?;
            let instance = match known.get(&id) {
                Some(old) if old.recheck.is_none_or(|time| time > Instant::now()) => old.clone(),
                old => Arc::new(self.identify(id, vm.pid, old)?),
            };
            Some((instance, vm))
        };
        let vms: Vec<_> = inventory.vms()?.into_iter().filter_map(meet).collect();
        *known = vms.iter().map(|(instance, _)| (instance.id.clone(), instance.clone())).collect();
        Ok(Census { vms, ..Census::default() })
    }

    fn identify(&self, id: String, pid: u32, old: Option<&Arc<Instance>>) -> Option<Instance> {
        let identity = identify(pid, &self.functions).ok()?;
        let place = |identity: &Identity| {
            (identity.pod_uid.clone(), identity.name.clone(), identity.platform.clone())
        };
        let log = match old.filter(|old| place(&old.identity) == place(&identity)) {
            Some(old) => old.log.clone(),
            None => self.follower.follow(log_sources(pid, &identity)),
        };
        let recheck = identity.recheck_after.map(|wait| Instant::now() + wait);
        Some(Instance { id, pid, identity, log, recheck })
    }
}

pub struct Censuses(watch::Receiver<Shared>);

impl Censuses {
    pub async fn next(&mut self) -> Result<Arc<Census>> {
        self.0.changed().await?;
        self.0.borrow().clone().map_err(|error| anyhow!(error))
    }
}

pub fn id_of(pid: u32) -> Option<String> {
    Hypervisor::open(pid).and_then(|process| process.id()).ok()
}
