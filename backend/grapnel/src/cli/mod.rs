//! The commands.

mod core;
mod cp;
mod dap;
mod exec;
mod feed;
mod forward;
mod guest;
mod hold;
mod invoke;
mod json;
mod logs;
mod reports;
mod shell;
mod supervise;
mod target;
mod terminal;
mod watch;

use std::ffi::OsString;
use std::io::{IsTerminal, Write, stdin, stdout};
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};
use grapnel_attachment::injector;

use self::guest::RemoteGuest;
use self::target::Target;
use crate::client::Host;
use crate::{api, server};

/// Attach a debugger and a terminal to a running KVM guest that has no shell, ssh or agent.
///
/// VM is a name, id or pid from `grapnel list`, a pod, a container, or a function with one replica
/// that is held or failing.
#[derive(Parser)]
#[command(version)]
pub struct Arguments {
    /// The backend: its socket's path, ssh://[USER@]HOST[:PORT], several with commas, or k8s://[CONTEXT]
    #[arg(long, global = true, env = "GRAPNEL_HOST", default_value = crate::DEFAULT_SOCKET)]
    host: Host,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// List the VMs, failing ones first
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print the end of a VM's logs
    Logs {
        /// The VM, by any of its names
        vm: String,
        /// Go on with each new line, until the VM exits
        #[arg(short, long)]
        follow: bool,
    },
    /// Print a VM's failures of the last five minutes, each once with its count
    Failures {
        /// The VM, by any of its names
        vm: String,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Forget a VM's failures, until they happen again
    Dismiss {
        /// The VM, by any of its names
        vm: String,
        /// Only this one, from `grapnel failures`
        id: Option<String>,
    },
    /// Wait for a function's next failure in any replica, then hold that one and attach to it
    #[command(override_usage = "grapnel watch [OPTIONS] <FUNCTION> [-- <COMMAND>...]")]
    Watch(watch::Options),
    /// Keep a VM from being scaled down, or change its hold
    Hold {
        /// The VM, by any of its names
        vm: String,
        #[command(flatten)]
        terms: hold::Terms,
    },
    /// Detach from a VM and end its hold; its platform may then remove it
    Release {
        /// The VM, by any of its names
        vm: String,
    },
    /// Send a request to this very instance, in traffic or not, and print the answer
    Invoke(invoke::Options),
    /// Open a shell with the tools; the guest's files are in /var/lib/vmsh
    Shell(shell::Options),
    /// Run a command with the tools, and exit with its status
    ///
    /// The guest's files are in /var/lib/vmsh. The status is 125 if Grapnel itself fails.
    #[command(override_usage = "grapnel exec [OPTIONS] <VM> -- <COMMAND>...")]
    Exec {
        #[command(flatten)]
        place: Place,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Copy a file or a directory out of a VM, or into one
    Cp(cp::Options),
    /// Sample where the function spends its CPU time, and print folded stacks
    Profile {
        #[command(flatten)]
        target: Target,
        /// For how many seconds
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=300))]
        seconds: u64,
        /// Sample this guest process
        #[arg(long)]
        pid: Option<u32>,
    },
    /// List the guest's processes, with the function marked
    Ps {
        #[command(flatten)]
        target: Target,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Speak the Debug Adapter Protocol on stdin and stdout
    #[command(override_usage = "grapnel dap [OPTIONS] <VM>\n       grapnel dap --core <DIRECTORY>")]
    Dap {
        #[command(flatten)]
        target: Option<Target>,
        /// Debug a dump that `grapnel core` saved, with no VM or backend
        #[arg(long, value_name = "DIRECTORY", conflicts_with = "Target")]
        core: Option<PathBuf>,
    },
    /// Save a core dump of the function, with its libraries, and let it run on
    Core {
        #[command(flatten)]
        target: Target,
        /// The directory to create
        directory: PathBuf,
        /// Dump this guest process
        #[arg(long)]
        pid: Option<u32>,
    },
    /// Reach a TCP port in the function's network namespace, from this machine's loopback address
    Forward {
        #[command(flatten)]
        target: Target,
        /// The same number on both sides, or LOCAL:GUEST; a local 0 takes any free port
        #[arg(value_name = "PORT")]
        ports: forward::Ports,
        /// Use the network namespace of this guest process
        #[arg(long)]
        pid: Option<u32>,
    },
    /// Attach now, so that later commands start at once; they also attach by themselves
    Attach(Target),
    /// End every command in the VM, and remove all that attaching added
    Detach {
        /// The VM, by any of its names
        vm: String,
    },
    /// Say what this host or that VM lacks, and how to mend it
    Doctor {
        /// The VM, by any of its names
        vm: Option<String>,
    },
    /// For platforms: take a VM's output on stdin, as its log
    Feed {
        /// The VM, by any of its names
        vm: String,
    },
    /// For platforms: mark a VM as failing
    Report {
        /// The VM, by any of its names
        vm: String,
        /// What has failed, with a stack trace if there is one
        #[arg(allow_hyphen_values = true)]
        message: String,
    },
    /// Run the backend in the foreground (as root)
    Serve(Box<server::Options>),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print which files in these folders a failure's paths are, as a JSON object
    #[command(hide = true)]
    Locate {
        #[arg(long)]
        function: String,
        #[arg(long)]
        folder: Vec<PathBuf>,
        paths: Vec<String>,
    },
    /// Run another command as a container's first process should
    #[command(hide = true)]
    Supervise {
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Join stdin and stdout to the backend's socket
    #[command(hide = true)]
    Connect,
    #[command(hide = true, name = injector::COMMAND)]
    Injector {
        /// Only there to be seen in `ps`
        pid: u32,
    },
}

/// Where a command runs.
#[derive(Args)]
pub struct Place {
    #[command(flatten)]
    target: Target,
    /// Join the container of this guest process
    #[arg(long)]
    pid: Option<u32>,
    /// Use this ext4 image, a file on the backend's host, for the tools
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
}

impl Command {
    /// Where the exit status is a command's, ours must be one that commands seldom use.
    pub fn failure_status(&self) -> u8 {
        if matches!(self, Self::Shell(_) | Self::Exec { .. } | Self::Watch(_)) { 125 } else { 1 }
    }
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        // The injector forks, so it must not start a runtime.
        if let Command::Injector { .. } = self.command {
            return injector::main().map(|()| 0);
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let status = runtime.block_on(self.run_async());
        // A read of stdin may still be waiting.
        runtime.shutdown_background();
        status
    }

    async fn run_async(self) -> Result<u8> {
        let Self { host, command } = self;
        match command {
            Command::List { json } => reports::list(&host, json).await?,
            Command::Logs { vm, follow } => logs::print(&host, vm, follow).await?,
            Command::Failures { vm, json } => logs::failures(&host, vm, json).await?,
            Command::Dismiss { vm, id } => {
                host.client()
                    .await?
                    .dismiss_failure(api::DismissRequest { vm, id: id.unwrap_or_default() })
                    .await?;
            }
            Command::Watch(options) => return watch::run(&host, options).await,
            Command::Hold { vm, terms } => hold::take(&host, &vm, &terms).await?,
            Command::Release { vm } => hold::release(&host, &vm).await?,
            Command::Invoke(options) => return invoke::run(host, options).await,
            Command::Feed { vm } => feed::run(&host, &vm).await?,
            Command::Report { vm, message } => {
                host.client().await?.report_failure(api::ReportRequest { vm, text: message }).await?;
            }
            Command::Locate { function, folder, paths } => {
                reports::print_json(&grapnel_debug::locate(&folder, function, &paths))?
            }
            Command::Shell(options) if stdin().is_terminal() => return shell::run(&host, options).await,
            Command::Shell(options) => return exec::run(&host, options.place, Vec::new()).await,
            Command::Cp(options) => cp::run(host, options).await?,
            Command::Profile { target, seconds, pid } => {
                let stacks = grapnel_debug::profile(&RemoteGuest::new(host, target), pid, seconds).await?;
                stdout().write_all(terminal::harmless(&stacks).as_bytes())?
            }
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "grapnel", &mut script);
                stdout().write_all(&script)?
            }
            Command::Exec { place, command } => return exec::run(&host, place, command).await,
            Command::Ps { target, json } => reports::processes(&host, target, json).await?,
            Command::Dap { target: Some(target), .. } => dap::serve(&RemoteGuest::new(host, target)).await?,
            Command::Dap { core, .. } => dap::serve_core(core.unwrap_or_default()).await?,
            Command::Core { target, directory, pid } => {
                core::save(&RemoteGuest::new(host, target), pid, &directory).await?
            }
            Command::Forward { target, ports, pid } => {
                forward::run(&RemoteGuest::new(host, target), ports, pid).await?
            }
            Command::Attach(target) => {
                target.attach(&mut host.client().await?, String::new()).await?;
                eprintln!("{0} is attached; try `grapnel shell {0}`", target.vm);
            }
            Command::Detach { vm } => {
                let response = host.client().await?.detach(api::VmRequest::of(&vm)).await?;
                eprintln!(
                    "{vm} {}",
                    if response.get_ref().was_attached { "is detached" } else { "was not attached" }
                );
            }
            Command::Doctor { vm } => return reports::doctor(&host, vm.unwrap_or_default()).await,
            Command::Serve(options) => server::serve(*options, &host).await?,
            Command::Supervise { arguments } => return supervise::run(arguments).await,
            Command::Connect => host.relay_stdio().await?,
            Command::Injector { .. } => unreachable!("it runs without a runtime"),
        }
        Ok(0)
    }
}
