//! The VMs that this backend keeps from being scaled down: those that are attached, and those
//! that somebody has asked for.

mod commands;
mod hold;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use anyhow::anyhow;
use futures_util::future::join_all;
use grapnel_cluster::{Node, Pod, Terms};
use tonic::Status;

use self::commands::{CommandHold, Commands};
use self::hold::{Grip, Hold};
use super::attachments::Attachments;
use super::fleet::Instance;
use super::view::Found;
use crate::api::{self, MAX_HOLD, to_millis};

const DEFAULT_TIME: Duration = Duration::from_secs(30 * 60);
const MIN_LEASE: Duration = Duration::from_secs(10);
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(8);

#[derive(clap::Args)]
#[group(id = "holds")]
#[command(next_help_heading = "Holds")]
pub struct Options {
    /// Hold no more replicas of one function than this, beside those that are attached
    #[arg(long, value_name = "COUNT", default_value_t = 3)]
    max_holds: usize,
    /// How long a hold outlasts a backend that has died
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_lease)]
    hold_lease: Duration,
    #[command(flatten)]
    commands: Commands,
}

fn parse_lease(text: &str) -> anyhow::Result<Duration> {
    let lease = humantime::parse_duration(text)?;
    anyhow::ensure!((MIN_LEASE..=MAX_HOLD).contains(&lease), "give a time from 10s to 24h");
    Ok(lease)
}

pub struct Holds {
    options: Options,
    node: Option<Arc<Node>>,
    attachments: Arc<Attachments>,
    /// By the pod's uid, or else the VM's id.
    table: Arc<Mutex<HashMap<String, Arc<Hold>>>>,
}

