//! `dap`: gives the debug bridge its way into the guest.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use grapnel_debug::{Guest, Process, bridge, last_words};
use grapnel_wire::{MAX_CHUNK, printable};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf};
use tokio::sync::{OnceCell, mpsc};
use tokio::time::timeout;

use super::Target;
use crate::api::{self, exec_input::Input, exec_output::Output};
use crate::client::{Client, Execution, Host, describe};

/// Tells the backend that we are still here.
const HEARTBEAT: Duration = Duration::from_secs(10);
const KILLED: u32 = 128 + 9;

pub async fn run(host: Host, target: Target) -> Result<()> {
    bridge(tokio::io::stdin(), tokio::io::stdout(), RemoteGuest { host, target, client: OnceCell::new() })
        .await
}

struct RemoteGuest {
    host: Host,
    target: Target,
    /// Connected on first use, so that a failure reaches the editor as an answer to its request.
    client: OnceCell<Client>,
}

impl RemoteGuest {
    async fn call<T>(&self, call: impl AsyncFnOnce(Client) -> Result<T>) -> Result<T> {
        let result = async {
            call(self.client.get_or_try_init(|| self.target.client(&self.host, None)).await?.clone()).await
        };
        result.await.map_err(|error| anyhow!(describe(&error)))
    }
}

impl Guest for RemoteGuest {
    async fn processes(&self) -> Result<Vec<Process>> {
        let request = api::ListProcessesRequest { vm: self.target.vm.clone() };
        let list =
            self.call(async |mut client| Ok(client.list_processes(request).await?.into_inner())).await?;
        let convert = |api::Process { pid, name, command, executable, function, .. }| Process {
            pid,
            name,
            command,
            executable,
            function,
        };
        Ok(list.processes.into_iter().map(convert).collect())
    }

    async fn start_debugger(&self, command: &[&str], debuggee: u32) -> Result<DuplexStream> {
        let command = command.iter().map(|argument| argument.as_bytes().to_vec()).collect();
        let start = api::ExecStart {
            vm: self.target.vm.clone(),
            command,
            debuggee: Some(debuggee),
            ..Default::default()
        };
        let execution = self.call(async |mut client| Execution::start(&mut client, start).await).await?;
        let (theirs, ours) = tokio::io::duplex(MAX_CHUNK);
        let (requests, mut answers) = tokio::io::split(ours);
        let forwarding = tokio::spawn(forward_requests(requests, execution.input.clone()));
        tokio::spawn(async move {
            if let Err(error) = forward_answers(execution, &mut answers).await {
                let _ = answers.write_all(&last_words(&describe(&error))).await;
            }
            forwarding.abort();
        });
        Ok(theirs)
    }
}

async fn forward_requests(mut requests: ReadHalf<DuplexStream>, input: mpsc::Sender<Input>) -> Result<()> {
    let mut buffer = vec![0; MAX_CHUNK];
    loop {
        let input_now = match timeout(HEARTBEAT, requests.read(&mut buffer)).await {
            Ok(Ok(0) | Err(_)) => return Ok(input.send(Input::EndOfInput(api::EndOfInput {})).await?),
            Ok(Ok(count)) => buffer[..count].to_vec(),
            Err(_) => Vec::new(),
        };
        input.send(Input::Stdin(input_now)).await?;
    }
}

async fn forward_answers(mut execution: Execution, answers: &mut WriteHalf<DuplexStream>) -> Result<()> {
    let mut complaint = None;
    loop {
        match execution.next().await? {
            Output::Stdout(bytes) => answers.write_all(&bytes).await?,
            Output::Stderr(bytes) => {
                for line in String::from_utf8_lossy(&bytes).lines().map(printable) {
                    eprintln!("{line}");
                    complaint = line.strip_prefix("grapnel: ").map(str::to_owned).or(complaint);
                }
            }
            Output::Notice(notice) => eprintln!("grapnel: {notice}"),
            Output::ExitStatus(KILLED) if complaint.is_none() => {
                bail!("it was killed, most likely because the guest ran out of memory")
            }
            Output::ExitStatus(_) => return complaint.map_or(Ok(()), |complaint| Err(anyhow!(complaint))),
        }
    }
}
