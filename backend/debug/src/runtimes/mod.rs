//! The languages that can be debugged: a module and a row in [`RUNTIMES`] for each.

mod go;
mod java;
mod native;
mod node;
mod python;

use anyhow::{Context, Result, ensure};
use futures_util::future::LocalBoxFuture;
use grapnel_wire::Facts;

use crate::debuggee::Debuggee;
use crate::editor::Editor;

/// The first that recognises a process debugs it.
const RUNTIMES: &[Runtime] =
    &[go::RUNTIME, java::RUNTIME, java::SNAPSHOTS, node::RUNTIME, python::RUNTIME, native::RUNTIME];

pub struct Runtime {
    /// What `runtime` in the `attach` request calls it.
    pub name: &'static str,
    pub debugger: &'static str,
    pub recognises: fn(&Facts) -> bool,
    /// Refuses what it cannot serve before it touches the process, attaches, tells the editor so,
    /// and serves it. It is dropped to detach, which ends the input of the debuggers that it started.
    pub debug: for<'a> fn(&'a Debuggee, &'a Editor) -> LocalBoxFuture<'a, Result<()>>,
}

/// By its own name, or its debugger's.
pub fn named(name: &str) -> Result<&'static Runtime> {
    let fits = |runtime: &&Runtime| {
        [runtime.name, runtime.debugger].iter().any(|own| own.eq_ignore_ascii_case(name.trim()))
    };
    RUNTIMES.iter().find(fits).with_context(|| {
        let names: Vec<_> = RUNTIMES.iter().map(|runtime| runtime.name).collect();
        format!("\"runtime\" must be one of {}, not {name:?}", names.join(", "))
    })
}

/// The user's choice, or else the best.
pub fn choose(facts: &Facts, chosen: Option<&'static Runtime>) -> Result<&'static Runtime> {
    let best = RUNTIMES.iter().find(|runtime| (runtime.recognises)(facts)).context("no debugger fits it")?;
    let runtime = chosen.unwrap_or(best);
    // The signal that wakes one runtime's debugger ends another's process.
    ensure!(
        (runtime.recognises)(facts),
        "it is no {} process; leave \"runtime\" out, or set it to {:?}",
        runtime.name,
        best.name
    );
    Ok(runtime)
}
