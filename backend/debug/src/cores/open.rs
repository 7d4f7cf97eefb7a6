//! A saved core in the place of a guest, so that the same session serves it.

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use grapnel_wire::{Facts, USHER};
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, copy, duplex, split};
use tokio::task::spawn_blocking;

use super::save::in_root;
use super::{CORE, FACTS, ROOT, local_gdb};
use crate::guest::{Guest, Overview, Pipe, Process};

pub struct SavedCore {
    pub directory: PathBuf,
    /// The tools image, whose gdb is to run on this machine.
    pub tools: PathBuf,
}

impl SavedCore {
    fn facts(&self) -> Result<Facts> {
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(self.directory.join(FACTS))?)?);
        read().with_context(|| {
            format!("{} is no directory that `grapnel core` saved", self.directory.display())
        })
    }

    /// What gdb has to open.
    pub(crate) fn files(&self) -> Result<Value> {
        let directory = std::path::absolute(&self.directory)?;
        let program = in_root(&directory, &self.facts()?.executable)?;
        let [core, root, program] =
            [directory.join(CORE), directory.join(ROOT), program].map(|path| path.display().to_string());
        Ok(json!({ "core": core, "root": root, "program": program }))
    }

    async fn describe(&self) -> Result<Pipe> {
        let report = serde_json::to_vec(&self.facts()?)?;
        let (theirs, mut ours) = duplex(report.len());
        ours.write_all(&report).await?;
        Ok(Pipe::new(theirs, async { Ok(()) }))
    }

    async fn start_gdb(&self, arguments: &[String]) -> Result<Pipe> {
        let tools = self.tools.clone();
        let mut command =
            tokio::process::Command::from(spawn_blocking(move || local_gdb::command(&tools)).await??);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut gdb = command.spawn().context("cannot run the tools image's gdb on this machine")?;
        let (mut stdin, mut stdout) = gdb.stdin.take().zip(gdb.stdout.take()).context("gdb has no pipes")?;
        let (theirs, ours) = duplex(64 << 10);
        let (mut input, mut output) = split(ours);
        let exit = tokio::spawn(async move {
            // It has nothing to detach from, so the end of either side ends it.
            tokio::select! {
                _ = copy(&mut input, &mut stdin) => {}
                _ = copy(&mut stdout, &mut output) => {}
            }
            gdb.kill().await
        });
        Ok(Pipe::new(theirs, exit.map(|_| Ok(()))))
    }
}

impl Guest for SavedCore {
    fn overview(&self) -> LocalBoxFuture<'_, Result<Overview>> {
        let overview = |facts: Facts| {
            let name = facts.file_names().next().unwrap_or_default().to_owned();
            Overview {
                processes: vec![Process { name, function: true, ..Process::default() }],
                stop_limit: None,
            }
        };
        std::future::ready(self.facts().map(overview)).boxed_local()
    }

    fn spawn(&self, command: Vec<String>, _: Option<u32>) -> LocalBoxFuture<'_, Result<Pipe>> {
        async move {
            match &command[..] {
                [program, verb, ..] if program == USHER && verb == "describe" => self.describe().await,
                [program, arguments @ ..] if program == "gdb" => self.start_gdb(arguments).await,
                _ => bail!("this is a core dump, and has no guest"),
            }
        }
        .boxed_local()
    }

    fn as_core(&self) -> Option<&SavedCore> {
        Some(self)
    }
}
