//! Tells the lines that report a failure from the rest.

const MAX_MESSAGE_CHARS: usize = 300;

/// What the kernel says when it, or a process, dies. Its other errors are part of any boot.
const KERNEL_FAILURES: [&str; 8] = [
    "Kernel panic - not syncing",
    ": segfault at ",
    "] general protection fault ",
    "] trap divide error ",
    "] trap invalid opcode ",
    "ut of memory: Killed process",
    "kernel BUG at ",
    "Oops: ",
];

/// What runtimes, shells and Lambda's error records say anywhere in a line.
const FAILURES: [&str; 6] = [
    "Segmentation fault",
    "(core dumped)",
    "' has overflowed its stack",
    "\"errorType\"",
    "\"errorMessage\"",
    "Task timed out after ",
];

/// How the headline of a failure begins.
const HEADLINES: [&str; 5] = ["panic: ", "fatal error: ", "error: ", "Exception in thread ", "Uncaught "];

const BAD_LEVELS: [&str; 4] = ["ERROR", "FATAL", "CRITICAL", "PANIC"];
const GOOD_LEVELS: [&str; 6] = ["TRACE", "DEBUG", "INFO", "NOTICE", "WARN", "WARNING"];
const LEVEL_KEYS: [&str; 4] = ["level", "lvl", "levelname", "severity"];

/// Reads the lines of one log in order.
#[derive(Default)]
pub struct Recogniser {
    /// The first line of a Rust panic, whose message is on the next.
    panic: Option<String>,
}

impl Recogniser {
    /// The failure that `line` reports or completes.
    pub fn failure(&mut self, line: &str) -> Option<String> {
        let message = if let Some(message) = kernel_message(line) {
            contains_any(message, &KERNEL_FAILURES).then(|| message.to_owned())?
        } else if line.contains("thread '") && line.contains(" panicked at ") {
            self.panic = line.ends_with(':').then(|| line.to_owned());
            line.to_owned()
        } else if let Some(panic) = self.panic.take() {
            format!("{panic} {line}")
        } else {
            is_failure(line).then(|| line.to_owned())?
        };
        Some(message.trim().chars().take(MAX_MESSAGE_CHARS).collect())
    }
}

/// What follows a timestamp such as `[    1.234567] `.
fn kernel_message(line: &str) -> Option<&str> {
    let (time, message) = line.strip_prefix('[')?.split_once(']')?;
    let (seconds, micros) = time.trim_start().split_once('.')?;
    let numeric = seconds.bytes().chain(micros.bytes()).all(|byte| byte.is_ascii_digit());
    (numeric && micros.len() == 6).then_some(message)
}

fn is_failure(line: &str) -> bool {
    // Not every kernel prints timestamps.
    contains_any(line, &KERNEL_FAILURES)
        || contains_any(line, &FAILURES)
        || HEADLINES.iter().any(|start| line.starts_with(start))
        || is_exception(line)
        || has_bad_level(line)
}

fn contains_any(line: &str, needles: &[&str]) -> bool {
    needles.iter().any(|needle| line.contains(needle))
}

/// `KeyError: 'id'`, `TypeError [ERR_X]: …` or `java.lang.NullPointerException`.
fn is_exception(line: &str) -> bool {
    let end = line.find(|c: char| !c.is_ascii_alphanumeric() && !"._$".contains(c));
    let (class, rest) = line.split_at(end.unwrap_or(line.len()));
    (class.ends_with("Error") || class.ends_with("Exception"))
        && (rest.is_empty() || rest.starts_with(':') || rest.starts_with(" ["))
}

/// The first level in a line is the line's own; a later one is part of its message.
fn has_bad_level(line: &str) -> bool {
    let words = line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut previous = "";
    for word in words.filter(|word| !word.is_empty()) {
        let keyed = LEVEL_KEYS.contains(&previous);
        let is = |level: &&str| word == *level || keyed && word.eq_ignore_ascii_case(level);
        if GOOD_LEVELS.iter().any(is) {
            return false;
        }
        if BAD_LEVELS.iter().any(is) {
            return true;
        }
        previous = word;
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last_failure(text: &str) -> Option<String> {
        let mut recogniser = Recogniser::default();
        text.lines().filter_map(|line| recogniser.failure(line)).last()
    }

    #[test]
    fn recognises_failures() {
        for line in [
            "2026-01-02T10:00:00.123Z ERROR Lambda runtime invoke{requestId=\"7\"}: no price",
            "[FATAL] out of handles",
            "time=\"10:00\" level=error msg=\"no price\"",
            r#"{"level":"error","msg":"no price"}"#,
            r#"{"errorType":"Runtime.ExitError","errorMessage":"exit status 2"}"#,
            "thread 'main' panicked at 'no price', src/main.rs:4:5",
            "cart[71]: segfault at 0 ip 000055 sp 00007f error 4 in cart[55+1000]",
            "traps: cart[71] trap divide error ip:55 sp:7f error:0",
            "Memory cgroup out of memory: Killed process 71 (cart)",
            "Kernel panic - not syncing: Attempted to kill init!",
            "KeyError: 'price'",
            "TypeError [ERR_INVALID_ARG_TYPE]: not a string",
            "java.lang.NullPointerException",
            "Exception in thread \"main\" java.lang.IllegalStateException: closed",
            "panic: runtime error: index out of range [3] with length 3",
        ] {
            assert_eq!(last_failure(line).as_deref(), Some(line));
        }
    }

    #[test]
    fn ignores_a_healthy_log_with_or_without_timestamps() {
        for line in [
            "Kernel command line: console=ttyS0 panic=-1 panic_on_warn=1 oops=panic",
            "ACPI Error: AE_NOT_FOUND, During name lookup",
            "ACPI BIOS Error (bug): A valid RSDP was not found",
            "RAS: Correctable Errors collector initialized.",
            "i8042: probe of i8042 failed with error -2",
            "finished with 0 errors, ERROR_COUNT=0",
            "INFO retrying after ERROR",
            "level=info msg=\"no ERROR here\"",
            "    raise KeyError(name)",
        ] {
            assert_eq!(last_failure(line), None, "{line}");
            assert_eq!(last_failure(&format!("[    0.123456] {line}")), None, "{line}");
        }
    }

    #[test]
    fn a_rust_panic_comes_with_its_message() {
        let log = "thread 'main' (7) panicked at src/main.rs:4:5:\n\
            [    9.000001] random: crng init done\n\
            attempt to divide by zero\n\
            note: run with `RUST_BACKTRACE=1`";
        let expected = "thread 'main' (7) panicked at src/main.rs:4:5: attempt to divide by zero";
        assert_eq!(last_failure(log).unwrap(), expected);
    }

    #[test]
    fn a_message_is_short_and_has_no_kernel_timestamp() {
        let line = format!("[   12.345678] Kernel panic - not syncing: {}", "é".repeat(999));
        let message = last_failure(&line).unwrap();
        assert!(message.starts_with("Kernel panic"));
        assert_eq!(message.chars().count(), MAX_MESSAGE_CHARS);
    }
}
