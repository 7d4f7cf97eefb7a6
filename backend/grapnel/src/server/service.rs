//! The calls of the API.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use grapnel_attachment::{Channel, PAUSED};
use grapnel_wire::{Action, Event};
use tonic::{Request, Response, Status, Streaming};

use super::view::Found;
use super::{Session, doctor, exec, logs};
use crate::api::attach_progress::News;
use crate::api::grapnel_server::Grapnel;
use crate::api::{self, Answer, Answers, Done, VmRequest, failed, streamed, version};

const WAIT_INTERVAL: Duration = Duration::from_millis(100);
const MAX_ARGUMENTS: usize = 64;

impl Session {
    /// Attaches if need be, and waits until the tools can be used.
    pub(super) async fn channel(
        &self,
        request: &api::AttachRequest,
        tell: impl Fn(News),
    ) -> Result<(api::Vm, Arc<Channel>), Status> {
        let (Self { backend, caller }, found) = (self, self.find(&request.vm).await?);
        let (vm, paused) = (&found.vm, self.is_paused(&found).await?);
        if paused && !request.wait_if_paused {
            return Err(vm.failed(anyhow!(PAUSED)));
        }
        let image = (!request.image.is_empty()).then_some(Path::new(&request.image));
        let progress = |stage: &str| tell(News::Stage(stage.into()));
        let attach = async || {
            let attachment =
                backend.attachments.get(backend.fleet.inventory().await?, vm, caller, image).await?;
            let user = caller.to_string();
            let (channel, warnings) =
                tokio::join!(attachment.ready(progress), backend.holds.keep_while_attached(&found, &user));
            channel.inspect(|_| warnings.into_iter().map(News::Warning).for_each(&tell))
        };
        let mut attempt = if paused { Err(anyhow!(PAUSED)) } else { attach().await };
        // A platform may pause the VM again before we are in.
        while request.wait_if_paused && attempt.as_ref().is_err_and(|error| error.to_string() == PAUSED) {
            progress("The VM is paused; attaching when it next runs");
            let exited = |_| vm.failed(anyhow!("the VM has exited"));
            while self.is_paused(&self.find(&vm.id).await.map_err(exited)?).await? {
                tokio::time::sleep(WAIT_INTERVAL).await;
            }
            attempt = attach().await;
        }
        attempt.map(|channel| (vm.clone(), channel)).map_err(|error| vm.failed(error))
    }

    pub(super) async fn channel_to(
        &self,
        vm: &str,
        only_if_attached: bool,
    ) -> Result<(api::Vm, Arc<Channel>), Status> {
        if !only_if_attached {
            return self.channel(&api::AttachRequest { vm: vm.into(), ..Default::default() }, |_| ()).await;
        }
        let vm = self.find(vm).await?.vm;
        let channel = self.backend.attachments.channel(&vm.id).await.map_err(|error| vm.failed(error))?;
        Ok((vm, channel))
    }

    pub(super) fn audit(&self, Found { vm, .. }: &Found, action: &str) {
        tracing::info!(user = %self.caller, vm = ?vm.name, id = %vm.id, "{action}");
    }

    async fn detach_from(&self, Found { vm, .. }: &Found) -> Result<bool, Status> {
        let inventory = self.backend.fleet.inventory().await.map_err(failed)?;
        self.backend
            .attachments
            .detach(inventory, vm.clone(), &self.caller)
            .await
            .map_err(|error| vm.failed(error))
    }
}

#[tonic::async_trait]
impl Grapnel for Session {
    type WatchVmsStream = Answers<api::VmList>;
    type AttachStream = Answers<api::AttachProgress>;
    type ExecStream = Answers<api::ExecOutput>;
    type LogsStream = Answers<api::LogLines>;
    type NextFailureStream = Answers<api::CaughtFailure>;

    async fn list_vms(&self, request: Request<api::ListVmsRequest>) -> Answer<api::VmList> {
        let warning = version::compare(request.metadata())?;
        self.list(&self.backend.fleet.full_census().await.map_err(failed)?, warning).await.map(Response::new)
    }

    async fn watch_vms(&self, request: Request<api::ListVmsRequest>) -> Answer<Self::WatchVmsStream> {
        let warning = version::compare(request.metadata())?;
        streamed(|outbox| self.clone().watch(outbox, warning))
    }

    async fn get_vm(&self, request: Request<VmRequest>) -> Answer<api::Vm> {
        let mut found = self.find(&request.get_ref().vm).await?;
        if self.is_paused(&found).await? {
            found.vm.set_state(api::VmState::Paused);
        }
        Ok(Response::new(found.vm))
    }

    async fn attach(&self, request: Request<api::AttachRequest>) -> Answer<Self::AttachStream> {
        let session = self.clone();
        streamed(|outbox| async move {
            // A client that reads nothing misses only news.
            let tell = |news| _ = outbox.try_send(Ok(api::AttachProgress { news: Some(news) }));
            session.channel(request.get_ref(), tell).await.map(drop)
        })
    }

