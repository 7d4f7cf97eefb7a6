//! Compiles the BPF program, so that users need no compiler.

use std::{env, path::PathBuf, process::Command};

const SOURCE: &str = "src/inventory.bpf.c";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let variable = |name: &str| PathBuf::from(env::var_os(name).expect("cargo sets it"));
    let status = Command::new("clang")
        .args(["--target=bpf", "-O2", "-g", "-fdebug-compilation-dir=.", "-Wall", "-c", SOURCE, "-I"])
        .arg(variable("DEP_BPF_INCLUDE"))
        .arg("-o")
        .arg(variable("OUT_DIR").join("inventory.bpf.o"))
        .status();
    assert!(status.expect("clang must be installed").success(), "cannot compile {SOURCE}");
}
