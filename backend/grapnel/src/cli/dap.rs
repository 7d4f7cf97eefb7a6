//! `dap`: the debug bridge on stdin and stdout.

use std::path::PathBuf;

use anyhow::Result;
use grapnel_debug::{Guest, SavedCore, bridge};

pub async fn serve(guest: &dyn Guest) -> Result<()> {
    bridge(tokio::io::stdin(), tokio::io::stdout(), guest).await
}

pub async fn serve_core(directory: PathBuf) -> Result<()> {
    serve(&SavedCore { directory, tools: crate::default_image()? }).await
}
