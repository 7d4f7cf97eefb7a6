//! For a guest with no driver for the disk: a process between the agent and the channel, which
//! reads the image over the channel and serves its files through FUSE.
//!
//! The agent could not do this itself, since it would wait on its own root.

use std::collections::VecDeque;
use std::error::Error;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write, stdin, stdout};
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use anyhow::Result;
use ext4_view::Ext4Read;
use grapnel_wire::{Action, Decoder, IMAGE_BLOCK, ToAgent, ToHost, encode};
use nix::unistd::{ForkResult, fork};
use rustix::stdio::{dup2_stdin, dup2_stdout};

use super::files;

const CACHED_BLOCKS: usize = 8;

/// Returns in a child process, which goes on as the agent. The parent is the relay, and ends with it.
pub fn interpose(fuse: File) -> Result<()> {
    let ((agent_input, to_agent), (from_agent, agent_output)) = (io::pipe()?, io::pipe()?);
    // SAFETY: the agent has one thread.
    if let ForkResult::Child = unsafe { fork() }? {
        dup2_stdin(agent_input)?;
        return Ok(dup2_stdout(agent_output)?);
    }
    drop((agent_input, agent_output));
    let _ = relay(fuse, to_agent, from_agent);
    std::process::exit(0)
}

fn relay(fuse: File, mut to_agent: PipeWriter, from_agent: PipeReader) -> Result<()> {
    let ((new_block, blocks), (new_frame, frames)) = (channel(), channel::<Vec<u8>>());
    // The agent may be waiting for a file, so its input must not hold up the blocks.
    thread::spawn(move || frames.iter().try_for_each(|frame| to_agent.write_all(&frame)));
    thread::spawn(move || -> Result<()> {
        let mut decoder = Decoder::default();
        while let Some(message) = decoder.read(stdin().lock())? {
            match message {
                ToAgent(_, Action::ImageBlock(bytes)) => new_block.send(bytes)?,
                message => new_frame.send(encode(&message)?)?,
            }
        }
        Ok(())
    });
    thread::spawn(move || files::serve(Image { blocks, cache: VecDeque::new() }, fuse));

    let mut decoder = Decoder::default();
    while let Some(message) = decoder.read(&from_agent)? {
        send(&message)?;
    }
    Ok(())
}

fn send(message: &ToHost) -> io::Result<()> {
    let mut channel = stdout().lock();
    channel.write_all(&encode(message)?)?;
    channel.flush()
}

struct Image {
    blocks: Receiver<Vec<u8>>,
    /// By number, the latest last.
    cache: VecDeque<(u64, Vec<u8>)>,
}

impl Image {
    fn block(&mut self, number: u64) -> Result<&[u8]> {
        let cached = self
            .cache
            .iter()
            .position(|(cached, _)| *cached == number)
            .and_then(|index| self.cache.remove(index));
        let entry = match cached {
            Some(entry) => entry,
            None => send(&ToHost::ReadImage(number))
                .map(|()| self.blocks.recv().map(|bytes| (number, bytes)))??,
        };
        self.cache.drain(..self.cache.len().saturating_sub(CACHED_BLOCKS - 1));
        Ok(&self.cache.push_back_mut(entry).1)
    }
}

impl Ext4Read for Image {
    fn read(&mut self, mut start: u64, mut into: &mut [u8]) -> Result<(), Box<dyn Error + Send + Sync>> {
        while !into.is_empty() {
            let block = self.block(start / IMAGE_BLOCK)?;
            let rest = block
                .get((start % IMAGE_BLOCK) as usize..)
                .filter(|rest| !rest.is_empty())
                .ok_or("the image ends early")?;
            start += into.write(rest)? as u64;
        }
        Ok(())
    }
}
