//! A saved core in the place of a guest, so that the same session serves it.

use std::path::PathBuf;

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

    async fn describe(&self) -> Result<Pipe> {
        let report = serde_json::to_vec(&self.facts()?)?;
        let (theirs, mut ours) = duplex(report.len());
        ours.write_all(&report).await?;
        Ok(Pipe::new(theirs, async { Ok(()) }))
    }

    /// Gives gdb, and the files that it is to open.
    pub(crate) async fn start_gdb(
        &self,
        arguments: &'static [&str],
        symbols: Option<PathBuf>,
    ) -> Result<(Pipe, Value)> {
        let (tools, directory) = (self.tools.clone(), std::path::absolute(&self.directory)?);
        let program = in_root(&directory, &self.facts()?.executable)?;
        let symbols = symbols.unwrap_or_else(|| program.clone());
        let [core, root, program, debug] = [&directory.join(CORE), &directory.join(ROOT), &program, &symbols]
            .map(|path| path.display().to_string());
        let files = json!({ "core": core, "root": root, "program": program, "symbols": debug });
        let mut gdb =
            spawn_blocking(move || local_gdb::spawn(&tools, arguments, &[directory, symbols])).await??;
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
        Ok((Pipe::new(theirs, exit.map(|_| Ok(()))), files))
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
                _ => bail!("this is a core dump, and has no guest"),
            }
        }
        .boxed_local()
    }

    fn as_core(&self) -> Option<&SavedCore> {
        Some(self)
    }
}
