//! One hold, from its first lease to its release.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use grapnel_cluster::{PodHold, Terms};

use super::commands::CommandHold;
use crate::server::attachments::Attachments;
use crate::server::fleet::{Instance, id_of};

const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// How a platform is made to keep a VM.
pub enum Grip {
    Pod(PodHold),
    Commands(Box<CommandHold>),
}

pub struct Hold {
    pub name: String,
    /// Its namespace and name.
    pub function: (String, String),
    lease: Duration,
    /// Locked for each call to the platform. None once released.
    grip: tokio::sync::Mutex<Option<Grip>>,
    state: Mutex<State>,
}

struct State {
    /// Their ids and pids. A pod may have several.
    vms: HashMap<String, u32>,
    /// What the platform has last agreed to, or is yet to.
    terms: Terms,
    /// Whether it has ever agreed.
    is_taken: bool,
    /// Why the last call failed.
    trouble: Option<String>,
    due: Instant,
}

impl Hold {
    pub fn new(name: String, function: (String, String), grip: Grip, terms: Terms, lease: Duration) -> Self {
        let state = State { vms: HashMap::new(), terms, is_taken: false, trouble: None, due: Instant::now() };
        Self { name, function, lease, grip: Some(grip).into(), state: state.into() }
    }

    pub fn cover(&self, instance: &Instance) {
        self.state().vms.insert(instance.id.clone(), instance.pid);
    }

    pub fn terms(&self) -> Terms {
        self.state().terms.clone()
    }

    pub fn is_taken(&self) -> bool {
        self.state().is_taken
    }

    pub fn trouble(&self) -> Option<String> {
        self.state().trouble.clone()
    }

    /// Whether it has time left, whoever is attached.
    pub fn is_timed(&self) -> bool {
        self.state().terms.until.is_some_and(|until| until > SystemTime::now())
    }

    pub fn is_wanted(&self, attachments: &Attachments) -> bool {
        let is_timed = self.is_timed();
        let mut state = self.state();
        state.vms.retain(|id, pid| id_of(*pid).as_ref() == Some(id));
        state.vms.keys().any(|id| is_timed || attachments.has(id))
    }

    /// Renews the lease if that is due.
    pub async fn maintain(&self) {
        let mut grip = self.grip.lock().await;
        if let Some(grip) = grip.as_mut().filter(|_| self.state().due <= Instant::now()) {
            let _ = self.renew(grip, self.terms()).await;
        }
    }

    /// False if it was released meanwhile. After an error, the old terms stand.
    pub async fn change(&self, change: impl FnOnce(&mut Terms)) -> Result<bool> {
        let mut grip = self.grip.lock().await;
        let Some(grip) = grip.as_mut() else { return Ok(false) };
        let mut terms = self.terms();
        change(&mut terms);
        self.renew(grip, terms).await.map(|()| true)
    }

    /// Releases it, unless `is_wanted` says otherwise when its turn has come. Says whether it is over.
    pub async fn release_unless(&self, is_wanted: impl FnOnce() -> bool) -> Result<bool> {
        let mut grip = self.grip.lock().await;
        if grip.is_some() && is_wanted() {
            return Ok(false);
        }
        match grip.as_mut() {
            Some(Grip::Pod(pod)) => pod.release().await?,
            Some(Grip::Commands(commands)) => commands.release().await?,
            None => return Ok(true),
        }
        *grip = None;
        if self.is_taken() {
            tracing::info!(vm = ?self.name, "hold ended");
        }
        Ok(true)
    }

    pub fn is_released(&self) -> bool {
        self.grip.try_lock().is_ok_and(|grip| grip.is_none())
    }

    async fn renew(&self, grip: &mut Grip, terms: Terms) -> Result<()> {
        let now = SystemTime::now();
        let expiry = terms.until.unwrap_or(now).max(now) + self.lease;
        let result = match grip {
            Grip::Pod(pod) => pod.renew(&terms, expiry).await,
            Grip::Commands(commands) => commands.renew(&terms, expiry).await,
        };
        let mut state = self.state();
        let trouble = result.as_ref().err().map(|error| format!("{error:#}"));
        match &trouble {
            None => (state.terms, state.is_taken) = (terms, true),
            Some(error) if trouble != state.trouble => tracing::warn!(vm = ?self.name, ?error, "hold failed"),
            Some(_) => {}
        }
        let interval = if trouble.is_some() { RETRY_INTERVAL } else { Duration::MAX };
        (state.due, state.trouble) = (Instant::now() + interval.min(self.lease / 4), trouble);
        result
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics while holding a hold's state")
    }
}
