//! The lines that a failure starts with.

use std::sync::LazyLock;

use regex::Regex;

use super::level::error_level;
use crate::pattern::{built_in, expressions};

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
        &[r"^(?:[\w$]+\.)*[\w$]*(?:Error|Exception)(?:$|:| \[)", "^Exception in thread ", "^Uncaught "],
    ),
    (
        Form::Fatal,
        &[
            "^panic: ",
            "^fatal error: ",
            "http: panic serving ",
            r"^goroutine \d+ \[running\]:$",
            "^SIG(?:SEGV|ABRT|BUS|ILL|FPE|QUIT): ",
            "^Fatal Python error: ",
            "^# A fatal error has been detected by the Java",
            "^terminate called ",
            "' has overflowed its stack",
            r"^memory allocation of \d+ bytes failed",
            "Task timed out after ",
            "Runtime exited with error",
        ],
    ),
    (Form::Signal, &["Segmentation fault", r"\(core dumped\)"]),
];

static OPENINGS: LazyLock<[(Form, Regex); FORMS.len()]> =
    LazyLock::new(|| FORMS.map(|(form, alternatives)| (form, built_in(&alternatives.join("|")))));

expressions! {
    /// Plain words, and few enough for a vectorised search of whole blocks.
    CLUE = [
        "ERROR|FATAL|CRITICAL|PANIC|SEVERE|rror|atal|ritical|anic|evere|Exception|Uncaught",
        r#"Traceback|File "|\.js:|\.[cm]js:|\.ts:|\.[cm]ts:|node:|goroutine|vel":[56]"#,
        "SIG(?:SEGV|ABRT|BUS|ILL|FPE|QUIT)|Segmentation|segfault|dumped|protection|opcode|BUG at|Oops",
        "of memory|allocation of|overflowed|Task timed|terminate called",
    ];
    /// A timestamp, and on some kernels the task.
    KERNEL_PREFIX = [r"^\[ *\d+\.\d{6}\](?:\[ *[TC]\d+\])? ?"];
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
    CLUE.find_at(text, start).map(|clue| clue.start())
}

pub fn kernel_message(line: &str) -> Option<&str> {
    KERNEL_PREFIX.find(line).map(|prefix| &line[prefix.end()..])
}

pub fn opening(line: &str) -> Option<Opening> {
    let found = find_form(line);
    if kernel_message(line).is_some() {
        return found.filter(|opening| opening.form == Form::Kernel);
    }
    if NO_ERROR.is_match(line) {
        return None;
    }
    found.or_else(|| error_level(line).map(|at| Opening { form: Form::Logged, at }))
}

/// The first opening in the middle of an overlong line, which has its own level if `has_level`.
pub fn buried_opening(text: &str, has_level: bool) -> Option<Opening> {
    find_clue(text, 0)?;
    let unanchored = find_form(text).filter(|opening| opening.at > 0 && opening.form != Form::Record);
    let buried = BURIED.find_iter(text).find_map(|found| {
        let form = match find_form(found.as_str()) {
            Some(opening) => opening.form,
            None if found.as_str().starts_with('{') => Form::Record,
            None if has_level => return None,
            None => Form::Logged,
        };
        Some(Opening { form, at: found.start() })
    });
    unanchored.into_iter().chain(buried).min_by_key(|opening| opening.at)
}

fn find_form(line: &str) -> Option<Opening> {
    OPENINGS.iter().find_map(|(form, words)| Some(Opening { form: *form, at: words.find(line)?.start() }))
}
