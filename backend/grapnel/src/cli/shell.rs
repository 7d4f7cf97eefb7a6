//! `shell` on a terminal. The backend keeps it through a dropped connection.

use std::fs::File;
use std::io::{Write, stdin, stdout};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::termios::{QueueSelector, tcflush};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use super::Place;
use super::exec::forward_stdin;
use super::guest::HEARTBEAT;
use super::terminal::{self, RawMode};
use crate::api::{self, Done, TERMINAL_PATIENCE, exec_input::Input, exec_output::Output};
use crate::client::{Client, Execution, Host, describe};

const RETRY_INTERVAL: Duration = Duration::from_secs(2);
const HANG_UP_LIMIT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub place: Place,
    /// Name the shell, and keep it for ten minutes after this terminal has closed
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// Go on with the shell of that name
    #[arg(long, requires = "session")]
    resume: bool,
}

struct Shell {
    start: api::ExecStart,
    keys: mpsc::Receiver<Input>,
    resizes: Signal,
    termination: Signal,
    /// For a shell that ends with our terminal.
    hang_up: Option<Signal>,
}

/// Gives the shell's exit status.
pub async fn run(host: &Host, Options { place, session, resume }: Options) -> Result<u8> {
    let (mut vm, mut client) = (place.target.vm.clone(), None);
    if !resume {
        let client = client.insert(host.watchful_client().await?);
        vm = client.get_vm(api::VmRequest::of(&vm)).await?.into_inner().id;
        let target = super::Target { vm: vm.clone(), ..place.target };
        target.attach(client, super::target::image_there(host, place.image.as_deref())?).await?;
    }
    let (typed, keys) = mpsc::channel(4);
    std::thread::spawn(move || forward_stdin(&typed));
    let mut shell = Shell {
        keys,
        resizes: signal(SignalKind::window_change())?,
        termination: signal(SignalKind::terminate())?,
        hang_up: session.is_none().then(|| signal(SignalKind::hangup())).transpose()?,
        start: api::ExecStart {
            vm,
            term: std::env::var("TERM").unwrap_or_else(|_| "xterm-256color".into()),
            pid: place.pid,
            session: session.unwrap_or_else(|| format!("{:032x}", fastrand::u128(..))),
            resume_from: resume.then_some(0),
            ..Default::default()
        },
    };
    let mut execution = match client {
        Some(client) => Ok(open(client, &shell.start).await?),
        None => async { open(host.watchful_client().await?, &shell.start).await }.await,
    };
    loop {
        let error = match async { shell.use_until_end(execution?).await }.await {
            Err(error) if may_mend(&error) => error,
            end => return end,
        };
        eprintln!("grapnel: {}. Reconnecting; Ctrl-C gives up.", describe(&error));
        let lost = Instant::now();
        execution = loop {
            let attempt = async {
                sleep(RETRY_INTERVAL).await;
                let client = host.watchful_client().await?;
                open(client, &shell.start).await
            };
            tokio::select! {
                attempt = attempt => match attempt {
                    Err(error) if may_mend(&error) && lost.elapsed() < TERMINAL_PATIENCE => {}
                    end => break Ok(end?),
                },
                status = ended(&mut shell.termination, &mut shell.hang_up) => return Ok(status),
            }
        };
        // Keys that were on their way are lost, and the rest of a line could mean something else.
        let _ = tcflush(stdin(), QueueSelector::IFlush);
        while shell.keys.try_recv().is_ok() {}
        eprintln!("grapnel: reconnected; what you typed meanwhile was dropped");
    }
}

async fn open(mut client: Client, start: &api::ExecStart) -> Result<Execution> {
    let start = api::ExecStart { terminal: Some(terminal::size()), ..start.clone() };
    let execution = Execution::start(&mut client, start).await?;
    // It may have changed while we were away.
    let _ = execution.input.send(Input::Resize(terminal::size())).await;
    Ok(execution)
}

impl Shell {
    async fn use_until_end(&mut self, mut execution: Execution) -> Result<u8> {
        let _raw_mode = RawMode::enter()?;
        let (input, seen) = (execution.input.clone(), self.start.resume_from.get_or_insert(0));
        let type_in = async {
            loop {
                let next = tokio::select! {
                    // The end of our terminal must not log a kept shell out.
                    Some(keys @ Input::Stdin(_)) = self.keys.recv() => keys,
                    _ = self.resizes.recv() => Input::Resize(terminal::size()),
                    () = sleep(HEARTBEAT) => Input::Stdin(Vec::new()),
                };
                let _ = input.send(next).await;
            }
        };
        let show = async {
            // Rust's own stdout would hold back a prompt.
            let mut unbuffered = File::from(stdout().as_fd().try_clone_to_owned()?);
            loop {
                match execution.next().await.inspect_err(|_| eprint!("\r\n"))? {
                    Output::Position(position) => *seen = position,
                    Output::Notice(notice) => eprint!("\r\ngrapnel: {notice}\r\n"),
                    Output::ExitStatus(status) => return Ok(status as u8),
                    Output::Stdout(bytes) | Output::Stderr(bytes) => {
                        // If our terminal has closed, a signal follows.
                        let _ = unbuffered.write_all(&bytes);
                        *seen += bytes.len() as u64;
                    }
                }
            }
        };
        let status = tokio::select! {
            () = type_in => unreachable!("it never ends"),
            end = show => return end,
            status = ended(&mut self.termination, &mut self.hang_up) => status,
        };
        let hang_up = async {
            let _ = input.send(Input::HangUp(Done {})).await;
            while execution.next().await.is_ok() {}
        };
        let _ = timeout(HANG_UP_LIMIT, hang_up).await;
        Ok(status)
    }
}

async fn ended(termination: &mut Signal, hang_up: &mut Option<Signal>) -> u8 {
    tokio::select! {
        _ = termination.recv() => 128 + 15,
        Some(()) = async { hang_up.as_mut()?.recv().await } => 128 + 1,
    }
}

/// Whether it is the way to the backend that has failed, and not the backend that has said no.
fn may_mend(error: &anyhow::Error) -> bool {
    let refusals = [
        Code::FailedPrecondition,
        Code::NotFound,
        Code::PermissionDenied,
        Code::InvalidArgument,
        Code::Aborted,
    ];
    error.downcast_ref::<Status>().is_none_or(|status| !refusals.contains(&status.code()))
}
