//! Tells a gdb command from an expression in the debug console.
//!
//! gdb would take every line for a command, and so a variable called `k` for `kill`. Commands
//! that resume the process are left out as well: they block gdb's DAP server until the next stop.

/// Commands that are complete without an argument.
const ALONE: [&str; 5] = ["backtrace", "bt", "disassemble", "help", "where"];

const WITH_ARGUMENT: [&str; 15] = [
    "awatch", "call", "delete", "handle", "info", "output", "p", "print", "ptype", "rwatch", "set", "show",
    "thread", "watch", "whatis",
];

/// Commands that take a format, as in `x/4g`.
const WITH_FORMAT: [&str; 5] = ["disassemble", "output", "p", "print", "x"];

pub fn is_command(line: &str) -> bool {
    let line = line.trim();
    let end = line.find(|c: char| !c.is_alphanumeric() && c != '_');
    let (word, rest) = line.split_at(end.unwrap_or(line.len()));
    // gdb would run each further line as a command of its own.
    if line.contains('\n') {
        false
    } else if rest.is_empty() {
        ALONE.contains(&word)
    } else if rest.starts_with('/') {
        WITH_FORMAT.contains(&word)
    } else {
        // `p * 2` multiplies, and `p *list` prints.
        let is_operator = |token: &str| token.chars().all(|c| c.is_ascii_punctuation() && c != '$');
        (ALONE.contains(&word) || WITH_ARGUMENT.contains(&word))
            && rest.starts_with(' ')
            && !rest.split_whitespace().next().is_some_and(is_operator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_and_expressions() {
        for line in ["bt", " bt full", "info threads", "p *list", "p/x 7", "x/4g $sp", "p $"] {
            assert!(is_command(line), "{line}");
        }
        for line in ["k", "kill", "run", "continue", "p", "p * 2", "p->next", "x + 1", "p 1\nkill"] {
            assert!(!is_command(line), "{line}");
        }
    }
}
