//! A live copy of some pods.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, ResourceExt};
use tokio::sync::watch;

use crate::api::{explain, in_time};

/// By the pods' uids.
pub type Mirror<T> = watch::Receiver<HashMap<String, Arc<T>>>;

/// Keeps what `extract` takes from each pod. Only the first listing can fail: through a later
/// outage, the copy stays as it was.
pub async fn mirror<T: Send + Sync + 'static>(
    pods: Api<Pod>,
    selection: watcher::Config,
    extract: fn(&Pod) -> T,
) -> Result<Mirror<T>> {
    let mut events = watcher(pods, selection.page_size(100)).default_backoff().boxed();
    let (copy, mirror) = watch::channel(HashMap::new());
    let (sender, mut listed) = (copy.clone(), HashMap::new());
    let mut apply = move |event: Event<Pod>| {
        let uid = |pod: &Pod| pod.uid().unwrap_or_default();
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(pod) => _ = listed.insert(uid(&pod), Arc::new(extract(&pod))),
            Event::InitDone => _ = copy.send_replace(std::mem::take(&mut listed)),
            Event::Apply(pod) => copy.send_modify(|all| _ = all.insert(uid(&pod), Arc::new(extract(&pod)))),
            Event::Delete(pod) => copy.send_modify(|all| _ = all.remove(&uid(&pod))),
        }
    };
    while !mirror.has_changed()? {
        match in_time(events.next()).await? {
            Some(Ok(event)) => apply(event),
            Some(Err(watcher::Error::InitialListFailed(error))) => return Err(explain(error)),
            other => return Err(anyhow!("cannot list pods: {:?}", other.map(Result::err))),
        }
    }
    tokio::spawn(async move {
        loop {
            tokio::select! {
                Some(event) = events.next() => match event {
                    Ok(event) => apply(event),
                    Err(error) => tracing::warn!(%error, "the watch on pods broke, and starts again"),
                },
                () = sender.closed() => return,
            }
        }
    });
    Ok(mirror)
}
