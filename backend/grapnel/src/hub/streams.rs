//! Keeps one stream open on each host, as hosts come, go and break.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tonic::{Response, Status, Streaming};

use super::hosts::{Hosts, Link};
use crate::client::Client;

/// After this long without a word, a host is shown as missing, though we go on trying.
const PATIENCE: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(500);
/// Each refused login lands in somebody's log.
const LAST_RETRY: Duration = Duration::from_secs(30);

/// A host's name, and its message or what has broken its stream. None if it has left the cluster.
pub type Report<T> = (String, Option<Result<T, Status>>);

/// Runs until the receiver is dropped.
pub fn on_each_host<T, F>(
    hosts: Arc<Hosts>,
    open: impl Fn(Client) -> F + Clone + Send + Sync + 'static,
) -> mpsc::Receiver<Report<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<Response<Streaming<T>>, Status>> + Send + 'static,
{
    let (reports, receiver) = mpsc::channel(64);
    tokio::spawn(async move {
        let (mut tasks, mut followed) = (JoinSet::new(), BTreeMap::<String, (Arc<Link>, AbortHandle)>::new());
        loop {
            let (changed, mut earlier) = (hosts.changed(), std::mem::take(&mut followed));
            for link in hosts.links().unwrap_or_default() {
                let task = match earlier.remove(&link.name) {
                    Some((old, task)) if Arc::ptr_eq(&old, &link) => task,
                    outdated => {
                        outdated.inspect(|(_, task)| task.abort());
                        tasks.spawn(follow(link.clone(), open.clone(), reports.clone()))
                    }
                };
                followed.insert(link.name.clone(), (link, task));
            }
            for (name, (_, task)) in earlier {
                task.abort();
                let _ = reports.send((name, None)).await;
            }
            while tasks.try_join_next().is_some() {}
            tokio::select! {
                () = changed => {}
                () = reports.closed() => return,
            }
        }
    });
    receiver
}

async fn follow<T, F>(link: Arc<Link>, open: impl Fn(Client) -> F, reports: mpsc::Sender<Report<T>>)
where
    F: Future<Output = Result<Response<Streaming<T>>, Status>>,
{
    let report = async |news| _ = reports.send((link.name.clone(), Some(news))).await;
    let mut pause = FIRST_RETRY;
    loop {
        let attempt = async {
            let mut opening = std::pin::pin!(async { open(link.client().await?).await });
            let mut stream = match timeout(PATIENCE, &mut opening).await {
                Ok(opened) => opened?,
                Err(_) => {
                    report(Err(Status::unavailable("it does not answer"))).await;
                    opening.await?
                }
            };
            while let Some(message) = stream.get_mut().message().await? {
                pause = FIRST_RETRY;
                report(Ok(message)).await;
            }
            Ok(())
        };
        match link.checked(attempt.await) {
            // A login's end is routine, if the next one works.
            Err(status) if status.code() != tonic::Code::Unauthenticated || pause > FIRST_RETRY => {
                report(Err(status)).await
            }
            _ => {}
        }
        sleep(pause).await;
        pause = LAST_RETRY.min(2 * pause);
    }
}
