//! The event loop. It never blocks on one session, and sleeps when nothing happens.

use std::collections::BTreeMap;
use std::os::fd::AsFd;

use anyhow::Result;
use grapnel_wire::{Action, Decoder, Event, MAX_CHUNK, StreamId, ToAgent, ToHost, encode};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{read, retry_on_intr, write};
use rustix::stdio::{stdin, stdout};

use crate::children::Children;
use crate::processes;
use crate::session::Session;

type Sessions = BTreeMap<StreamId, Session>;

/// Returns at the end of the channel, having hung every session up.
pub fn serve(children: &mut Children) -> Result<()> {
    let (mut sessions, mut decoder, mut buffer) =
        (Sessions::new(), Decoder::default(), vec![0; 2 * MAX_CHUNK]);
    loop {
        let (channel_ready, child_ended, ready) = wait(&sessions, children)?;
        if channel_ready {
            match read(stdin(), &mut buffer)? {
                0 => return Ok(()),
                count => decoder.push(&buffer[..count]),
            }
            while let Some(ToAgent(id, action)) = decoder.pop()? {
                act(id, action, &mut sessions)?;
            }
        }
        while child_ended && let Some((pid, code)) = children.reap() {
            sessions.values_mut().for_each(|session| session.note_exit(pid, code));
        }
        let mut finished = Vec::new();
        for (id, session) in &mut sessions {
            if session.advance(ready.contains(id), &mut buffer[..MAX_CHUNK], |event| send(*id, event))? {
                finished.push(*id);
            }
        }
        sessions.retain(|id, _| !finished.contains(id));
    }
}

/// Says whether the channel has input, whether a child has ended, and which sessions have output.
fn wait(sessions: &Sessions, children: &Children) -> Result<(bool, bool, Vec<StreamId>)> {
    let interests: Vec<_> = sessions
        .iter()
        .flat_map(|(id, session)| session.interests().map(|(fd, flags)| (*id, fd, flags)))
        .collect();
    let own = [stdin(), children.as_fd()].map(|fd| (fd, PollFlags::IN));
    let all = own.into_iter().chain(interests.iter().map(|(_, fd, flags)| (*fd, *flags)));
    let mut fds: Vec<PollFd> = all.map(|(fd, flags)| PollFd::from_borrowed_fd(fd, flags)).collect();
    retry_on_intr(|| poll(&mut fds, None))?;
    let is_ready = |fd: &PollFd| !fd.revents().is_empty();
    let ready =
        interests.iter().zip(&fds[own.len()..]).filter(|(_, fd)| is_ready(fd)).map(|((id, ..), _)| *id);
    Ok((is_ready(&fds[0]), is_ready(&fds[1]), ready.collect()))
}

fn act(id: StreamId, action: Action, sessions: &mut Sessions) -> Result<()> {
    let refuse = |error: anyhow::Error| send(id, Event::Refused(format!("{error:#}")));
    match action {
        Action::ListProcesses => send(id, Event::Processes(processes::list())).or_else(refuse),
        Action::Run(command) => {
            Session::start(&command).map(|session| _ = sessions.insert(id, session)).or_else(refuse)
        }
        Action::HangUp => {
            sessions.remove(&id);
            Ok(())
        }
        // It may cross with the session's end.
        action => {
            sessions.get_mut(&id).into_iter().for_each(|session| session.act(&action));
            Ok(())
        }
    }
}

/// Blocks only briefly: the host always reads, since the windows bound what we may send.
fn send(id: StreamId, event: Event) -> Result<()> {
    let frame = encode(&ToHost::Stream(id, event))?;
    let mut rest = &frame[..];
    while !rest.is_empty() {
        rest = &rest[retry_on_intr(|| write(stdout(), rest))?..];
    }
    Ok(())
}
