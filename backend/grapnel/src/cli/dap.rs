//! `dap`: the debug bridge on stdin and stdout.

use anyhow::Result;
use grapnel_debug::bridge;

use super::Target;
use super::guest::RemoteGuest;
use crate::client::Host;

pub async fn run(host: Host, target: Target) -> Result<()> {
    bridge(tokio::io::stdin(), tokio::io::stdout(), &RemoteGuest::new(host, target)).await
}
