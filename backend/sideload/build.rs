//! Builds the guest's two programs, which the backend embeds.

use std::path::{Path, PathBuf};
use std::{env, process::Command};

const TARGET: &str = "x86_64-unknown-linux-gnu";

fn main() {
    let guest = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../guest");
    for part in ["abi", "agent", "loader", "wire"] {
        println!("cargo::rerun-if-changed={}", guest.join(part).display());
    }

    // Kernel code may touch neither the vector registers nor the stack below its pointer.
    let kernel_code = [
        "-Ctarget-feature=-sse,-sse2",
        "-Cno-redzone=yes",
        "-Cforce-frame-pointers=yes",
        "-Crelro-level=off",
    ];
    let script = format!("-Clink-arg=-T{}", guest.join("loader/image.ld").display());
    let flat = "-Clink-arg=-Wl,--no-undefined,-Bsymbolic,--build-id=none,--oformat=binary";
    let arguments = [
        "-p=grapnel-loader",
        "--features=image",
        "--crate-type=cdylib",
        "--",
        "-Clink-arg=-nostdlib",
        flat,
        &script,
    ];
    let loader = build("loader", &kernel_code, &arguments).join("libgrapnel_loader.so");
    println!("cargo::rustc-env=GRAPNEL_LOADER={}", loader.display());

    let static_program = ["-Ctarget-feature=+crt-static", "-Crelocation-model=static"];
    let agent = build("guest", &static_program, &["-p=grapnel-agent"]).join("grapnel-agent");
    println!("cargo::rustc-env=GRAPNEL_AGENT={}", agent.display());
}

/// Returns the folder of the result.
fn build(profile: &str, flags: &[&str], arguments: &[&str]) -> PathBuf {
    // Not OUT_DIR, of which the build, the lints and the fuzzer each have their own.
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/embedded").join(profile);
    let status = Command::new(env!("CARGO"))
        .args(["rustc", "--target", TARGET, "--profile", profile, "--target-dir"])
        .arg(&folder)
        .args(arguments)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        // Set when clippy runs us, which lints those crates by itself.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status();
    assert!(status.expect("cargo can run").success(), "cannot build {}", arguments[0]);
    folder.join(TARGET).join(profile)
}
