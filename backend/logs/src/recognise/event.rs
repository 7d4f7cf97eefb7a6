//! Gathers the lines that belong to one failure.

use super::level::has_level;
use super::opening::{Form, Opening, kernel_message, opening, without_relay};
use super::record;
use super::transcript::{MAX_LINE_BYTES, Transcript};
use crate::expression::expressions;
use crate::text::{first_bytes, printable};

/// How many lines of no known shape, such as those of a long message, may lie within an event.
const MAX_UNDECIDED_LINES: usize = 16;
/// With more than this before its telling words, a line is shown from there on.
const MAX_PREAMBLE_BYTES: usize = 200;
/// A shorter message could recur by chance.
const MIN_ECHO_BYTES: usize = 3;

expressions! {
    /// Lines that mean nothing unless they continue an event.
    SEQUEL = [
        r#"^ +(?:at \S|File ".*, in |\.\.\. \d+ |\S+\.(?:go|s):\d+)"#,
        r"^(?:Caused by:|Node\.js v\d|Require stack:|\(Use `node --trace)",
        r"^(?:[Ss]tack backtrace:|note: run with `RUST_|note: Some details|fatal runtime error: )",
        r"^(?:goroutine \d+ .*\]:$|\[signal SIG|runtime stack:|exit status \d+$)",
        r"^(?:Current thread|Thread) 0x.*most recent call first",
    ];
    PYTHON_CHAIN = ["^During handling of the above exception", "^The above exception was the direct cause"];
    PYTHON_PLACE = [r#"^  File "[^"]+", line \d+$"#];
    /// The last line of a traceback, whatever the class is called.
    PYTHON_EXCEPTION = [r"^(?:[\w<>]+\.)+\w+(?:$|: )", r"^[A-Z]\w*(?:$|: )"];
    /// awslambdaric puts the exception above its traceback.
    LAMBDA_PYTHON = [r"^\[ERROR\] [A-Za-z_][\w.]*(?:: |(?:Error|Exception)$)"];
    GO_CALL = [r"^\S+\(.*\)$", "^created by "];
    NODE_CARET = [r"^ *\^+$"];
    INDENTED_OPENING = [r"^ +(?:INFO|WARN|ERROR) ", r"^  \+ Exception Group"];
    KERNEL_DETAIL = [
        r"^(?: |[A-Z][A-Z0-9]{1,3}: |Code: |Call Trace:|Hardware name: |Workqueue: |Tainted: )",
        r"^(?:Modules linked in:|Kernel Offset: |Rebooting in |---\[ end )",
    ];
}

pub enum Fit {
    Part,
    /// It is part of the event if a later line is.
    Undecided,
    /// The event is over.
    Foreign,
}

/// What the lines so far let us expect.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    Trace,
    /// A traceback or an exception may follow.
    Cause,
    /// A traceback follows the exception that it belongs to.
    LambdaTraceback,
    LambdaFrames,
    PythonException,
    RustMessage,
    NodeCaret,
    NodeException,
    Goroutines,
}

pub struct Event {
    form: Form,
    next: Next,
    headline: String,
    text: Transcript,
    undecided: Vec<String>,
    /// It has been joined by the same failure in another form.
    has_echo: bool,
}

impl Event {
    pub fn open(whole: &str, Opening { form, at }: Opening) -> Self {
        let line = if form == Form::Matched { whole } else { without_relay(whole) };
        let at = at.saturating_sub(whole.len() - line.len());
        let next = match form {
            Form::Traceback => Next::PythonException,
            Form::RustPanic if line.ends_with(':') => Next::RustMessage,
            Form::NodeExcerpt => Next::NodeCaret,
            Form::Logged if LAMBDA_PYTHON.is_match(line) => Next::LambdaTraceback,
            Form::Logged | Form::Matched => Next::Cause,
            _ => Next::Trace,
        };
        let (text, undecided) = Default::default();
        let mut event = Self { form, next, headline: String::new(), text, undecided, has_echo: false };
        let shown = if at > MAX_PREAMBLE_BYTES { &line[at..] } else { line };
        let headline = match next {
            Next::LambdaTraceback => shown.trim_start_matches("[ERROR] "),
            _ => kernel_message(shown).unwrap_or(shown),
        };
        let layout = matches!(form, Form::Record | Form::Logged).then(|| record::lay_out(line)).flatten();
        if let Some(layout) = layout {
            event.name(layout.headline.as_deref().unwrap_or(headline));
            layout.text.lines().for_each(|line| event.text.push(line));
            event.next = Next::Trace;
        } else {
            event.name(headline);
            event.text.push(if line.len() > MAX_LINE_BYTES { shown } else { line });
        }
        event
    }

    /// Takes all of `text` as one event, whatever it looks like.
    pub fn reported(text: &str) -> Self {
        let text = printable(text);
        let mut lines = text.trim().lines().map(str::trim_end);
        let first = lines.next().unwrap_or("A failure was reported");
        let mut event = Self::open(first, opening(first).unwrap_or(Opening { form: Form::Matched, at: 0 }));
        for line in lines {
            if !matches!(event.offer(line, opening(line)), Fit::Part) {
                event.undecided.clear();
                event.text.push(line);
            }
        }
        event
    }

    pub fn headline(&self) -> &str {
        &self.headline
    }

    pub fn text(&self) -> &str {
        self.text.as_str()
    }

    /// Whether the line that says what went wrong has come.
    pub fn has_headline(&self) -> bool {
        !matches!(
            self.next,
            Next::PythonException | Next::RustMessage | Next::NodeCaret | Next::NodeException
        )
    }

