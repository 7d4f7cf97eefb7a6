//! The level of a log line.

use crate::expression::expressions;

expressions! {
    LEVEL = [
        r"\b(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|FATAL|CRITICAL|PANIC|SEVERE)\b",
        r#"\b(?:level|lvl|levelname|severity)"?[:=] ?"?(?:[A-Za-z]+|[1-6]0)\b"#,
        r"\[(?:debug|info|notice|warn|warning|error|fatal)\]",
    ];
    /// 50 and 60 are pino's and bunyan's.
    BAD = [r"(?i:error|fatal|critical|panic|severe)\]?$", r#"":[56]0$"#];
    /// What follows a level that is being counted.
    TALLY = [r"^=", r"^: ?0(?:$|[,;)])"];
}

pub fn has_level(line: &str) -> bool {
    LEVEL.is_match(line)
}

/// Where the line says that it is an error. Its first level is its own, and a later one is part of
/// its message.
pub fn error_level(line: &str) -> Option<usize> {
    let level = LEVEL.find(line)?;
    let (before, after) = (&line[..level.start()], &line[level.end()..]);
    let is_mention = before.ends_with('=') || before.ends_with(" no ") || TALLY.is_match(after);
    (BAD.is_match(&line[level.range()]) && !is_mention).then_some(level.start())
}
