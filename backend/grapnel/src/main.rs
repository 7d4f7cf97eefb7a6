//! `grapnel`: the server, and the command line that is its client.

mod api;
mod cli;
mod client;
mod hub;
mod server;

use std::process::ExitCode;

use clap::Parser;

use crate::cli::Arguments;

const DEFAULT_SOCKET: &str = "/run/grapnel/grapnel.sock";

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let failure = arguments.command.failure_status();
    arguments.run().map(ExitCode::from).unwrap_or_else(|error| {
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
        {
            return ExitCode::from(128 + 13);
        }
        eprintln!("grapnel: {}", client::describe(&error));
        ExitCode::from(failure)
    })
}

fn default_image() -> std::io::Result<std::path::PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("tools.ext4"))
}