    /// A path with a line number is no failure until Node's excerpt follows.
    pub fn is_failure(&self) -> bool {
        self.next != Next::NodeCaret
    }

    /// `opening` is what `line` would start by itself.
    pub fn offer(&mut self, whole: &str, opening: Option<Opening>) -> Fit {
        let (line, form) = (without_relay(whole), opening.map(|opening| opening.form));
        let belongs = match kernel_message(line) {
            message if self.form == Form::Kernel => is_kernel_detail(message.unwrap_or(line), form),
            // The kernel writes to the console in the middle of anything.
            Some(_) if form.is_none() => return Fit::Undecided,
            Some(_) => false,
            None => !line.is_empty() && (self.take_expected(line, form) || self.take_trace(line)),
        };
        if belongs {
            self.undecided.drain(..).for_each(|line| self.text.push(&line));
            self.text.push(line);
            Fit::Part
        } else if let Some(opening) = opening {
            if self.take_echo(whole, opening) { Fit::Part } else { Fit::Foreign }
        } else {
            self.hold(line)
        }
    }

    fn take_expected(&mut self, line: &str, form: Option<Form>) -> bool {
        let is_adjacent = self.is_adjacent();
        let (next, headline) = match (self.next, form) {
            (Next::RustMessage, _) => (Next::Trace, Some(format!("{} {line}", self.headline))),
            (Next::NodeCaret, _) if NODE_CARET.is_match(line) => (Next::NodeException, None),
            (Next::NodeException, _) => (Next::Trace, Some(line.to_owned())),
            (Next::LambdaTraceback, Some(Form::Traceback)) => (Next::LambdaFrames, None),
            (Next::Cause, Some(Form::Traceback)) if is_adjacent => (Next::PythonException, None),
            (Next::Cause | Next::LambdaTraceback | Next::LambdaFrames, Some(Form::Exception))
                if is_adjacent =>
            {
                (Next::Trace, Some(line.to_owned()))
            }
            (Next::PythonException, _) => {
                // An exception group is drawn in a frame.
                let line = line.strip_prefix("  | ").unwrap_or(line);
                let could_be_one = is_adjacent && PYTHON_EXCEPTION.is_match(line) && !starts_with_level(line);
                if form != Some(Form::Exception) && !could_be_one {
                    return false;
                }
                (Next::Trace, Some(line.to_owned()))
            }
            (Next::Goroutines, None | Some(Form::Matched)) if is_adjacent && GO_CALL.is_match(line) => {
                return true;
            }
            _ if PYTHON_CHAIN.is_match(line) => (Next::Cause, None),
            _ => return false,
        };
        self.next = next;
        if let Some(headline) = headline {
            self.name(&headline);
        }
        true
    }

    fn take_trace(&mut self, line: &str) -> bool {
        if self.next == Next::NodeCaret {
            return self.undecided.is_empty() && line.starts_with(' ') && !self.text().contains('\n');
        }
        if SEQUEL.is_match(line) {
            if line.starts_with("goroutine ") {
                self.next = Next::Goroutines;
            } else if self.next == Next::Cause {
                self.next = Next::Trace;
            }
            return true;
        }
        let is_indented = line.starts_with(' ') && !INDENTED_OPENING.is_match(line);
        // Python reports a syntax error in the main file without a traceback.
        let is_syntax_error = self.next == Next::Trace && PYTHON_PLACE.is_match(line);
        self.is_adjacent() && (is_indented && !is_syntax_error || line == "}")
    }

    /// Takes `line` if it tells of this same failure in another form.
    fn take_echo(&mut self, line: &str, opening: Opening) -> bool {
        let may_echo = match (self.form, opening.form) {
            (first, second) if first == second || self.has_echo => false,
            (Form::Kernel | Form::Fatal, Form::Signal) => true,
            (Form::Record, _) | (_, Form::Record) | (Form::RustPanic, Form::Logged) => true,
            _ => false,
        };
        if !may_echo {
            return false;
        }
        let echo = Self::open(line, opening);
        self.has_echo = opening.form == Form::Signal || self.quotes(&echo) || echo.quotes(self);
        if self.has_echo {
            if self.form == Form::Logged {
                self.name(&echo.headline);
            }
            self.next = Next::Trace;
            self.undecided.clear();
            echo.text().lines().for_each(|line| self.text.push(line));
        }
        self.has_echo
    }

    fn quotes(&self, other: &Self) -> bool {
        let message = other.headline.rsplit(": ").next().unwrap_or_default();
        message.len() >= MIN_ECHO_BYTES && self.text().contains(message)
    }

    fn hold(&mut self, line: &str) -> Fit {
        // Python prints a traceback line by line, so another thread may log in the middle of it.
        let is_next_entry = has_level(line) && self.next != Next::PythonException;
        let limit = if self.next == Next::NodeCaret { 1 } else { MAX_UNDECIDED_LINES };
        if is_next_entry || self.undecided.len() == limit {
            return Fit::Foreign;
        }
        self.undecided.push(first_bytes(line, MAX_LINE_BYTES).to_owned());
        Fit::Undecided
    }

    fn is_adjacent(&self) -> bool {
        self.undecided.iter().all(String::is_empty)
    }

    fn name(&mut self, headline: &str) {
        self.headline = first_bytes(headline.trim(), MAX_LINE_BYTES).to_owned();
    }
}

fn starts_with_level(line: &str) -> bool {
    line.split(':').next().is_some_and(has_level)
}

fn is_kernel_detail(message: &str, form: Option<Form>) -> bool {
    let is_own_failure = form.is_some_and(|form| form != Form::Matched) && !message.starts_with("---[ end ");
    KERNEL_DETAIL.is_match(message) && !is_own_failure && !has_level(message)
}
