//! Tells a function's name from its replica's.

use std::str::FromStr;

use regex::Regex;

/// A regular expression whose first group, in a VM's name, is its function.
#[derive(Clone, Debug)]
pub struct FunctionPattern(Regex);

#[derive(Debug, thiserror::Error)]
pub enum BadFunctionPattern {
    #[error("{cause}, at character {position}")]
    Syntax { cause: String, position: usize },
    #[error("the pattern is too large")]
    TooLarge,
    #[error("the pattern needs a group around the function's name, as in ^(.+)-[0-9]+$")]
    NoGroup,
}

impl FunctionPattern {
    /// A name that does not match is a function of its own.
    pub(crate) fn function<'a>(&self, name: &'a str) -> &'a str {
        let group = self.0.captures(name).and_then(|groups| groups.get(1));
        group.filter(|group| !group.is_empty()).map_or(name, |group| group.as_str())
    }
}

impl Default for FunctionPattern {
    /// Strips one replica's suffix.
    fn default() -> Self {
        // Kubernetes' random names have no vowels, and no digits that look like one.
        let random = "[bcdfghjklmnpqrstvwxz24-9]";
        let pod = format!("(?:(?:[0-9]{{5}}-deployment-)?{random}{{6,10}}-)?{random}{{5}}");
        let uuid = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}";
        // One of a hash's first six characters must be a digit, since "facade" is a word.
        let hash = [0, 1, 2, 3, 4, 5].map(|n| format!("[a-f]{{{n}}}[0-9][0-9a-f]{{{},}}", 5 - n)).join("|");
        let pattern = format!("^(.+?)[-_.](?:[0-9]+|{uuid}|{pod}|{hash}|[0-9a-f]{{8,}})$");
        Self(Regex::new(&pattern).expect("the default pattern is valid"))
    }
}

impl FromStr for FunctionPattern {
    type Err = BadFunctionPattern;

    fn from_str(pattern: &str) -> Result<Self, Self::Err> {
        let syntax = |cause: String, span: &regex_syntax::ast::Span| BadFunctionPattern::Syntax {
            cause,
            position: pattern[..span.start.offset].chars().count() + 1,
        };
        let regex = Regex::new(pattern).map_err(|_| match regex_syntax::parse(pattern) {
            Err(regex_syntax::Error::Parse(error)) => syntax(error.kind().to_string(), error.span()),
            Err(regex_syntax::Error::Translate(error)) => syntax(error.kind().to_string(), error.span()),
            _ => BadFunctionPattern::TooLarge,
        })?;
        if regex.captures_len() > 1 { Ok(Self(regex)) } else { Err(BadFunctionPattern::NoGroup) }
    }
}
