//! Holds on a platform that we do not know, through its operator's commands.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use grapnel_cluster::Terms;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::api;

const COMMAND_LIMIT: Duration = Duration::from_secs(10);

/// Runs its first argument when its input ends, as it also does if we are killed.
const AT_END_OF_INPUT: &str = r#"read -r _; exec sh -c "$1" </dev/null"#;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Holds")]
pub struct Commands {
    /// Run this shell command to keep a VM from being scaled down, and again to renew that
    #[arg(long = "hold-command", value_name = "CMD", requires = "release")]
    pub hold: Option<String>,
    /// Run this when a hold ends, also if the backend dies
    #[arg(long = "release-command", value_name = "CMD", requires = "hold")]
    release: Option<String>,
    /// Run this to take a held VM out of traffic, and to put it back
    #[arg(long = "traffic-command", value_name = "CMD", requires = "hold")]
    pub traffic: Option<String>,
}

pub struct CommandHold {
    commands: Commands,
    /// A VM's names reach the commands only as variables, so no shell parses them.
    variables: [(&'static str, String); 4],
    in_traffic: bool,
    releaser: Option<Child>,
}

impl CommandHold {
    pub fn new(commands: Commands, vm: &api::Vm) -> Self {
        let variables = [
            ("GRAPNEL_VM_NAME", vm.name.clone()),
            ("GRAPNEL_VM_ID", vm.id.clone()),
            ("GRAPNEL_VM_PID", vm.pid.to_string()),
            ("GRAPNEL_FUNCTION", vm.function.clone()),
        ];
        Self { commands, variables, in_traffic: true, releaser: None }
    }

    pub async fn renew(&mut self, terms: &Terms, expiry: SystemTime) -> Result<()> {
        // First, so that no hold is ever without one.
        self.arm()?;
        let seconds = expiry.duration_since(SystemTime::now()).unwrap_or_default().as_secs();
        self.run("hold", self.commands.hold.as_deref(), ("GRAPNEL_HOLD_SECONDS", &seconds.to_string()))
            .await?;
        if terms.in_traffic != self.in_traffic {
            let traffic = if terms.in_traffic { "in" } else { "out" };
            self.run("traffic", self.commands.traffic.as_deref(), ("GRAPNEL_TRAFFIC", traffic)).await?;
            self.in_traffic = terms.in_traffic;
        }
        Ok(())
    }

    pub async fn release(&mut self) -> Result<()> {
        let Some(releaser) = self.releaser.take() else { return Ok(()) };
        // After a failure, the next try needs one too.
        finish("release", releaser).await.or_else(|error| self.arm().and(Err(error)))
    }

    fn arm(&mut self) -> Result<()> {
        if self.releaser.is_none() {
            let mut releaser = self.shell(AT_END_OF_INPUT);
            releaser.arg("sh").args(&self.commands.release).stdin(Stdio::piped());
            self.releaser = Some(releaser.spawn().context("cannot run sh")?);
        }
        Ok(())
    }

    async fn run(&self, kind: &str, script: Option<&str>, (name, value): (&str, &str)) -> Result<()> {
        let mut command = self.shell(script.with_context(|| format!("there is no {kind} command"))?);
        finish(kind, command.env(name, value).stdin(Stdio::null()).spawn().context("cannot run sh")?).await
    }

    /// Its output joins our log. It is in a group of its own, where a Ctrl-C for us does not reach.
    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]).envs(self.variables.clone()).stdout(std::io::stderr()).process_group(0);
        command
    }
}

/// Ends the command's input, and waits for it.
async fn finish(kind: &str, mut child: Child) -> Result<()> {
    let Ok(status) = timeout(COMMAND_LIMIT, child.wait()).await else {
        if let Some(group) = child.id().and_then(|id| rustix::process::Pid::from_raw(id as i32)) {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
        anyhow::bail!("the operator's {kind} command did not finish within {COMMAND_LIMIT:?}");
    };
    let status = status?;
    ensure!(status.success(), "the operator's {kind} command failed with {}; see the backend's log", status);
    Ok(())
}
