//! `shell` and `exec`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{IsTerminal, Read, Write, stderr, stdin, stdout};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;

use anyhow::Result;
use grapnel_wire::MAX_CHUNK;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::Place;
use super::terminal::{self, RawMode};
use crate::api::{self, exec_input::Input, exec_output::Output};
use crate::client::{Client, Execution, Host};

/// Gives the command's exit status. With no command it is a shell, on a pty if we are on one.
pub async fn run(host: &Host, place: Place, command: Vec<OsString>) -> Result<u8> {
    let (client, vm) = place.target.connect(host, place.image.as_deref()).await?;
    run_in(client, vm, place.pid, command).await
}

pub async fn run_in(mut client: Client, vm: String, pid: Option<u32>, command: Vec<OsString>) -> Result<u8> {
    let on_terminal = command.is_empty() && stdin().is_terminal();
    let mut resizes = signal(SignalKind::window_change())?;
    // Only where there is a terminal to restore, since a blocked write would keep us from noticing.
    let mut termination = on_terminal.then(|| signal(SignalKind::terminate())).transpose()?;
    let start = api::ExecStart {
        vm,
        command: command.into_iter().map(OsString::into_vec).collect(),
        terminal: on_terminal.then(terminal::size),
        term: std::env::var("TERM").unwrap_or_else(|_| "xterm-256color".into()),
        pid,
        debuggee: None,
    };
    let mut execution = Execution::start(&mut client, start).await?;
    let _raw_mode = on_terminal.then(RawMode::enter).transpose()?;
    let (keys, sizes) = (execution.input.clone(), execution.input.clone());
    std::thread::spawn(move || forward_stdin(&keys));
    tokio::spawn(async move {
        while on_terminal
            && resizes.recv().await.is_some()
            && sizes.send(Input::Resize(terminal::size())).await.is_ok()
        {}
    });

    // Rust's own stdout would hold back a prompt.
    let mut unbuffered = File::from(stdout().as_fd().try_clone_to_owned()?);
    let fresh_line = if on_terminal { "\r\n" } else { "" };
    loop {
        tokio::select! {
            output = execution.next() => match output.inspect_err(|_| eprint!("{fresh_line}"))? {
                Output::Notice(notice) => eprint!("{fresh_line}grapnel: {notice}{}", if on_terminal { "\r\n" } else { "\n" }),
                Output::Stdout(bytes) => unbuffered.write_all(&bytes)?,
                Output::Stderr(bytes) => stderr().write_all(&bytes)?,
                Output::ExitStatus(status) => return Ok(status as u8),
            },
            // Returning restores the terminal.
            Some(()) = async { termination.as_mut()?.recv().await } => return Ok(128 + 15),
        }
    }
}

fn forward_stdin(input: &mpsc::Sender<Input>) {
    let mut buffer = vec![0; MAX_CHUNK];
    while let Ok(count @ 1..) = stdin().read(&mut buffer) {
        if input.blocking_send(Input::Stdin(buffer[..count].to_vec())).is_err() {
            return;
        }
    }
    let _ = input.blocking_send(Input::EndOfInput(api::EndOfInput {}));
}
