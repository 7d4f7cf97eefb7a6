//! Makes many backends look like one. It runs on the user's machine, as the user.
//!
//! Each VM's id gets its host added, after an `@`, so that a call by id goes to that host alone.

mod hosts;
mod service;
mod streams;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use grapnel_wire::printable;
use tokio::net::UnixStream;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use self::hosts::{Hosts, Link};
use crate::api::{self, Unreachable, Vm, VmList, choose};
use crate::client::{Client, Host, describe_status};

/// Once one host has answered, the others get as long again, but at least this.
const GRACE: Duration = Duration::from_secs(2);
const ANSWER_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Hub(Arc<Hosts>);

/// A connection to a new hub. It has a thread of its own, so that it keeps its backends company
/// while a command is blocked on its output.
pub async fn connect(host: Host) -> Result<UnixStream> {
    let ((ours, theirs), (started, start)) = (std::os::unix::net::UnixStream::pair()?, oneshot::channel());
    [&ours, &theirs].iter().try_for_each(|end| end.set_nonblocking(true))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::Builder::new().spawn(move || {
        runtime.block_on(async {
            match async { anyhow::Ok((Hosts::open(host).await?, UnixStream::from_std(theirs)?)) }.await {
                Err(error) => _ = started.send(Err(error)),
                Ok((hosts, connection)) => {
                    let _ = started.send(Ok(()));
                    api::serve(connection, Hub(Arc::new(hosts)), || Ok(())).await;
                }
            }
        });
    })?;
    start.await??;
    Ok(UnixStream::from_std(ours)?)
}

impl Hub {
    /// Asks every host at once. One that is dead or slow holds up the answer only briefly.
    async fn ask_all<T, F>(
        &self,
        ask: impl Fn(Client) -> F,
    ) -> Result<Vec<(String, Result<T, Status>)>, Status>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        let (links, started, ask) = (self.0.links()?, Instant::now(), &ask);
        let mut answers: Vec<_> = links
            .iter()
            .map(|link| (link.name.clone(), Err(Status::unavailable("it does not answer"))))
            .collect();
        let mut asking = FuturesUnordered::new();
        for (index, link) in links.iter().enumerate() {
            asking
                .push(async move { (index, async { link.checked(ask(link.client().await?).await) }.await) });
        }
        let mut deadline = started + ANSWER_LIMIT;
        while let Ok(Some((index, answer))) = timeout_at(deadline, asking.next()).await {
            if answer.is_ok() {
                deadline = deadline.min(Instant::now() + started.elapsed().max(GRACE));
            }
            answers[index].1 = answer.map(tonic::Response::into_inner);
        }
        Ok(answers)
    }

    async fn list(&self) -> Result<VmList, Status> {
        let lists =
            self.ask_all(|mut client| async move { client.list_vms(api::ListVmsRequest {}).await }).await?;
        let list = merge(lists.iter().map(|(host, list)| (host, list)));
        if list.unreachable.len() == lists.len() {
            return Err(Status::unavailable(format!("no host can be reached{}", causes(&list.unreachable))));
        }
        Ok(list)
    }

    /// Finds the host of the VM that `vm` names, and changes `vm` to what that host calls it.
    async fn route(&self, vm: &mut String) -> Result<(Client, Arc<Link>), Status> {
        let links = self.0.links()?;
        let on_known_host = |vm: &str| {
            let (name, host) = vm.trim().split_once('@')?;
            Some((name.to_owned(), links.iter().find(|link| link.name == host)?.clone()))
        };
        let found = match on_known_host(vm) {
            None => on_known_host(&self.find(vm).await?.id),
            direct => direct,
        };
        let (name, link) = found.ok_or_else(|| Status::unavailable("the hosts have changed; try again"))?;
        *vm = name;
        let unreachable =
            |status| Status::unavailable(format!("{}: {}", link.name, describe_status(&status)));
        Ok((link.client().await.map_err(unreachable)?, link))
    }

    async fn find(&self, wanted: &str) -> Result<Vm, Status> {
        let list = self.list().await?;
        let chosen = choose(wanted, &list.vms).cloned();
        if list.unreachable.is_empty() {
            return chosen;
        }
        let cause = match chosen {
            // The replica that is meant may be on a host that is missing.
            Ok(vm) if vm.shares_name(wanted) => {
                format!("give a replica's name, such as {}", printable(&vm.name))
            }
            Ok(vm) => return Ok(vm),
            Err(status) => status.message().into(),
        };
        Err(Status::unavailable(format!("{cause}. Not every host was reached{}", causes(&list.unreachable))))
    }
}

fn merge<'a>(lists: impl Iterator<Item = (&'a String, &'a Result<VmList, Status>)>) -> VmList {
    let mut all = VmList::default();
    for (host, list) in lists {
        match list {
            Ok(list) => {
                all.vms.extend(list.vms.iter().map(|vm| on_host(vm.clone(), host)));
                all.warnings.extend(list.warnings.iter().map(|warning| format!("{host}: {warning}")));
            }
            Err(status) => {
                all.unreachable.push(Unreachable { host: host.clone(), reason: describe_status(status) })
            }
        }
    }
    all.sorted()
}

fn on_host(vm: Vm, host: &str) -> Vm {
    // With an `@` of its own, a backend could send us to another's VM.
    Vm { id: format!("{}@{host}", vm.id.replace('@', "")), host: host.into(), ..vm }
}

fn causes(hosts: &[Unreachable]) -> String {
    printable(&String::from_iter(
        hosts.iter().take(3).map(|Unreachable { host, reason }| format!("; {host}: {reason}")),
    ))
}