    async fn detach(&self, request: Request<VmRequest>) -> Answer<api::DetachResponse> {
        let found = self.find(&request.get_ref().vm).await?;
        let was_attached = self.detach_from(&found).await?;
        self.backend.holds.review(&found).await;
        Ok(Response::new(api::DetachResponse { was_attached }))
    }

    async fn list_processes(&self, request: Request<api::ProcessesRequest>) -> Answer<api::ProcessList> {
        let api::ProcessesRequest { vm, only_if_attached } = request.get_ref();
        let (vm, channel) = self.channel_to(vm, *only_if_attached).await?;
        let answer = async { channel.open(Action::ListProcesses)?.1.next().await };
        let Event::Processes(processes) = answer.await.map_err(|error| vm.failed(error))? else {
            return Err(Status::internal("the guest answered out of turn"));
        };
        let convert = |process: grapnel_wire::Process| api::Process {
            pid: process.pid,
            parent_pid: process.parent_pid,
            uid: process.uid,
            name: process.name,
            command: process.command.split_terminator('\0').take(MAX_ARGUMENTS).map(Into::into).collect(),
            executable: process.executable,
            function: process.function,
            container: process.container,
            cpu_ms: process.cpu_ms,
            resident_kib: process.resident_kib,
        };
        Ok(Response::new(api::ProcessList {
            processes: processes.into_iter().map(convert).collect(),
            stop_limit_ms: self.backend.stop_limit.and_then(|limit| limit.as_millis().try_into().ok()),
        }))
    }

    async fn exec(&self, request: Request<Streaming<api::ExecInput>>) -> Answer<Self::ExecStream> {
        exec::exec(self, request.into_inner()).await.map(Response::new)
    }

    async fn doctor(&self, request: Request<VmRequest>) -> Answer<api::DoctorReport> {
        Ok(Response::new(api::DoctorReport { checks: doctor::examine(self, &request.get_ref().vm).await }))
    }

    async fn logs(&self, request: Request<api::LogsRequest>) -> Answer<Self::LogsStream> {
        self.stream_logs(request.into_inner()).await
    }

    async fn feed_log(&self, request: Request<Streaming<api::LogInput>>) -> Answer<Done> {
        self.feed(request.into_inner()).await.map(|()| Response::new(Done {}))
    }

    async fn report_failure(&self, request: Request<api::ReportRequest>) -> Answer<Done> {
        let api::ReportRequest { vm, text } = request.get_ref();
        if text.trim().is_empty() {
            return Err(Status::invalid_argument("the message is empty; say what has failed"));
        }
        let found = self.find(vm).await?;
        self.audit(&found, "report");
        found.instance.log.report(text);
        Ok(Response::new(Done {}))
    }

    async fn list_failures(&self, request: Request<VmRequest>) -> Answer<api::FailureList> {
        let failures = self.find(&request.get_ref().vm).await?.instance.log.failures();
        Ok(Response::new(api::FailureList {
            failures: failures.iter().map(|failure| logs::whole(failure)).collect(),
        }))
    }

    async fn dismiss_failure(&self, request: Request<api::DismissRequest>) -> Answer<Done> {
        let (found, id) = (self.find(&request.get_ref().vm).await?, request.get_ref().id.trim());
        self.audit(&found, "dismiss");
        if !found.instance.log.dismiss((!id.is_empty()).then_some(id)) && !id.is_empty() {
            return Err(Status::not_found(format!(
                "{} has no failure {id:?}; see `grapnel failures`",
                found.vm.name
            )));
        }
        Ok(Response::new(Done {}))
    }

    async fn next_failure(
        &self,
        request: Request<api::NextFailureRequest>,
    ) -> Answer<Self::NextFailureStream> {
        self.await_failure(request.into_inner()).await
    }

    async fn hold(&self, request: Request<api::HoldRequest>) -> Answer<api::HoldState> {
        let (session, request) = (self.clone(), request.into_inner());
        to_the_end(async move {
            let found = session.find(&request.vm).await?;
            let api::HoldRequest { seconds, in_traffic, .. } = request;
if in_traffic == Some(false) { session.caller.may_relabel(&found).await?; }
            tracing::info!(user = %session.caller, vm = ?found.vm.name, id = %found.vm.id, seconds, in_traffic, "hold");
            session.backend.holds.hold(&found, &request, &session.caller.to_string()).await
        })
        .await
    }

    async fn release(&self, request: Request<VmRequest>) -> Answer<api::ReleaseResponse> {
        let session = self.clone();
        to_the_end(async move {
            let found = session.find(&request.get_ref().vm).await?;
            // First, so that a function that goes back to work is not stopped at a breakpoint.
            let detached = session.detach_from(&found).await;
            session.audit(&found, "release");
            session.backend.holds.release(&found).await?;
            detached.map_err(|status| {
                Status::new(status.code(), format!("it is released, but {}", status.message()))
            })?;
            Ok(api::ReleaseResponse { was_held: found.vm.hold.is_some() })
        })
        .await
    }
}

/// For work that a client's leaving must not cut in half.
async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, Status>> + Send + 'static,
) -> Answer<T> {
    tokio::spawn(work).await.map_err(|error| failed(error.into()))?.map(Response::new)
}
