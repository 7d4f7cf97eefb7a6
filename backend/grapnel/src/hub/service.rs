//! The calls of the API, each passed on to one host or to all.

use std::collections::BTreeMap;
use std::time::Instant;

use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status, Streaming};

use super::streams::on_each_host;
use super::{Hub, merge, on_host};
use crate::api::exec_input::Input;
use crate::api::grapnel_server::Grapnel;
use crate::api::{self, Answer, Answers, Done, VmRequest, streamed};
use crate::client::describe_status;

/// Makes the same call on the host of the request's VM.
macro_rules! pass_on {
    ($hub:ident, $call:ident, $request:ident) => {{
        let mut request = $request.into_inner();
        let (mut client, link) = $hub.route(&mut request.vm).await?;
        link.checked(client.$call(request).await).map(Response::into_inner).map_err(plain)
    }};
}

#[tonic::async_trait]
impl Grapnel for Hub {
    type WatchVmsStream = Answers<api::VmList>;
    type AttachStream = Answers<api::AttachProgress>;
    type ExecStream = Answers<api::ExecOutput>;
    type LogsStream = Answers<api::LogLines>;
    type NextFailureStream = Answers<api::CaughtFailure>;

    async fn list_vms(&self, _: Request<api::ListVmsRequest>) -> Answer<api::VmList> {
        self.list().await.map(Response::new)
    }

    async fn watch_vms(&self, _: Request<api::ListVmsRequest>) -> Answer<Self::WatchVmsStream> {
        self.0.links()?;
        let open =
            |mut client: crate::client::Client| async move { client.watch_vms(api::ListVmsRequest {}).await };
        let (mut reports, mut batch, mut lists) =
            (on_each_host(self.0.clone(), open), Vec::new(), BTreeMap::new());
        streamed(|outbox| async move {
            while reports.recv_many(&mut batch, usize::MAX).await > 0 {
                for (host, list) in batch.drain(..) {
                    match list {
                        Some(list) => lists.insert(host, list),
                        None => lists.remove(&host),
                    };
                }
                let _ = outbox.send(Ok(merge(lists.iter()))).await;
            }
            Ok(())
        })
    }

    async fn get_vm(&self, mut request: Request<VmRequest>) -> Answer<api::Vm> {
        let (mut client, link) = self.route(&mut request.get_mut().vm).await?;
        let vm = link.checked(client.get_vm(request.into_inner()).await).map_err(plain)?;
        Ok(Response::new(on_host(vm.into_inner(), &link.name)))
    }

    async fn attach(&self, request: Request<api::AttachRequest>) -> Answer<Self::AttachStream> {
        pass_on!(self, attach, request).map(relayed)
    }

    async fn detach(&self, request: Request<VmRequest>) -> Answer<api::DetachResponse> {
        pass_on!(self, detach, request).map(Response::new)
    }

    async fn list_processes(&self, request: Request<api::ProcessesRequest>) -> Answer<api::ProcessList> {
        pass_on!(self, list_processes, request).map(Response::new)
    }

    async fn exec(&self, request: Request<Streaming<api::ExecInput>>) -> Answer<Self::ExecStream> {
        let mut inputs = request.into_inner();
        let Some(api::ExecInput { input: Some(Input::Start(mut start)) }) = inputs.message().await? else {
            return Err(Status::invalid_argument("an Exec call must begin with `start`"));
        };
        let (mut client, link) = self.route(&mut start.vm).await?;
        let inputs = after(api::ExecInput { input: Some(Input::Start(start)) }, inputs);
        link.checked(client.exec(inputs).await).map(|outputs| relayed(outputs.into_inner())).map_err(plain)
    }

    async fn doctor(&self, request: Request<VmRequest>) -> Answer<api::DoctorReport> {
        if !request.get_ref().vm.is_empty() {
            return pass_on!(self, doctor, request).map(Response::new);
        }
        let reports =
            self.ask_all(|mut client| async move { client.doctor(VmRequest::default()).await }).await?;
        let mut checks = Vec::new();
        for (host, report) in reports {
            let named = |check: api::Check| api::Check { name: format!("{host} {}", check.name), ..check };
            match report {
                Ok(report) => checks.extend(report.checks.into_iter().map(named)),
                Err(status) => {
                    checks.push(api::Check { name: host, passed: false, detail: describe_status(&status) })
                }
            }
        }
        Ok(Response::new(api::DoctorReport { checks }))
    }

    async fn logs(&self, request: Request<api::LogsRequest>) -> Answer<Self::LogsStream> {
        pass_on!(self, logs, request).map(relayed)
    }

    async fn feed_log(&self, request: Request<Streaming<api::LogInput>>) -> Answer<Done> {
        let mut inputs = request.into_inner();
        let mut first = inputs.message().await?.unwrap_or_default();
        let (mut client, link) = self.route(&mut first.vm).await?;
        link.checked(client.feed_log(after(first, inputs)).await)
            .map(|_| Response::new(Done {}))
            .map_err(plain)
    }

    async fn report_failure(&self, request: Request<api::ReportRequest>) -> Answer<Done> {
        pass_on!(self, report_failure, request).map(Response::new)
    }

    async fn list_failures(&self, request: Request<VmRequest>) -> Answer<api::FailureList> {
        pass_on!(self, list_failures, request).map(Response::new)
    }

    async fn dismiss_failure(&self, request: Request<api::DismissRequest>) -> Answer<Done> {
        pass_on!(self, dismiss_failure, request).map(Response::new)
    }

    async fn next_failure(
        &self,
        request: Request<api::NextFailureRequest>,
    ) -> Answer<Self::NextFailureStream> {
        let (request, began) = (request.into_inner(), Instant::now());
        request.parsed_pattern()?;
        let mut reports = on_each_host(self.0.clone(), move |mut client| {
            let waited_ms = request.waited_ms.saturating_add(began.elapsed().as_millis() as u64);
            let request = api::NextFailureRequest { waited_ms, ..request.clone() };
            async move { client.next_failure(request).await }
        });
        streamed(|outbox| async move {
            // A host that is missing may yet come back.
            while let Some((host, report)) = reports.recv().await {
                if let Some(Ok(api::CaughtFailure { vm, failure })) = report {
                    let _ = outbox
                        .send(Ok(api::CaughtFailure { vm: vm.map(|vm| on_host(vm, &host)), failure }))
                        .await;
                    break;
                }
            }
            Ok(())
        })
    }

    async fn hold(&self, request: Request<api::HoldRequest>) -> Answer<api::HoldState> {
        pass_on!(self, hold, request).map(Response::new)
    }

    async fn release(&self, request: Request<VmRequest>) -> Answer<api::ReleaseResponse> {
        pass_on!(self, release, request).map(Response::new)
    }
}

fn after<T: Send>(first: T, rest: Streaming<T>) -> impl Stream<Item = T> + Send {
    tokio_stream::once(first).chain(rest.map_while(Result::ok))
}

fn relayed<T: Send + 'static>(stream: Streaming<T>) -> Response<Answers<T>> {
    Response::new(Box::pin(stream.map(|item| item.map_err(plain))))
}

/// What is left of a status after another hop is its message, so that has to say it all.
fn plain(status: Status) -> Status {
    Status::new(status.code(), describe_status(&status))
}
