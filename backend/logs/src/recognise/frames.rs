//! The places in the source that an event names.

use crate::Frame;
use crate::expression::expressions;

const MAX_FRAMES: usize = 64;
/// A longer line is no frame.
const MAX_LINE_BYTES: usize = 1024;

expressions! {
    PYTHON = [r#"^[ |"]*File \\?"([^"\\]+)\\?",? [Ll]ine (\d+)(?:(,)? in ([^ \\]+))?"#];
    JAVA = [r"^ +at (?:[\w.@-]*/){0,2}((?:[\w$]+\.)*)([\w$]+\.[\w$<>-]+)\(([\w$-]+\.\w+):(\d+)\)"];
    GO = [r"^ +(\S.*\.(?:go|s)):(\d+)(?: |$)"];
    /// Where Rust panicked, or where Node's excerpt is from.
    ORIGIN = [r"(?: panicked at (?:'.*', )?|^)(\S+\.(?:rs|[cm]?[jt]s)):(\d+)(?::\d+:?)?$"];
    /// The line above a Rust or Go frame's place.
    CALL = [r"^ +\d+: +(?:0x\w+ - )?(.+)$", r"^created by (\S+)", r"^(\S+)\([^()]*\)$", r"^(\S+\.\S+)$"];
}

/// Innermost first, starting with those of the exception in the headline.
pub fn frames(text: &str) -> Vec<Frame> {
    let (mut frames, mut outermost_first) = (Vec::new(), Vec::new());
    let mut above = "";
    for (text_line, line) in (0..).zip(text.lines()) {
        if line.len() <= MAX_LINE_BYTES {
            if let Some((frame, is_traceback)) = python(line, text_line) {
                if is_traceback { &mut outermost_first } else { &mut frames }.push(frame);
            } else if frames.len() < MAX_FRAMES {
                frames.extend(other(line, above, text_line));
            }
        }
        above = line;
    }
    name_origin(&mut frames);
    outermost_first.into_iter().rev().chain(frames).take(MAX_FRAMES).collect()
}

/// Also says whether it is from a traceback. `faulthandler` has no comma, and the opposite order.
fn python(line: &str, text_line: u32) -> Option<(Frame, bool)> {
    let [path, number, comma, function] = PYTHON.groups(line)?;
    Some((frame(path, number, function, text_line)?, !comma.is_empty() || function.is_empty()))
}

fn other(line: &str, above: &str, text_line: u32) -> Option<Frame> {
    let call =
        || CALL.groups::<4>(above).into_iter().flatten().find(|call| !call.is_empty()).unwrap_or_default();
    if let Some([package, method, file, number]) = JAVA.groups(line) {
        frame(&(package.replace('.', "/") + file), number, &[package, method].concat(), text_line)
    } else if let Some([function, path, number]) = at(line) {
        let function = if function.is_empty() && above.starts_with(' ') { call() } else { function };
        frame(path, number, function, text_line)
    } else if let Some([path, number]) = GO.groups(line) {
        frame(path, number, call(), text_line)
    } else {
        // This saves reading most lines to their end.
        line.strip_suffix(|last: char| last == ':' || last.is_ascii_digit())?;
        let [path, number] = ORIGIN.groups(line)?;
        frame(path, number, "", text_line)
    }
}

/// `at [FUNCTION (]PATH:LINE[:COLUMN][)]`: Node's, Rust's, and that of a Go record once it is laid
/// out. An expression would have to backtrack, which takes most of the time in a storm of failures.
fn at(line: &str) -> Option<[&str; 3]> {
    let call = line.strip_prefix([' ', '"'])?.trim_start_matches([' ', '"']).strip_prefix("at ")?;
    let call = call.trim_start_matches("async ").trim_end_matches([')', '"', ',', ' ', '{']);
    let (rest, last) = split_number(call)?;
    let (rest, number) = split_number(rest).unwrap_or((rest, last));
    let (function, path) = rest.split_once(" (").unwrap_or(("", rest));
    Some([function, path, number])
}

fn split_number(text: &str) -> Option<(&str, &str)> {
    let rest = text.trim_end_matches(|last: char| last.is_ascii_digit());
    let number = &text[rest.len()..];
    rest.strip_suffix(':').filter(|rest| !rest.is_empty() && !number.is_empty()).zip(Some(number))
}

fn frame(path: &str, line: &str, function: &str, text_line: u32) -> Option<Frame> {
    let path = path.strip_prefix("file://").unwrap_or(path).to_owned();
    Some(Frame { path, line: line.parse().ok()?, function: function.to_owned(), text_line })
}

/// An origin names no function, but the trace below it may name that place again.
fn name_origin(frames: &mut [Frame]) {
    if let [origin, trace @ ..] = frames
        && origin.function.is_empty()
        && let Some(same) =
            trace.iter().find(|frame| frame.line == origin.line && frame.path.ends_with(&origin.path))
    {
        origin.function.clone_from(&same.function);
    }
}
