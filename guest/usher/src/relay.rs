//! Joins stdin and stdout to a socket.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use anyhow::Result;
use rustix::net::{Shutdown, shutdown};

/// Rust's own stdout holds back what follows the last newline.
pub fn raw_stdout() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

/// Returns when the peer closes its side. At the end of stdin we close ours, and the peer then has
/// `patience` to follow.
pub fn relay(socket: impl Into<OwnedFd>, patience: Option<Duration>) -> Result<()> {
    let incoming = File::from(socket.into());
    let outgoing = incoming.try_clone()?;
    std::thread::spawn(move || {
        let _ = copy(io::stdin(), &outgoing);
        let _ = shutdown(&outgoing, Shutdown::Write);
        if let Some(patience) = patience {
            std::thread::sleep(patience);
            let _ = shutdown(&outgoing, Shutdown::Both);
        }
    });
    match copy(&incoming, raw_stdout()?) {
        // A peer that closes with our bytes unread has still only closed.
        Err(error) if error.kind() != ErrorKind::ConnectionReset => Err(error.into()),
        _ => Ok(()),
    }
}

/// `io::copy` would splice, which locks the pipe against its other end while the socket is silent.
pub fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => to.write_all(&buffer[..count])?,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
