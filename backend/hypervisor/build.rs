//! Compiles the BPF program, and links libelf in, so that a host needs no compiler and no library.

use std::{env, path::PathBuf, process::Command};

const SOURCE: &str = "src/inventory.bpf.c";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    link_libelf();
    let variable = |name: &str| PathBuf::from(env::var_os(name).expect("cargo sets it"));
    let status = Command::new("clang")
        .args(["--target=bpf", "-O2", "-g", "-fdebug-compilation-dir=.", "-Wall", "-c", SOURCE, "-I"])
        .arg(variable("DEP_BPF_INCLUDE"))
        .arg("-o")
        .arg(variable("OUT_DIR").join("inventory.bpf.o"))
        .status();
    assert!(status.expect("clang must be installed").success(), "cannot compile {SOURCE}");
}

/// Statically, with what it needs itself. libbpf's own request for it then finds nothing left to link.
fn link_libelf() {
    let missing = "libelf's development files must be installed";
    let libelf = pkg_config::Config::new().statik(true).cargo_metadata(false).probe("libelf").expect(missing);
    println!(
        "cargo::rustc-link-search=native={}",
        pkg_config::get_variable("libelf", "libdir").expect(missing)
    );
    for library in libelf.libs.iter().filter(|library| *library != "pthread") {
        println!("cargo::rustc-link-lib=static={library}");
    }
}
