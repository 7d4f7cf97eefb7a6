//! The VM that a command works in.

use std::io::{IsTerminal, stderr};
use std::path::Path;

use anyhow::{Context, Result};

use super::terminal::StatusLine;
use crate::api::AttachRequest;
use crate::client::{Client, Host};

#[derive(clap::Args)]
pub struct Target {
    /// The VM's name, id or pid
    pub vm: String,
    /// If the VM is paused, attach when it next runs
    #[arg(long)]
    wait: bool,
}

impl Target {
    /// Connects to the backend. Any call attaches by itself, so this does only if it has more to say or show.
    pub async fn client(&self, host: &Host, image: Option<&Path>) -> Result<Client> {
        let mut client = host.client().await?;
        let image = match image {
            None if !stderr().is_terminal() && !self.wait => return Ok(client),
            None => String::new(),
            Some(path) => {
                host.path_there(path)?.to_str().context("the image's path must be UTF-8")?.to_owned()
            }
        };
        self.attach(&mut client, image).await.map(|()| client)
    }

    pub async fn attach(&self, client: &mut Client, image: String) -> Result<()> {
        let (status, request) =
            (StatusLine::open(), AttachRequest { vm: self.vm.clone(), image, wait_if_paused: self.wait });
        let mut stages = client.attach(request).await?.into_inner();
        while let Some(progress) = stages.message().await? {
            status.iter().for_each(|status| status.show(&format!("{}…", progress.stage)));
        }
        Ok(())
    }
}
