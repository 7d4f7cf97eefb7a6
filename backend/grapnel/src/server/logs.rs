//! The calls about logs and failures.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use grapnel_logs::{Failure, Frame, Pattern};
use tonic::{Status, Streaming};

use super::Session;
use super::fleet::Census;
use super::quota::Quota;
use crate::api::{self, Answer, Answers, failed, streamed, to_millis};

const NO_LOG: &str = "it writes to no file or journal that we know of, and a pipe is never read; its platform can \
                      pass the output to `grapnel feed`";

/// By user. Each may hold a compiled pattern.
static VIGILS: Quota = Quota::new(64, 256);

impl Session {
    pub async fn stream_logs(&self, request: api::LogsRequest) -> Answer<Answers<api::LogLines>> {
        let found = self.find(&request.vm).await?;
        if !request.follow && !found.instance.log.has_source() {
            return Err(found.vm.failed(anyhow!(NO_LOG)));
        }
        self.audit(&found, "logs");
        let mut lines = found.instance.log.lines(request.follow).await;
        // While there is a watcher, the VM's exit is noticed soon, and ends the lines.
        let present = (self.backend.activity.subscribe(), self.backend.fleet.watch());
        streamed(|outbox| async move {
            let _present = present;
            while let Some(lines) = lines.next().await {
                let _ = outbox.send(Ok(api::LogLines { lines })).await;
            }
            Ok(())
        })
    }

    pub async fn feed(&self, mut inputs: Streaming<api::LogInput>) -> Result<(), Status> {
        let first = inputs.message().await?.unwrap_or_default();
        let found = self.find(&first.vm).await?;
        self.audit(&found, "feed");
        let (_active, mut feeder) = (self.backend.activity.subscribe(), found.instance.log.feeder());
        drop(found);
        feeder.write(&first.output);
        while let Some(input) = inputs.message().await? {
            feeder.write(&input.output);
        }
        Ok(())
    }

    pub async fn await_failure(
        &self,
        request: api::NextFailureRequest,
    ) -> Answer<Answers<api::CaughtFailure>> {
        let share = VIGILS
            .take(&self.caller)
            .ok_or_else(|| Status::resource_exhausted("too many watches are running; end some"))?;
        let mut vigil = Vigil {
            session: self.clone(),
            pattern: request.parsed_pattern()?,
            function: request.function,
            met: HashSet::new(),
            waits: FuturesUnordered::new(),
        };
        // Before we answer, so that the client can count on any failure from then on.
        let census = self.backend.fleet.census().await.map_err(failed)?;
        vigil.cover(&census, Past::Within(Duration::from_millis(request.waited_ms))).await?;

        let (active, mut censuses) = (self.backend.activity.subscribe(), self.backend.fleet.watch());
        streamed(|outbox| async move {
            let _held = (active, share);
            loop {
                tokio::select! {
                    census = censuses.next() => vigil.cover(&*census.map_err(failed)?, Past::All).await?,
                    Some((vm, failure)) = vigil.waits.next() => {
                        // It has exited, or has turned out to have another log.
                        let Some(failure) = failure else {
                            vigil.met.remove(&vm.id);
                            continue;
                        };
                        let caught = api::CaughtFailure { vm: Some(vm), failure: Some(whole(&failure)) };
                        let _ = outbox.send(Ok(caught)).await;
                        return Ok(());
                    },
                }
            }
        })
    }
}

/// Waits on each replica of a function.
struct Vigil {
    session: Session,
    function: String,
    pattern: Option<Pattern>,
    met: HashSet<String>,
    waits: FuturesUnordered<BoxFuture<'static, (api::Vm, Option<Arc<Failure>>)>>,
}

/// Which of a replica's failures from before we met it count.
#[derive(Clone, Copy)]
enum Past {
    Within(Duration),
    /// It has started since we began to wait.
    All,
}

impl Vigil {
    async fn cover(&mut self, census: &Census, past: Past) -> Result<(), Status> {
        let is_new = |vm: &api::Vm| vm.is_called(&self.function) && !self.met.contains(&vm.id);
        for found in self.session.visible(census, is_new).await? {
            let log = &found.instance.log;
            let next = log.next_failure(self.pattern.clone(), matches!(past, Past::All));
            let missed = log.failures().into_iter().next().filter(|failure| match past {
                Past::Within(time) => {
                    self.pattern.is_none() && failure.last_seen.elapsed().is_ok_and(|age| age < time)
                }
                Past::All => false,
            });
            self.met.insert(found.vm.id.clone());
            let vm = found.vm;
            self.waits.push(async move { (vm, if missed.is_some() { missed } else { next.await }) }.boxed());
        }
        Ok(())
    }
}

pub fn summary(failure: &Failure) -> api::Failure {
    api::Failure {
        id: failure.id.clone(),
        headline: failure.headline.clone(),
        count: failure.count,
        first_seen_ms: to_millis(failure.first_seen),
        last_seen_ms: to_millis(failure.last_seen),
        ..api::Failure::default()
    }
}

pub fn whole(failure: &Failure) -> api::Failure {
    let frame = |Frame { path, line, function, text_line }: &Frame| api::Frame {
        path: path.clone(),
        line: *line,
        function: function.clone(),
        text_line: *text_line,
    };
    api::Failure {
        text: failure.text.clone(),
        frames: failure.frames.iter().map(frame).collect(),
        ..summary(failure)
    }
}
