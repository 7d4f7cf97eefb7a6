//! Our own regular expressions.
//!
//! They match bytes and know only ASCII. Unicode's classes are slow to compile, and would let a
//! guest force the slowest engine. So a group, or a match that is used to slice, must start and
//! end next to ASCII or at an end of the text.

use std::ops::Deref;

use regex_automata::meta::{Config, Regex};
use regex_automata::util::syntax;

pub struct Expression(Regex);

impl Expression {
    /// For single lines, where a vectorised search would not repay its preparation.
    pub fn new(patterns: &[String]) -> Self {
        Self::build(patterns, Config::new().auto_prefilter(false))
    }

    /// For whole blocks of lines.
    pub fn vectorised(words: &[&str]) -> Self {
        Self::build(&[words.join("|")], Config::new())
    }

    fn build(patterns: &[String], config: Config) -> Self {
        let regex = Regex::builder()
            .syntax(syntax::Config::new().unicode(false).utf8(false))
            .configure(config.utf8_empty(false))
            .build_many(patterns);
        Self(regex.expect("a built-in expression is valid"))
    }

    /// The first `N` groups, with nothing in those that took no part.
    pub fn groups<'a, const N: usize>(&self, text: &'a str) -> Option<[&'a str; N]> {
        // Most lines do not match, and this allocates nothing.
        if !self.is_match(text) {
            return None;
        }
        let mut found = self.create_captures();
        self.captures(text, &mut found);
        Some(std::array::from_fn(|index| found.get_group(index + 1).map_or("", |span| &text[span.range()])))
    }
}

impl Deref for Expression {
    type Target = Regex;

    fn deref(&self) -> &Regex {
        &self.0
    }
}

/// Declares static expressions, each given as a list of alternatives.
macro_rules! expressions {
    ($($(#[$doc:meta])* $name:ident = [$($alternative:expr),+ $(,)?];)+) => {$(
        $(#[$doc])*
        static $name: std::sync::LazyLock<$crate::expression::Expression> =
            std::sync::LazyLock::new(|| $crate::expression::Expression::new(&[[$($alternative),+].join("|")]));
    )+};
}
pub(crate) use expressions;
