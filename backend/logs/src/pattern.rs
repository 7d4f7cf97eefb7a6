//! The users' regular expressions.

use std::str::FromStr;

use regex::{Regex, RegexBuilder};

const MAX_SOURCE_CHARS: usize = 4096;
const MAX_COMPILED_BYTES: usize = 1 << 20;

/// A regular expression that is tried on each line.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

#[derive(Debug, thiserror::Error)]
#[error("bad pattern at position {position}: {cause}")]
pub struct PatternError {
    /// In characters, from 1.
    position: usize,
    cause: String,
}

impl Pattern {
    pub(crate) fn find(&self, line: &str) -> Option<usize> {
        self.0.find(line).map(|found| found.start())
    }
}

impl From<Pattern> for Regex {
    fn from(pattern: Pattern) -> Self {
        pattern.0
    }
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(source: &str) -> Result<Self, PatternError> {
        let error = |offset: usize, cause: &dyn ToString| PatternError {
            position: source[..offset].chars().count() + 1,
            cause: cause.to_string(),
        };
        if let Some((offset, _)) = source.char_indices().nth(MAX_SOURCE_CHARS) {
            return Err(error(offset, &"it is too long"));
        }
        // The regex crate gives the position only as a drawing.
        match regex_syntax::parse(source) {
            Err(regex_syntax::Error::Parse(bad)) => Err(error(bad.span().start.offset, bad.kind())),
            Err(regex_syntax::Error::Translate(bad)) => Err(error(bad.span().start.offset, bad.kind())),
            _ => RegexBuilder::new(source)
                .size_limit(MAX_COMPILED_BYTES)
                .build()
                .map(Self)
                .map_err(|_| error(0, &"it is too large once its repetitions are written out")),
        }
    }
}
