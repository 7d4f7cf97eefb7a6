//! What a VM is called, which pod it belongs to and where its output goes, learnt from `/proc` and
//! the host's files alone.
//!
//! A pod's uid and the log sources decide who may do what, so they come only from the kernel and
//! from root's files. Names come from anyone who can start a VM, and prove nothing.

mod bundle;
mod cgroup;
mod command_line;
mod function;
mod host;
mod hypervisor;
mod identity;
mod kubelet;
mod output;
mod platforms;
mod process;

use std::io;
use std::sync::LazyLock;

pub use function::{BadFunctionPattern, FunctionPattern};
use grapnel_logs::Source;
pub use host::Host;
pub use identity::Identity;

static THIS_HOST: LazyLock<Host> = LazyLock::new(|| Host::at("/"));

/// Names the VM that the process `pid` runs. Fails only if the process is gone.
pub fn identify(pid: u32, functions: &FunctionPattern) -> io::Result<Identity> {
    THIS_HOST.identify(pid, functions)
}

/// Where the output of that VM can be read without taking it from anyone.
pub fn log_sources(pid: u32, identity: &Identity) -> Vec<Source> {
    THIS_HOST.log_sources(pid, identity)
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() }
}
