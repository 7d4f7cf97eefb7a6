//! The way into a guest, through the backend, for commands that talk to a program there.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use grapnel_debug::{Guest, Overview, Pipe, Process};
use grapnel_wire::{MAX_CHUNK, printable};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf};
use tokio::sync::{OnceCell, mpsc};
use tokio::time::timeout;

use super::Target;
use crate::api::{self, exec_input::Input, exec_output::Output};
use crate::client::{Client, Execution, Host, describe};

/// Tells the backend that we are still here.
pub const HEARTBEAT: Duration = Duration::from_secs(10);
const KILLED: u32 = 128 + 9;

pub struct RemoteGuest {
    host: Host,
    target: Target,
    /// Connected on first use, so that a failure reaches the editor as an answer to its request.
    connection: OnceCell<(Client, String)>,
}

impl RemoteGuest {
    pub fn new(host: Host, target: Target) -> Self {
        Self { host, target, connection: OnceCell::new() }
    }

    /// Every call gets the id of the same VM.
    async fn call<T>(&self, call: impl AsyncFnOnce(Client, String) -> Result<T>) -> Result<T> {
        let connect = async || {
            let (mut client, vm) = self.target.connect(&self.host, None).await?;
            let id = client.get_vm(api::VmRequest { vm }).await?.into_inner().id;
            anyhow::Ok((client, id))
        };
        let result = async {
            let (client, id) = self.connection.get_or_try_init(connect).await?.clone();
            call(client, id).await
        };
        result.await.map_err(|error| anyhow!(describe(&error)))
    }
}

impl Guest for RemoteGuest {
    fn overview(&self) -> LocalBoxFuture<'_, Result<Overview>> {
        let convert = |api::Process { pid, name, command, executable, function, .. }| Process {
            pid,
            name,
            command,
            executable,
            function,
        };
        self.call(async move |mut client, vm| {
            let list = client
                .list_processes(api::ProcessesRequest { vm, only_if_attached: false })
                .await?
                .into_inner();
            let processes = list.processes.into_iter().map(convert).collect();
            Ok(Overview { processes, stop_limit: list.stop_limit_ms.map(Duration::from_millis) })
        })
        .boxed_local()
    }

    fn spawn(&self, command: Vec<String>, debuggee: Option<u32>) -> LocalBoxFuture<'_, Result<Pipe>> {
        let command = command.into_iter().map(String::into_bytes).collect();
        self.call(async move |mut client, vm| {
            let start = api::ExecStart { vm, command, debuggee, ..Default::default() };
            let execution = Execution::start(&mut client, start).await?;
            let (theirs, ours) = tokio::io::duplex(4 * MAX_CHUNK);
            let (input, output) = tokio::io::split(ours);
            let forwarding = tokio::spawn(forward_input(input, execution.input.clone()));
            let exit = tokio::spawn(async move {
                let outcome = forward_output(execution, output, debuggee.is_some()).await;
                forwarding.abort();
                outcome.map_err(|error| describe(&error))
            });
            Ok(Pipe::new(theirs, exit.map(|outcome| outcome.map_err(|error| error.to_string())?)))
        })
        .boxed_local()
    }
}

async fn forward_input(mut from: ReadHalf<DuplexStream>, to: mpsc::Sender<Input>) -> Result<()> {
    let mut buffer = vec![0; MAX_CHUNK];
    loop {
        let bytes = match timeout(HEARTBEAT, from.read(&mut buffer)).await {
            Ok(Ok(0) | Err(_)) => return Ok(to.send(Input::EndOfInput(api::EndOfInput {})).await?),
            Ok(Ok(count)) => buffer[..count].to_vec(),
            Err(_) => Vec::new(),
        };
        to.send(Input::Stdin(bytes)).await?;
    }
}

/// When nobody reads any more, a debugger is left to detach, and any other command is hung up.
async fn forward_output(
    mut from: Execution,
    mut to: WriteHalf<DuplexStream>,
    is_debugger: bool,
) -> Result<()> {
    let mut complaint = None;
    loop {
        match from.next().await? {
            Output::Stdout(bytes) => match to.write_all(&bytes).await {
                Err(error) if !is_debugger => return Err(error.into()),
                _ => {}
            },
            Output::Stderr(bytes) => {
                for line in String::from_utf8_lossy(&bytes).lines().map(printable) {
                    match line.strip_prefix("grapnel: ") {
                        Some(cause) => complaint = Some(cause.to_owned()),
                        None => eprintln!("{line}"),
                    }
                }
            }
            Output::Position(_) => {}
            Output::Notice(notice) => eprintln!("grapnel: {notice}"),
            Output::ExitStatus(status) => match (status, complaint) {
                (_, Some(complaint)) => bail!(complaint),
                (0, None) => return Ok(()),
                (KILLED, None) => {
                    bail!("our program in the guest was killed, most likely for lack of memory")
                }
                (_, None) => bail!("our program in the guest ended with status {status}"),
            },
        }
    }
}
