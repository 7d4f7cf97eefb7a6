//! `java-snapshots`: loads the snapshot agent, and joins stdin and stdout to it.
//!
//! They talk through two named pipes, since Java 8 has no Unix sockets. However we end, the agent
//! reads the end of its input, and puts the classes back.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SigSet, Signal};
use rustix::fs::{CWD, Mode, OFlags, fcntl_setfl, mkfifoat};

use super::attach::{self, Jvm, NO_TMP, Temporary};
use crate::process::Process;
use crate::relay::{copy, raw_stdout};

/// From the directory above ours.
const JARS: &str = "share/grapnel/java";

pub fn snapshots(process: &Process) -> Result<()> {
    let jvm = Jvm::examine(process)?;
    ensure!(
        jvm.options.flag("EnableDynamicAgentLoading") != Some(false),
        "it was started with -XX:-EnableDynamicAgentLoading; deploy it without that option, or with JDWP"
    );
    ensure!(
        has_instrument_module(process)?,
        "its Java runtime lacks the module java.instrument; add that to jlink's --add-modules"
    );
    // The kernel frees this name when we end.
    let name = SocketAddr::from_abstract_name(format!("grapnel-java-{}", process.pid))?;
    let _claim = UnixDatagram::bind_addr(&name)
        .ok()
        .context("another debug session has snapshot points in it; stop that one first")?;

    let jars = std::env::current_exe()?.with_file_name("..").join(JARS);
    let read = |name| fs::read(jars.join(name)).context("the tools image has no Java agent");
    let jars = [("entry.jar", read("entry.jar")?), ("snapshots.jar", read("snapshots.jar")?)];
    // A hang-up must not end us while our files are in /tmp.
    let hang_up = SigSet::from(Signal::SIGHUP);
    hang_up.thread_block()?;
    let (commands, reports) = jvm.as_owner(|| load(&jvm, &format!(".grapnel-{}-", process.pid), &jars))?;
    hang_up.thread_unblock()?;

    std::thread::spawn(move || copy(io::stdin(), commands));
    Ok(copy(reports, raw_stdout()?)?)
}

/// The JVM gets copies of the jars, since the tools disk vanishes at the detach.
fn load(jvm: &Jvm, prefix: &str, jars: &[(&str, Vec<u8>)]) -> Result<(File, File)> {
    let socket = jvm.connect()?;
    let mut files = Vec::new();
    let mut claim = |name: &str| {
        let path = format!("{prefix}{name}");
        let _ = fs::remove_file(&path);
        files.push(Temporary(path.clone()));
        path
    };
    for (name, bytes) in jars {
        let file = File::options().write(true).create_new(true).mode(0o600).open(claim(name));
        file.and_then(|mut file| file.write_all(bytes)).context(NO_TMP)?;
    }
    let mut pipe = |name, flags| -> Result<File> {
        let path = claim(name);
        mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR).context(NO_TMP)?;
        Ok(rustix::fs::open(&path, flags | OFlags::NOFOLLOW, Mode::empty())?.into())
    };
    // Neither waits for the other end.
    let (commands, reports) = (pipe("commands", OFlags::RDWR)?, pipe("reports", OFlags::NONBLOCK)?);

    let agent = format!("/tmp/{prefix}entry.jar=/tmp/{prefix}");
    let reply = attach::call(socket, "load", &["instrument", "false", &agent])?;
    let outcome = reply.trim().trim_start_matches("return code: ");
    ensure!(outcome == "0", "it could not load our agent, and its log may say why: {outcome}");
    fcntl_setfl(&reports, OFlags::empty())?;
    Ok((commands, reports))
}

fn has_instrument_module(process: &Process) -> Result<bool> {
    let mappings = process.mappings()?;
    let jvm = mappings.iter().find(|mapping| mapping.name.ends_with("/libjvm.so"));
    let libraries = jvm.and_then(|jvm| Path::new(&jvm.name).ancestors().nth(2)).context("it is no JVM")?;
    Ok(process.open_file(libraries.join("libinstrument.so"), OFlags::PATH).is_ok())
}
