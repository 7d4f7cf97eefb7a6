//! The commands.

mod core;
mod dap;
mod exec;
mod forward;
mod guest;
mod reports;
mod target;
mod terminal;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use grapnel_attachment::injector;

use self::guest::RemoteGuest;
use self::target::Target;
use crate::client::Host;
use crate::{api, server};

/// Attach a debugger and a terminal to a running KVM guest that has no shell, ssh or agent.
///
/// VM is a name, an id or the hypervisor's pid, as `grapnel list` shows them.
#[derive(Parser)]
#[command(version)]
pub struct Arguments {
    /// The backend: the path of its socket, or ssh://[USER@]HOST[:PORT]
    #[arg(long, global = true, env = "GRAPNEL_HOST", default_value = crate::DEFAULT_SOCKET)]
    host: Host,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// List the host's VMs, failing ones first
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Open a shell with the tools; the guest's files are in /var/lib/vmsh
    Shell(Place),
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
        /// The VM's name, id or pid
        vm: String,
    },
    /// Say what this host or that VM lacks, and how to mend it
    Doctor {
        /// The VM's name, id or pid
        vm: Option<String>,
    },
    /// Run the backend in the foreground (as root)
    Serve(server::Options),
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
        if matches!(self, Self::Shell(_) | Self::Exec { .. }) { 125 } else { 1 }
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
            Command::Shell(place) => return exec::run(&host, place, Vec::new()).await,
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
                let response = host.client().await?.detach(api::DetachRequest { vm: vm.clone() }).await?;
                eprintln!(
                    "{vm} {}",
                    if response.get_ref().was_attached { "is detached" } else { "was not attached" }
                );
            }
            Command::Doctor { vm } => return reports::doctor(&host, vm.unwrap_or_default()).await,
            Command::Serve(options) => server::serve(options, &host).await?,
            Command::Connect => host.relay_stdio().await?,
            Command::Injector { .. } => unreachable!("it runs without a runtime"),
        }
        Ok(0)
    }
}
