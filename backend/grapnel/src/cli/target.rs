//! The VM that a command works in.

use std::io::{IsTerminal, stderr};
use std::path::Path;

use anyhow::{Context, Result};
use grapnel_wire::printable;

use super::terminal::StatusLine;
use crate::api::attach_progress::News;
use crate::api::{AttachRequest, VmRequest};
use crate::client::{Client, Host};

#[derive(clap::Args)]
pub struct Target {
    /// The VM, by any of its names
    pub vm: String,
    /// If the VM is paused, attach when it next runs
    #[arg(long)]
    pub wait: bool,
}

impl Target {
    /// Connects to the backend, and gives what to call the VM in one more call. That attaches by
    /// itself, so this does only if it has more to say or show.
    pub async fn connect(&self, host: &Host, image: Option<&Path>) -> Result<(Client, String)> {
        let mut client = host.client().await?;
        if image.is_none() && !stderr().is_terminal() && !self.wait {
            return Ok((client, self.vm.clone()));
        }
        let image = image_there(host, image)?;
        // A function's name may stand for another replica a moment later.
        let id = client.get_vm(VmRequest::of(&self.vm)).await?.into_inner().id;
        Self { vm: id.clone(), wait: self.wait }.attach(&mut client, image).await?;
        Ok((client, id))
    }

    pub async fn attach(&self, client: &mut Client, image: String) -> Result<()> {
        let (status, request) =
            (StatusLine::open(), AttachRequest { vm: self.vm.clone(), image, wait_if_paused: self.wait });
        let mut stages = client.attach(request).await?.into_inner();
        let mut warnings = Vec::new();
        while let Some(progress) = stages.message().await? {
            match progress.news {
                Some(News::Stage(stage)) => {
                    status.iter().for_each(|status| status.show(&format!("{}…", printable(&stage))))
                }
                Some(News::Warning(warning)) => warnings.push(warning),
                None => {}
            }
        }
        drop(status);
        warn(&warnings);
        Ok(())
    }
}

/// Empty for the default one.
pub fn image_there(host: &Host, image: Option<&Path>) -> Result<String> {
    let path = image.map(|path| host.path_there(path)).transpose()?.unwrap_or_default();
    Ok(path.to_str().context("the image's path must be UTF-8")?.to_owned())
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| eprintln!("grapnel: warning: {}", printable(warning)));
}
