//! The calls of the API.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use grapnel_attachment::{Channel, PAUSED};
use grapnel_wire::{Action, Event, printable};
use tokio::sync::mpsc;
use tokio_stream::Stream;
use tokio_stream::wrappers::{ReceiverStream, UnboundedReceiverStream};
use tonic::{Request, Response, Status, Streaming};

use super::access::Caller;
use super::fleet::Named;
use super::{Backend, doctor, exec};
use crate::api::{self, grapnel_server::Grapnel};

/// KVM announces nothing, so while somebody watches, we look this often.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);

const WAIT_INTERVAL: Duration = Duration::from_millis(100);
const MAX_ARGUMENTS: usize = 64;

pub struct Service(pub(super) Arc<Backend>);

type Answer<T> = Result<Response<T>, Status>;
pub type Answers<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

pub fn failed(error: anyhow::Error) -> Status {
    Status::failed_precondition(format!("{error:#}"))
}

impl Named {
    pub fn failed(&self, error: anyhow::Error) -> Status {
        failed(error.context(printable(&self.name)))
    }
}

impl Backend {
    async fn list(&self, caller: &Caller) -> Result<api::VmList, Status> {
        let mut vms = self.fleet.list().await.map_err(failed)?;
        vms.retain(|vm| caller.may_use(&vm.name));
        vms.iter_mut().for_each(|vm| vm.attached = self.attachments.is_ready(&vm.id));
        Ok(api::VmList { vms })
    }

    /// Attaches if need be, and waits until the tools can be used.
    pub(super) async fn channel(
        &self,
        request: &api::AttachRequest,
        caller: &Caller,
        progress: impl Fn(&str),
    ) -> Result<(Named, Arc<Channel>), Status> {
        let (vm, paused) = self.fleet.resolve_state(&request.vm, caller).await?;
        if paused && !request.wait_if_paused {
            return Err(vm.failed(anyhow!(PAUSED)));
        }
        let image = (!request.image.is_empty()).then_some(Path::new(&request.image));
        let attach = async || {
            self.attachments
                .get(self.fleet.inventory().await?, &vm, caller, image)
                .await?
                .ready(&progress)
                .await
        };
        let mut attempt = if paused { Err(anyhow!(PAUSED)) } else { attach().await };
        // A platform may pause the VM again before we are in.
        while request.wait_if_paused && attempt.as_ref().is_err_and(|error| error.to_string() == PAUSED) {
            progress("The VM is paused; attaching when it next runs");
            let still_paused =
                async || self.fleet.resolve_state(&vm.id, caller).await.map(|(_, paused)| paused);
            while still_paused().await.map_err(|_| vm.failed(anyhow!("the VM has exited")))? {
                tokio::time::sleep(WAIT_INTERVAL).await;
            }
            attempt = attach().await;
        }
        attempt.map(|channel| (vm.clone(), channel)).map_err(|error| vm.failed(error))
    }
}

impl api::AttachRequest {
    pub fn to(vm: &str) -> Self {
        Self { vm: vm.into(), ..Self::default() }
    }
}

#[tonic::async_trait]
impl Grapnel for Service {
    type WatchVmsStream = Answers<api::VmList>;
    type AttachStream = Answers<api::AttachProgress>;
    type ExecStream = Answers<api::ExecOutput>;

    async fn list_vms(&self, request: Request<api::ListVmsRequest>) -> Answer<api::VmList> {
        self.0.list(&Caller::of(&request)?).await.map(Response::new)
    }

    async fn watch_vms(&self, request: Request<api::ListVmsRequest>) -> Answer<Self::WatchVmsStream> {
        let caller = Caller::of(&request)?;
        let (backend, (updates, stream)) = (self.0.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            let (_active, mut last) = (backend.activity.subscribe(), None);
            while !updates.is_closed() {
                let list = backend.list(&caller).await;
                if list.is_err() || list.as_ref().ok() != last.as_ref() {
                    last = list.as_ref().ok().cloned();
                    let _ = updates.send(list).await;
                }
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(stream))))
    }

    async fn attach(&self, request: Request<api::AttachRequest>) -> Answer<Self::AttachStream> {
        let (backend, caller, (stages, stream)) =
            (self.0.clone(), Caller::of(&request)?, mpsc::unbounded_channel());
        tokio::spawn(async move {
            let progress = |stage: &str| _ = stages.send(Ok(api::AttachProgress { stage: stage.into() }));
            tokio::select! {
                result = backend.channel(request.get_ref(), &caller, progress) => if let Err(status) = result {
                    let _ = stages.send(Err(status));
                },
                () = stages.closed() => {}
            }
        });
        Ok(Response::new(Box::pin(UnboundedReceiverStream::new(stream))))
    }

    async fn detach(&self, request: Request<api::DetachRequest>) -> Answer<api::DetachResponse> {
        let caller = Caller::of(&request)?;
        let vm = self.0.fleet.resolve(&request.get_ref().vm, &caller).await?;
        let inventory = self.0.fleet.inventory().await.map_err(failed)?;
        let was_attached = self.0.attachments.detach(inventory, vm.clone(), &caller).await;
        Ok(Response::new(api::DetachResponse {
            was_attached: was_attached.map_err(|error| vm.failed(error))?,
        }))
    }

    async fn list_processes(&self, request: Request<api::ListProcessesRequest>) -> Answer<api::ProcessList> {
        let (vm, channel) = self
            .0
            .channel(&api::AttachRequest::to(&request.get_ref().vm), &Caller::of(&request)?, |_| ())
            .await?;
        let answer = async { channel.open(Action::ListProcesses)?.1.next().await };
        let Event::Processes(processes) = answer.await.map_err(|error| vm.failed(error))? else {
            return Err(Status::internal("the guest answered out of turn"));
        };
        let convert =
            |grapnel_wire::Process { pid, parent_pid, uid, name, command, executable, function }| {
                let command = command.split_terminator('\0').take(MAX_ARGUMENTS).map(Into::into).collect();
                api::Process { pid, parent_pid, uid, name, command, executable, function }
            };
        Ok(Response::new(api::ProcessList {
            processes: processes.into_iter().map(convert).collect(),
            stop_limit_ms: self.0.stop_limit.and_then(|limit| limit.as_millis().try_into().ok()),
        }))
    }

    async fn exec(&self, request: Request<Streaming<api::ExecInput>>) -> Answer<Self::ExecStream> {
        exec::exec(&self.0, Caller::of(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn doctor(&self, request: Request<api::DoctorRequest>) -> Answer<api::DoctorReport> {
        Ok(Response::new(api::DoctorReport {
            checks: doctor::examine(&self.0, &request.get_ref().vm, &Caller::of(&request)?).await,
        }))
    }
}
