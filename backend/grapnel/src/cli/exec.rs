//! `exec`, and `shell` on pipes.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write, stderr, stdin, stdout};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;

use anyhow::Result;
use grapnel_wire::MAX_CHUNK;
use tokio::sync::mpsc;

use super::Place;
use crate::api::{self, exec_input::Input, exec_output::Output};
use crate::client::{Client, Execution, Host};

/// Gives the command's exit status. With no command it is a shell.
pub async fn run(host: &Host, place: Place, command: Vec<OsString>) -> Result<u8> {
    let (client, vm) = place.target.connect(host, place.image.as_deref()).await?;
    run_in(client, vm, place.pid, command).await
}

pub async fn run_in(mut client: Client, vm: String, pid: Option<u32>, command: Vec<OsString>) -> Result<u8> {
    let command = command.into_iter().map(OsString::into_vec).collect();
    let mut execution =
        Execution::start(&mut client, api::ExecStart { vm, command, pid, ..Default::default() }).await?;
    let keys = execution.input.clone();
    std::thread::spawn(move || forward_stdin(&keys));
    // Rust's own stdout would hold back the end of a line.
    let mut unbuffered = File::from(stdout().as_fd().try_clone_to_owned()?);
    loop {
        match execution.next().await? {
            Output::Notice(notice) => eprintln!("grapnel: {notice}"),
            Output::Stdout(bytes) => unbuffered.write_all(&bytes)?,
            Output::Stderr(bytes) => stderr().write_all(&bytes)?,
            Output::ExitStatus(status) => return Ok(status as u8),
            Output::Position(_) => {}
        }
    }
}

pub fn forward_stdin(input: &mpsc::Sender<Input>) {
    let mut buffer = vec![0; MAX_CHUNK];
    while let Ok(count @ 1..) = stdin().read(&mut buffer) {
        if input.blocking_send(Input::Stdin(buffer[..count].to_vec())).is_err() {
            return;
        }
    }
    let _ = input.blocking_send(Input::EndOfInput(api::EndOfInput {}));
}
