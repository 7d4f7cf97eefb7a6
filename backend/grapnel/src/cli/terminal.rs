//! The user's terminal.

use std::io::{IsTerminal, stderr};

use anyhow::Result;
use rustix::stdio::stdin;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use crate::api::TerminalSize;

pub fn size() -> TerminalSize {
    let size = tcgetwinsize(stdin()).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    size.map_or(TerminalSize { rows: 24, columns: 80 }, |size| TerminalSize {
        rows: size.ws_row.into(),
        columns: size.ws_col.into(),
    })
}

/// Passes every key to the guest, until dropped.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> Result<Self> {
        let usual = tcgetattr(stdin())?;
        let mut raw = usual.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(usual))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}

/// One line that says what we are waiting for, and is wiped when dropped.
pub struct StatusLine(());

impl StatusLine {
    pub fn open() -> Option<Self> {
        stderr().is_terminal().then_some(()).map(Self)
    }

    pub fn show(&self, text: &str) {
        eprint!("\r\x1b[K{text}");
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.show("");
    }
}

/// Lines from a guest or a backend, without what would give orders to a terminal.
pub fn harmless(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && !matches!(letter, '\n' | '\t'), " ")
}
