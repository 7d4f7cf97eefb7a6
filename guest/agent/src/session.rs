//! One command, on pipes or on a pty.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use grapnel_wire::{Action, CHUNKS_PER_ACKNOWLEDGEMENT, Command, Event, Receipts, TerminalSize, WINDOW};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use rustix::event::PollFlags;
use rustix::io::{Errno, ioctl_fionbio, read, write};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{InputModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};

use crate::launch::launch;

const CONTROL_D: u8 = 4;

pub struct Session {
    pid: Pid,
    exit_code: Option<u8>,
    is_terminal: bool,
    /// `None` once closed, like each output.
    input: Option<OwnedFd>,
    outputs: [Option<OwnedFd>; 2],
    unwritten: VecDeque<Vec<u8>>,
    input_ended: bool,
    receipts: Receipts,
    /// The chunks of output that we may yet send.
    credit: u32,
}

impl Session {
    pub fn start(command: &Command) -> Result<Self> {
        let (theirs, input, outputs) = match &command.terminal {
            Some(terminal) => {
                let (master, slave) = open_pty(terminal.size).context("cannot open a pty in the guest")?;
                ([slave.try_clone()?, slave.try_clone()?, slave], master.try_clone()?, [Some(master), None])
            }
            None => {
                let pipe = || pipe_with(PipeFlags::CLOEXEC);
                let ((stdin, input), (output, stdout), (errors, stderr)) = (pipe()?, pipe()?, pipe()?);
                ([stdin, stdout, stderr], input, [Some(output), Some(errors)])
            }
        };
        outputs.iter().flatten().chain([&input]).try_for_each(|fd| ioctl_fionbio(fd, true))?;
        let pid = launch(command, theirs)?;
        Ok(Self {
            pid,
            exit_code: None,
            is_terminal: command.terminal.is_some(),
            input: Some(input),
            outputs,
            unwritten: VecDeque::new(),
            input_ended: false,
            receipts: Receipts::default(),
            credit: WINDOW,
        })
    }

    pub fn act(&mut self, action: &Action) {
        match action {
            Action::Input(bytes) => self.unwritten.push_back(bytes.clone()),
            Action::EndInput => self.input_ended = true,
            Action::Resize(size) => self.input.iter().for_each(|pty| _ = resize(pty, *size)),
            Action::Acknowledge => self.credit += CHUNKS_PER_ACKNOWLEDGEMENT,
            Action::ListProcesses | Action::Run(_) | Action::HangUp | Action::ImageBlock(_) => {}
        }
    }

    pub fn note_exit(&mut self, pid: Pid, code: u8) {
        if pid == self.pid {
            self.exit_code.get_or_insert(code);
        }
    }

    pub fn interests(&self) -> impl Iterator<Item = (BorrowedFd<'_>, PollFlags)> {
        let input =
            self.input.iter().filter(|_| !self.unwritten.is_empty()).map(|fd| (fd.as_fd(), PollFlags::OUT));
        input.chain(
            self.outputs.iter().flatten().filter(|_| self.credit > 0).map(|fd| (fd.as_fd(), PollFlags::IN)),
        )
    }

    /// Moves what can be moved without blocking, and says whether the session is over.
    pub fn advance(
        &mut self,
        ready: bool,
        buffer: &mut [u8],
        mut send: impl FnMut(Event) -> Result<()>,
    ) -> Result<bool> {
        while self.write_chunk() {
            if self.receipts.note() {
                send(Event::Acknowledge)?;
            }
        }
        if self.input_ended
            && self.unwritten.is_empty()
            && let Some(input) = self.input.take()
            && self.is_terminal
        {
            let _ = write(input, &[CONTROL_D]);
        }

        // A background job may hold a pty for ever, so its end is when the command has no more to say.
        let draining = self.is_terminal && self.exit_code.is_some();
        for (output, event) in self.outputs.iter_mut().zip([Event::Stdout, Event::Stderr]) {
            while let Some(fd) = output.as_ref().filter(|_| self.credit > 0 && (ready || draining)) {
                match read(fd, &mut *buffer) {
                    Ok(count @ 1..) => {
                        self.credit -= 1;
                        send(event(buffer[..count].to_vec()))?;
                    }
                    Err(Errno::AGAIN) if !draining => {}
                    _ => *output = None,
                }
                if !draining {
                    break;
                }
            }
        }
        match (self.exit_code, &self.outputs) {
            (Some(code), [None, None]) => send(Event::Exited(code)).map(|()| true),
            _ => Ok(false),
        }
    }

    /// Returns whether a whole chunk is done with.
    fn write_chunk(&mut self) -> bool {
        let Some(chunk) = self.unwritten.front_mut() else { return false };
        match self.input.as_ref().map(|input| write(input, chunk)) {
            Some(Err(Errno::AGAIN)) => return false,
            Some(Ok(count)) if count < chunk.len() => {
                chunk.drain(..count);
                return false;
            }
            Some(Ok(_)) => {}
            // The command has closed its input, so the rest goes nowhere.
            _ => self.input = None,
        }
        self.unwritten.pop_front().is_some()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // It has no group of its own until it has run a little.
        if self.exit_code.is_none() {
            let _ = killpg(self.pid, Signal::SIGHUP).or_else(|_| kill(self.pid, Signal::SIGHUP));
        } else if self.outputs.iter().any(Option::is_some) {
            let _ = killpg(self.pid, Signal::SIGHUP);
        }
    }
}

fn open_pty(size: TerminalSize) -> Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    resize(&master, size)?;
    let mut settings = tcgetattr(&master)?;
    settings.input_modes |= InputModes::IUTF8;
    tcsetattr(&master, OptionalActions::Now, &settings)?;
    let slave = ioctl_tiocgptpeer(&master, flags)?;
    Ok((master, slave))
}

fn resize(pty: &OwnedFd, size: TerminalSize) -> rustix::io::Result<()> {
    tcsetwinsize(pty, Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 })
}
