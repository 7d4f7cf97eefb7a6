//! `feed`: passes stdin to the backend, as a VM's log.
//!
//! The writer may be a hypervisor, which a full or broken pipe would harm. So whatever becomes of
//! the backend, the input is read to its end.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use grapnel_wire::MAX_CHUNK;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{sleep, timeout};
use tokio_util::io::ReaderStream;

use super::target::warn;
use crate::api::LogInput;
use crate::client::{Host, describe};

/// In chunks, so 16 MiB at most.
const BACKLOG: usize = 512;
/// How long a backend that has fallen that far behind is waited for, once.
const STALL_LIMIT: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How long a backend has for the rest, once the input has ended.
const FAREWELL_LIMIT: Duration = Duration::from_secs(30);

pub async fn run(host: &Host, vm: &str) -> Result<()> {
    let (sender, chunks) = mpsc::channel(BACKLOG);
    let (chunks, ended) = (Arc::new(Mutex::new(chunks)), sender.downgrade());
    let pass_on = async {
        let mut last_complaint = None;
        // The VM may start after us, and the backend may restart.
        while let Err(error) = send(host, vm, chunks.clone()).await {
            if ended.strong_count() == 0 {
                return Err(error);
            }
            let complaint = format!("{}; trying again", describe(&error));
            if last_complaint.as_ref() != Some(&complaint) {
                warn(&[last_complaint.insert(complaint).clone()]);
            }
            sleep(RETRY_INTERVAL).await;
        }
        Ok(())
    };
    let read_and_wait = async {
        read(sender).await?;
        sleep(FAREWELL_LIMIT).await;
        anyhow::bail!("the backend did not take the last lines")
    };
    tokio::select! {
        result = pass_on => result,
        result = read_and_wait => result,
    }
}

async fn read(sender: mpsc::Sender<Vec<u8>>) -> Result<()> {
    let (mut input, mut lost) = (ReaderStream::with_capacity(tokio::io::stdin(), MAX_CHUNK), 0);
    while let Some(bytes) = input.try_next().await? {
        let room = match lost {
            0 => timeout(STALL_LIMIT, sender.reserve()).await.ok().and_then(Result::ok),
            _ => sender.try_reserve().ok(),
        };
        let Some(room) = room else {
            lost += bytes.len();
            continue;
        };
        let gap = if lost > 0 {
            format!("\n[grapnel: {lost} bytes were not taken in time]\n")
        } else {
            String::new()
        };
        room.send([gap.as_bytes(), &bytes].concat());
        lost = 0;
    }
    Ok(())
}

async fn send(host: &Host, vm: &str, chunks: Arc<Mutex<mpsc::Receiver<Vec<u8>>>>) -> Result<()> {
    let mut client = host.client().await?;
    // So that no chunk is spent on a VM that is not there yet.
    let vm = client.get_vm(crate::api::VmRequest::of(vm)).await?.into_inner().id;
    let (_calling, over) = tokio::sync::oneshot::channel::<()>();
    let rest = stream::unfold(chunks, async |chunks| {
        let output = chunks.lock().await.recv().await?;
        Some((LogInput { vm: String::new(), output }, chunks))
    });
    client.feed_log(stream::iter([LogInput { vm, output: Vec::new() }]).chain(rest.take_until(over))).await?;
    Ok(())
}