impl Holds {
    pub fn new(options: Options, node: Option<Arc<Node>>, attachments: Arc<Attachments>) -> Self {
        Self { options, node, attachments, table: Arc::default() }
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.table).is_empty()
    }

    /// Why a VM in this pod, or in none, cannot be held so.
    pub fn refusal(&self, pod: Option<&Pod>, in_traffic: bool) -> Option<String> {
        let Commands { hold, traffic, .. } = &self.options.commands;
        match pod.map(|pod| &pod.unholdable) {
            Some(None) => None,
            _ if hold.is_some() && (in_traffic || traffic.is_some()) => None,
            _ if hold.is_some() => Some("the backend has no --traffic-command".into()),
            Some(cause) => cause.clone(),
            None => {
                Some("it is in no pod that the backend knows; the operator can give `grapnel serve` a --hold-command".into())
            }
        }
    }

    pub fn state(&self, instance: &Instance, pod: Option<&Pod>) -> Option<api::HoldState> {
        let hold = self.find(instance, pod).filter(|hold| hold.is_taken())?;
        let Terms { by, until, in_traffic } = hold.terms();
        let until_ms = until.filter(|_| hold.is_timed()).map(to_millis);
        let trouble = hold.trouble().map(|cause| format!("its hold cannot be renewed: {cause}"));
        Some(api::HoldState {
            by,
            until_ms,
            in_traffic,
            warnings: trouble.into_iter().chain(dangers(pod)).collect(),
        })
    }

    /// Holds the VM for as long as it is attached, where its platform allows. Gives what can still end it.
    pub async fn keep_while_attached(&self, found: &Found, user: &str) -> Vec<String> {
        let pod = found.pod.as_deref();
        let cause = match self.refusal(pod, true) {
            // Without a platform, nothing that we know of scales it down.
            Some(cause) => pod.map(|_| cause),
            None => {
                let hold = self.find_or_start(found, untimed(user));
                if !hold.is_taken() && hold.trouble().is_none() {
                    hold.maintain().await;
                }
                hold.trouble()
            }
        };
        cause.map(|cause| format!("it is not held: {cause}")).into_iter().chain(dangers(pod)).collect()
    }

    pub async fn hold(
        &self,
        found: &Found,
        request: &api::HoldRequest,
        user: &str,
    ) -> Result<api::HoldState, Status> {
        let (pod, name) = (found.pod.as_deref(), &found.vm.name);
        let time = request.seconds.map(|seconds| Duration::from_secs(seconds.into()));
        if time.is_some_and(|time| time.is_zero() || time > MAX_HOLD) {
            return Err(Status::invalid_argument(
                "a hold lasts from a second to 24 hours, and can be made longer later",
            ));
        }
        if let Some(cause) = self.refusal(pod, request.in_traffic.unwrap_or(true)) {
            let act = if request.in_traffic == Some(false) { "taken out of traffic" } else { "held" };
            return Err(Status::unimplemented(format!("{name} cannot be {act}: {cause}")));
        }
        loop {
            let hold = self.find_or_start(found, untimed(user));
            let _one_at_a_time = self.admit(&hold).await?;
            let time = time.or((!hold.is_timed()).then_some(DEFAULT_TIME));
            let changed = hold.change(|terms| {
                terms.by = user.into();
                terms.until = time.map(|time| SystemTime::now() + time).or(terms.until);
                terms.in_traffic = request.in_traffic.unwrap_or(terms.in_traffic);
            });
            if changed.await.map_err(|error| found.vm.failed(error.context("cannot hold it")))? {
                return self
                    .state(&found.instance, pod)
                    .ok_or_else(|| found.vm.failed(anyhow!("it was released")));
            }
        }
    }

    pub async fn release(&self, found: &Found) -> Result<(), Status> {
        let Some(hold) = self.find(&found.instance, found.pod.as_deref()) else { return Ok(()) };
        let released = hold.release_unless(|| false).await;
        released.map(drop).map_err(|error| found.vm.failed(error.context("cannot release it")))
    }

    /// Ends the hold now if nothing keeps it any more.
    pub async fn review(&self, found: &Found) {
        if let Some(hold) = self.find(&found.instance, found.pod.as_deref()) {
            review(&hold, &self.attachments).await;
        }
    }

    /// Goes on with a hold that an earlier backend took.
    pub async fn adopt(&self, found: &Found) {
        if let Some(terms) = found.pod.as_ref().and_then(|pod| pod.hold.clone()) {
            self.find_or_start(found, terms);
            self.review(found).await;
        }
    }

    /// For a backend that stops. A hold that has time left waits for the next one.
    pub async fn leave_all(&self) {
        let all: Vec<_> = lock(&self.table).values().cloned().collect();
        join_all(all.iter().map(|hold| hold.release_unless(|| hold.is_timed()))).await;
    }

    /// Bounds a storm. The guard keeps two requests from both taking the last place.
    async fn admit(&self, hold: &Hold) -> Result<tokio::sync::MutexGuard<'static, ()>, Status> {
        static ADMISSION: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let guard = ADMISSION.lock().await;
        let table = lock(&self.table);
        let others = table.values().filter(|other| other.function == hold.function && other.is_timed());
        let others: Vec<_> =
            others.filter(|other| !other.is_released()).map(|other| other.name.as_str()).collect();
        if hold.is_timed() || others.len() < self.options.max_holds {
            return Ok(guard);
        }
        Err(Status::resource_exhausted(format!(
            "{} is not held, since this host holds at most {} replicas of a function; release one of [{}]",
            hold.name,
            self.options.max_holds,
            others.join(", ")
        )))
    }

    fn find(&self, instance: &Instance, pod: Option<&Pod>) -> Option<Arc<Hold>> {
        let table = lock(&self.table);
        let mut holds =
            pod.map(|pod| &pod.uid).into_iter().chain([&instance.id]).filter_map(|key| table.get(key));
        holds.find(|hold| !hold.is_released()).cloned()
    }

    fn find_or_start(&self, found: &Found, terms: Terms) -> Arc<Hold> {
        let hold =
            self.find(&found.instance, found.pod.as_deref()).unwrap_or_else(|| self.start(found, terms));
        hold.cover(&found.instance);
        hold
    }

    fn start(&self, Found { vm, pod, .. }: &Found, terms: Terms) -> Arc<Hold> {
        let pod = pod.as_ref().filter(|pod| pod.unholdable.is_none());
        let (key, grip) = match pod.zip(self.node.as_ref()) {
            Some((pod, node)) => (pod.uid.clone(), Grip::Pod(node.hold(pod))),
            None => {
                (vm.id.clone(), Grip::Commands(CommandHold::new(self.options.commands.clone(), vm).into()))
            }
        };
        let function = (vm.namespace.clone(), vm.function.clone());
        let hold = Arc::new(Hold::new(vm.name.clone(), function, grip, terms, self.options.hold_lease));
        lock(&self.table).insert(key, hold.clone());

        let (kept, table, attachments) = (hold.clone(), self.table.clone(), self.attachments.clone());
        tokio::spawn(async move {
            let mut pause = REVIEW_INTERVAL;
            while !kept.is_released() {
                tokio::time::sleep(pause).await;
                pause = if review(&kept, &attachments).await {
                    REVIEW_INTERVAL
                } else {
                    MAX_PAUSE.min(2 * pause)
                };
            }
            lock(&table).retain(|_, hold| !Arc::ptr_eq(hold, &kept));
        });
        hold
    }
}

/// False if a release has failed.
async fn review(hold: &Hold, attachments: &Attachments) -> bool {
    let is_over = hold.release_unless(|| hold.is_wanted(attachments)).await;
    match &is_over {
        Ok(true) => {}
        Ok(false) => hold.maintain().await,
        Err(error) => tracing::warn!(vm = ?hold.name, error = ?format!("{error:#}"), "release failed"),
    }
    is_over.is_ok()
}

fn untimed(user: &str) -> Terms {
    Terms { by: user.into(), until: None, in_traffic: true }
}

fn dangers(pod: Option<&Pod>) -> impl Iterator<Item = String> {
    pod.into_iter().flat_map(|pod| pod.dangers.clone())
}

fn lock<T>(table: &Mutex<T>) -> MutexGuard<'_, T> {
    table.lock().expect("nothing panics while holding the holds")
}
