//! `dap`: gives the debug bridge its way into the guest.

use anyhow::{Result, anyhow};
use grapnel_debug::{Guest, Process, bridge};
use grapnel_wire::{MAX_CHUNK, printable};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf};
use tokio::sync::{OnceCell, mpsc};

use crate::api::{self, exec_input::Input, exec_output::Output};
use crate::client::{Client, Execution, Host, describe};

pub async fn run(host: Host, vm: String) -> Result<()> {
    bridge(tokio::io::stdin(), tokio::io::stdout(), RemoteGuest { host, vm, client: OnceCell::new() }).await
}

struct RemoteGuest {
    host: Host,
    vm: String,
    /// Connected on first use, so that a failure reaches the editor as an answer to its request.
    client: OnceCell<Client>,
}

impl RemoteGuest {
    async fn call<T>(&self, call: impl AsyncFnOnce(Client) -> Result<T>) -> Result<T> {
        let result = async { call(self.client.get_or_try_init(|| self.host.client()).await?.clone()).await };
        result.await.map_err(|error| anyhow!(describe(&error)))
    }
}

impl Guest for RemoteGuest {
    async fn processes(&self) -> Result<Vec<Process>> {
        let request = api::ListProcessesRequest { vm: self.vm.clone() };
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
        let start =
            api::ExecStart { vm: self.vm.clone(), command, debuggee: Some(debuggee), ..Default::default() };
        let execution = self.call(async |mut client| Execution::start(&mut client, start).await).await?;
        let (theirs, ours) = tokio::io::duplex(MAX_CHUNK);
        let (requests, answers) = tokio::io::split(ours);
        let forwarding = tokio::spawn(forward_requests(requests, execution.input.clone()));
        tokio::spawn(async move {
            if let Err(error) = forward_answers(execution, answers).await {
                eprintln!("grapnel: {}", describe(&error));
            }
            forwarding.abort();
        });
        Ok(theirs)
    }
}

async fn forward_requests(mut requests: ReadHalf<DuplexStream>, input: mpsc::Sender<Input>) -> Result<()> {
    let mut buffer = vec![0; MAX_CHUNK];
    while let count @ 1.. = requests.read(&mut buffer).await? {
        input.send(Input::Stdin(buffer[..count].to_vec())).await?;
    }
    Ok(input.send(Input::EndOfInput(api::EndOfInput {})).await?)
}

async fn forward_answers(mut execution: Execution, mut answers: WriteHalf<DuplexStream>) -> Result<()> {
    loop {
        match execution.next().await? {
            Output::Stdout(bytes) => answers.write_all(&bytes).await?,
            Output::Stderr(bytes) => {
                String::from_utf8_lossy(&bytes).lines().for_each(|line| eprintln!("{}", printable(line)))
            }
            Output::ExitStatus(_) => return Ok(()),
        }
    }
}
