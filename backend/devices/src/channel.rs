//! Carries the channel between the window's rings and a socket to the server, which so sees only
//! well-formed messages.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, anyhow, ensure};
use grapnel_abi::ring::{Corrupt, Reader, Writer};
use grapnel_abi::window::Window;
use grapnel_wire::{Decoder, MAX_PROCESSES, ToHost, encode};

use crate::{Event, wait_readable};

/// Returns when the server closes the socket.
pub fn serve(window: &Window, doorbell: &Event, interrupt: &Event, mut server: &UnixStream) -> Result<()> {
    let (mut from_guest, mut to_guest) = (Reader::new(&window.to_host), Writer::new(&window.to_guest));
    let corrupt = |Corrupt| anyhow!("the guest has corrupted the channel");
    let (mut decoder, mut private_copy) = (Decoder::default(), Vec::new());
    loop {
        let bytes = from_guest.bytes().map_err(corrupt)?;
        private_copy.resize(bytes.len(), 0);
        // SAFETY: the span lies in the window. If the guest changes it meanwhile, we copy noise.
        unsafe { private_copy.as_mut_ptr().copy_from_nonoverlapping(bytes.cast(), bytes.len()) };
        if !bytes.is_empty() && from_guest.consume(bytes.len()) {
            interrupt.signal();
        }
        decoder.push(&private_copy);
        while let Some(message) = decoder.pop::<ToHost>().context("the guest has corrupted the channel")? {
            if let ToHost::Stream(_, grapnel_wire::Event::Processes(processes)) = &message {
                ensure!(processes.len() <= MAX_PROCESSES, "the guest has listed too many processes");
            }
            if server.write_all(&encode(&message)?).is_err() {
                return Ok(());
            }
        }

        let room = to_guest.room().map_err(corrupt)?;
        let sources = [server.as_fd(), doorbell.as_fd()];
        let first = usize::from(room.is_empty());
        // More may wait beyond the ring's end, with no doorbell to say so.
        let limit = (!from_guest.bytes().map_err(corrupt)?.is_empty()).then_some(std::time::Duration::ZERO);
        match wait_readable(&sources[first..], limit)?.map(|index| first + index) {
            // SAFETY: the span lies in the window, and only the kernel touches it through this slice.
            Some(0) => match server.read(unsafe { &mut *room }) {
                Ok(count @ 1..) => {
                    to_guest.commit(count);
                    interrupt.signal();
                }
                _ => return Ok(()),
            },
            Some(_) => doorbell.clear(),
            None => {}
        }
    }
}
