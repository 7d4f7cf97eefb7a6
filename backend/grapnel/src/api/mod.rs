//! The API's messages, and what a backend and a hub have in common in serving them.

mod names;
pub mod version;

use std::pin::Pin;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use grapnel_logs::Pattern;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio_stream::Stream;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Response, Status};

use self::grapnel_server::{Grapnel, GrapnelServer};
pub use self::names::{choose, namespace_of};

tonic::include_proto!("grapnel.v1");

pub const MAX_HOLD: Duration = Duration::from_secs(24 * 60 * 60);

/// How long a terminal waits for its client to come back.
pub const TERMINAL_PATIENCE: Duration = Duration::from_secs(10 * 60);

pub type Answer<T> = Result<Response<T>, Status>;
pub type Answers<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;
pub type Outbox<T> = mpsc::Sender<Result<T, Status>>;

/// Answers one client's calls, each of which `admit` may refuse, until the client leaves.
pub async fn serve(
    connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    service: impl Grapnel,
    admit: impl Fn() -> Result<(), Status> + Clone + Send + 'static,
) {
    let admit =
        move |request: Request<()>| admit().and(version::compare(request.metadata())).map(|_| request);
    let service = TowerToHyperService::new(InterceptedService::new(GrapnelServer::new(service), admit));
    let _ =
        http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(connection), service).await;
}

/// A stream that `work` fills. If the client cancels the call, the work is dropped.
pub fn streamed<T, F>(work: impl FnOnce(Outbox<T>) -> F) -> Answer<Answers<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (outbox, stream) = mpsc::channel(16);
    let work = work(outbox.clone());
    tokio::spawn(async move {
        tokio::select! {
            result = work => if let Err(status) = result {
                let _ = outbox.send(Err(status)).await;
            },
            () = outbox.closed() => {}
        }
    });
    Ok(Response::new(Box::pin(ReceiverStream::new(stream))))
}

pub fn failed(error: anyhow::Error) -> Status {
    Status::failed_precondition(format!("{error:#}"))
}

pub fn to_millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

pub fn from_millis(millis: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(millis)
}

impl VmList {
    /// Puts failing VMs first.
    pub fn sorted(mut self) -> Self {
        self.vms.sort_by_cached_key(|vm| (vm.state() != VmState::Failing, vm.name.clone(), vm.id.clone()));
        self
    }
}

impl NextFailureRequest {
    pub fn parsed_pattern(&self) -> Result<Option<Pattern>, Status> {
        let pattern = (!self.pattern.is_empty()).then(|| self.pattern.parse::<Pattern>());
        pattern
            .transpose()
            .map_err(|error| Status::invalid_argument(format!("the pattern is wrong: {error}")))
    }
}

impl VmRequest {
    pub fn of(vm: &str) -> Self {
        Self { vm: vm.into() }
    }
}
