//! The lines that a failure starts with.

use std::sync::LazyLock;

use regex_automata::Input;

use super::level::error_level;
use crate::expression::{Expression, expressions};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Kernel,
    Traceback,
    RustPanic,
    /// The place of an uncaught error, above Node's excerpt of the source.
    NodeExcerpt,
    /// Lambda's JSON.
    Record,
    Exception,
    /// A runtime's last words, such as Go's panic.
    Fatal,
    /// A shell's word that a signal has ended a process.
    Signal,
    /// A log line that an exception may follow.
    Logged,
    /// A line that matches a user's pattern.
    Matched,
}

#[derive(Clone, Copy, Debug)]
pub struct Opening {
    pub form: Form,
    /// Where in the line the telling words start.
    pub at: usize,
}

impl Opening {
    fn after(self, length: usize) -> Self {
        Self { at: length + self.at, ..self }
    }
}

const GARBAGE: char = char::REPLACEMENT_CHARACTER;

/// The first that matches decides. Each alternative must contain one of `CLUE`.
const FORMS: [(Form, &[&str]); 9] = [
    (
        // The kernel's other errors are part of any boot.
        Form::Kernel,
        &[
            "Kernel panic - not syncing",
            r"\[\d+\]: segfault at ",
            r"\] (?:general protection fault|trap divide error|trap invalid opcode) ",
            "[Oo]ut of memory: Kill(?:ed)? process",
            "kernel BUG at ",
            r"Oops: (?:\d{4}|general protection fault|invalid opcode|divide error)",
        ],
    ),
    (Form::Traceback, &[r"Traceback \(most recent call last\):$", r#"^  File "[^"]+", line \d+$"#]),
    (Form::RustPanic, &[r"thread '[^']*'(?: \(\d+\))? panicked at "]),
    (Form::Record, &[r#""error(?:Type|Message)" ?: ?"[^"]"#]),
    (Form::NodeExcerpt, &[r"^(?:file://)?/\S+\.[cm]?[jt]s:\d+$", r"^node:[\w/]+:\d+$"]),
    (Form::Logged, &[r#"^Exception in thread [^"]"#, "^error: "]),
    (
        Form::Exception,
        &[r"^(?:[\w$]+\.)*[\w$]*(?:Error|Exception)(?:$|:| \[)", r#"Exception in thread ""#, "^Uncaught "],
    ),
    (
        Form::Fatal,
        &[
            "^panic: ",
            "panic: runtime error: ",
            "^fatal error: ",
            "http: panic serving ",
            r"^goroutine \d+ \[running\]:$",
            "^SIG(?:SEGV|ABRT|BUS|ILL|FPE|QUIT): ",
            "Fatal Python error: ",
            "^# A fatal error has been detected by the Java",
            "terminate called (?:after|without|recursively)",
            "' has overflowed its stack",
            r"^memory allocation of \d+ bytes failed",
            "Task timed out after ",
            "Runtime exited with error",
        ],
    ),
    (Form::Signal, &["Segmentation fault", r"\(core dumped\)"]),
];

static OPENINGS: LazyLock<Expression> =
    LazyLock::new(|| Expression::new(&FORMS.map(|(_, alternatives)| alternatives.join("|"))));

/// Plain words, and few enough for a vectorised search.
static CLUE: LazyLock<Expression> = LazyLock::new(|| {
    Expression::vectorised(&[
        "ERROR|FATAL|CRITICAL|PANIC|SEVERE|rror|atal|ritical|anic|evere|Exception|Uncaught",
        r#"Traceback|File "|\.js:|\.[cm]js:|\.ts:|\.[cm]ts:|node:|goroutine|vel":[56]"#,
        "SIG(?:SEGV|ABRT|BUS|ILL|FPE|QUIT)|Segmentation|segfault|dumped|protection|opcode|BUG at|Oops",
        "of memory|allocation of|overflowed|Task timed|terminate called",
    ])
});

expressions! {
    /// A timestamp, and on some kernels the task.
    KERNEL_PREFIX = [r"^\[ *\d+\.\d{6}\](?:\[ *[TC]\d+\])? ?"];
    /// What a guest's journald puts after the timestamp, when it copies a program's line to the console.
    PROGRAM_PREFIX = [r"^[\w.@()-]+\[\d+\]:(?: |$)"];
    /// A report that all is well.
    NO_ERROR = [r"^[Ee]rror: *(?:0|[Nn]one|null|<?nil>?|false|undefined)$"];
    /// Openings that need no start of a line, for where that is out of sight.
    BURIED = [
        r"(?:[A-Z][a-z]{1,20}){0,6}(?:Error|Exception)(?:: | \[|$)",
        r#"Exception in thread |panic: |fatal error: |\{ ?"error(?:Type|Message)""#,
        r"(?:ERROR|FATAL|CRITICAL|PANIC|SEVERE)\b",
    ];
}

/// Where, from `start` on, the next line may open a failure.
pub fn find_clue(text: &str, start: usize) -> Option<usize> {
    CLUE.find(Input::new(text).range(start..)).map(|clue| clue.start())
}

pub fn kernel_message(line: &str) -> Option<&str> {
    if !line.starts_with('[') {
        return None;
    }
    KERNEL_PREFIX.find(line).map(|prefix| &line[prefix.end()..])
}

/// The line as its program wrote it.
pub fn without_relay(line: &str) -> &str {
    let relayed =
        kernel_message(line).and_then(|message| Some(&message[PROGRAM_PREFIX.find(message)?.end()..]));
    // The kernel names a program in the same way.
    relayed.filter(|message| !message.starts_with("segfault at ")).unwrap_or(line)
}

pub fn opening(whole: &str) -> Option<Opening> {
    let line = without_relay(whole);
    let found = find_form(line).or_else(|| find_form_amid_garbage(line));
    let found = if kernel_message(line).is_some() {
        found.filter(|opening| opening.form == Form::Kernel)
    } else {
        let found = found.or_else(|| error_level(line).map(|at| Opening { form: Form::Logged, at }));
        found.filter(|_| !NO_ERROR.is_match(line))
    };
    found.map(|opening| opening.after(whole.len() - line.len()))
}

/// Invalid UTF-8 may be all that is left of another line.
fn find_form_amid_garbage(line: &str) -> Option<Opening> {
    if line.is_ascii() {
        return None;
    }
    let mut start = 0;
    line.split(GARBAGE).find_map(|part| {
        let found = find_form(part).map(|opening| opening.after(start));
        start += part.len() + GARBAGE.len_utf8();
        found
    })
}

/// The first opening in the middle of an overlong line, which has its own level if `has_level`.
pub fn buried_opening(text: &str, has_level: bool) -> Option<Opening> {
    find_clue(text, 0)?;
    let unanchored = find_form(text).filter(|opening| opening.at > 0 && opening.form != Form::Record);
    let buried = BURIED.find_iter(text).find_map(|found| {
        let words = &text[found.range()];
        let form = match find_form(words) {
            Some(opening) => opening.form,
            None if words.starts_with('{') => Form::Record,
            None if has_level => return None,
            None => Form::Logged,
        };
        Some(Opening { form, at: found.start() })
    });
    unanchored.into_iter().chain(buried).min_by_key(|opening| opening.at)
}

fn find_form(line: &str) -> Option<Opening> {
    let found = OPENINGS.find_iter(line).min_by_key(|found| found.pattern())?;
    Some(Opening { form: FORMS[found.pattern().as_usize()].0, at: found.start() })
}
