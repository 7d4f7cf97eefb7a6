//! Joins an `Exec` call to a stream of the channel.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use grapnel_attachment::{Channel, Events, Sender};
use grapnel_wire::{Action, Command, Event, TerminalSize};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::Session;
use super::terminals::{Terminal, Viewer};
use crate::api::{self, Answers, ExecInput, ExecOutput, exec_input::Input, exec_output::Output};

/// A dropped network says nothing, and must not leave a function stopped.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(60);

pub async fn exec(
    session: &Session,
    mut inputs: Streaming<ExecInput>,
) -> Result<Answers<ExecOutput>, Status> {
    let Some(ExecInput { input: Some(Input::Start(start)) }) = inputs.message().await? else {
        return Err(Status::invalid_argument("an Exec call must begin with `start`"));
    };
    let Session { backend, caller } = session;
    let (outputs, stream) = mpsc::channel(1);
    let answers = Box::pin(ReceiverStream::new(stream));
    if let Some(seen) = start.resume_from {
        let found = session.find(&start.vm).await?;
        session.audit(&found, "resume");
        backend
            .terminals
            .resume(&(caller.to_string(), found.vm.id, start.session), Viewer { inputs, outputs, seen })
            .await?;
        return Ok(answers);
    }
    let is_kept = start.terminal.is_some() && start.debuggee.is_none() && !start.session.is_empty();
    let (vm, channel) = session.channel_to(&start.vm, start.only_if_attached).await?;
    let key = (caller.to_string(), vm.id.clone(), start.session);
    if backend.terminals.has(&key) {
        return Err(Status::invalid_argument("a shell of that name is running; --resume takes it up"));
    }
    let shown: Vec<_> = start.command.iter().map(|argument| String::from_utf8_lossy(argument)).collect();
    let (action, silence_limit) =
        if start.debuggee.is_some() { ("debug", SILENCE_LIMIT) } else { ("exec", Duration::MAX) };
    tracing::info!(user = %caller, vm = ?vm.name, id = %vm.id, command = ?shown, container = start.pid, debuggee = start.debuggee, "{action}");
    let command = Command {
        arguments: start.command,
        terminal: start
            .terminal
            .map(|size| grapnel_wire::Terminal { size: terminal_size(size), term: start.term }),
        container: start.pid,
        debuggee: start.debuggee,
        stop_limit: backend.stop_limit,
    };
    let (sender, events) = channel.open(Action::Run(command)).map_err(|error| vm.failed(error))?;
    if is_kept {
        backend.terminals.keep(
            key,
            Terminal::new(channel, sender, events),
            Viewer { inputs, outputs, seen: 0 },
        );
        return Ok(answers);
    }
    tokio::spawn(async move {
        let result = tokio::select! {
            result = forward_output(events, &outputs) => result,
            Err(error) = forward_input(inputs, sender, silence_limit) => Err(error),
            Err(error) = forward_pauses(&channel, &outputs) => Err(error),
            () = outputs.closed() => Ok(()),
        };
        if let Err(error) = result {
            let _ = outputs.send(Err(vm.failed(error))).await;
        }
    });
    Ok(answers)
}

async fn forward_input(
    mut inputs: Streaming<ExecInput>,
    sender: Sender,
    silence_limit: Duration,
) -> Result<()> {
    while let Some(ExecInput { input }) =
        timeout(silence_limit, inputs.message()).await.context("the client fell silent")??
    {
        sender.send(action_of(input)?).await?;
    }
    sender.send(Action::EndInput).await
}

pub fn action_of(input: Option<Input>) -> Result<Action> {
    Ok(match input {
        Some(Input::Stdin(bytes)) => Action::Input(bytes),
        Some(Input::EndOfInput(_)) => Action::EndInput,
        Some(Input::Resize(size)) => Action::Resize(terminal_size(size)),
        Some(Input::HangUp(_)) => bail!("the client has hung up"),
        Some(Input::Start(_)) | None => bail!("after `start`, an Exec call takes only input and sizes"),
    })
}

async fn forward_output(
    mut events: Events,
    outputs: &mpsc::Sender<Result<ExecOutput, Status>>,
) -> Result<()> {
    loop {
        let output = match events.next().await? {
            Event::Stdout(bytes) => Output::Stdout(bytes),
            Event::Stderr(bytes) => Output::Stderr(bytes),
            Event::Exited(status) => Output::ExitStatus(status.into()),
            _ => bail!("the guest answered out of turn"),
        };
        let is_last = matches!(output, Output::ExitStatus(_));
        if outputs.send(Ok(ExecOutput { output: Some(output) })).await.is_err() || is_last {
            return Ok(());
        }
    }
}

pub async fn forward_pauses(
    channel: &Channel,
    outputs: &mpsc::Sender<Result<ExecOutput, Status>>,
) -> Result<()> {
    let mut paused = channel.paused();
    loop {
        paused.changed().await?;
        let notice = if *paused.borrow() {
            "the VM is paused; the command goes on when it runs again"
        } else {
            "the VM runs again"
        };
        outputs.send(Ok(ExecOutput { output: Some(Output::Notice(notice.into())) })).await?;
    }
}

fn terminal_size(size: api::TerminalSize) -> TerminalSize {
    let clamp = |count: u32| count.try_into().unwrap_or(u16::MAX);
    TerminalSize { rows: clamp(size.rows), columns: clamp(size.columns) }
}
