//! `profile`: where a process spends its CPU time, as folded stacks. It is never stopped.

mod code;
mod sampler;

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use self::code::Code;
use self::sampler::{RATE, Sampler};
use crate::process::Process;

const DRAIN_INTERVAL: Duration = Duration::from_millis(40);

pub fn native(process: &Process, seconds: u64) -> Result<()> {
    let mut code = Code::of(process)?;
    let mut sampler = Sampler::start().context("the guest's kernel cannot take samples")?;
    let (end, mut counts) = (Instant::now() + Duration::from_secs(seconds), HashMap::<Vec<u64>, u64>::new());
    while Instant::now() < end {
        std::thread::sleep(DRAIN_INTERVAL);
        sampler.drain(process.pid, |sample| *counts.entry(code.unwind(sample)).or_default() += 1);
    }
    drop(sampler);

    let mut folded = BTreeMap::<String, u64>::new();
    for (stack, count) in counts {
        let frames: Vec<String> = stack.iter().rev().flat_map(|address| code.describe(*address)).collect();
        *folded.entry(frames.join(";")).or_default() += count;
    }
    let mut output = std::io::stdout().lock();
    Ok(folded.iter().try_for_each(|(stack, count)| writeln!(output, "{stack} {count}"))?)
}

pub fn python(process: &Process, seconds: u64) -> Result<()> {
    // In a container, only the GIL tells py-spy which thread is busy. It talks on stdout.
    let script = r#"{ said=$(py-spy record --nonblocking --gil --full-filenames -f raw -o /proc/self/fd/3 "$@" 2>&1); } 3>&1 ||
        echo "grapnel: py-spy: $(echo "$said" | grep -m1 Error)" >&2"#;
    let options =
        [format!("--pid={}", process.pid), format!("--duration={seconds}"), format!("--rate={RATE}")];
    Err(Command::new("sh").args(["-c", script, "sh"]).args(options).exec().into())
}
