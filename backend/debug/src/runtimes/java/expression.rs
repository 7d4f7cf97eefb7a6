//! The expressions that we evaluate: paths such as `a.b[0]["key"]`, and comparisons of them. None
//! calls a method, so none can change the function.

use std::cmp::Ordering;

use anyhow::{Context, Result, bail, ensure};

/// A name, then each field as `name`, and each index or key in its brackets. Those are also the
/// names of a value's children.
#[derive(Debug, PartialEq)]
pub struct Path(pub Vec<String>);

/// Where paths get their values, which come as the user sees them.
pub trait Scope {
    async fn show(&self, path: &Path) -> Result<String>;
}

/// Comparisons joined by `&&`, in groups joined by `||`.
pub struct Condition(Vec<Vec<Comparison>>);

struct Comparison {
    operands: [Operand; 2],
    operator: &'static str,
}

enum Operand {
    Literal(String),
    Path(Path),
}

const OPERATORS: [&str; 6] = ["==", "!=", "<=", ">=", "<", ">"];

impl Path {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut steps, mut rest) = (Vec::new(), text.trim());
        while steps.is_empty() || !rest.is_empty() {
            let (step, after) = first_step(rest, steps.is_empty()).with_context(|| {
                format!("{text:?} is no path like a.b[0] or a[\"key\"]; methods are never called")
            })?;
            steps.push(step.to_owned());
            rest = after;
        }
        Ok(Self(steps))
    }
}

fn first_step(text: &str, is_root: bool) -> Option<(&str, &str)> {
    if !is_root && text.starts_with('[') {
        return Some(text.split_at(find_unquoted(text, "]")? + 1));
    }
    let text = if is_root { text } else { text.strip_prefix('.')? };
    let end = text.find(|c: char| !c.is_alphanumeric() && !"_$".contains(c)).unwrap_or(text.len());
    (end > 0 && !text.starts_with(char::is_numeric)).then(|| text.split_at(end))
}

impl Condition {
    pub fn parse(text: &str) -> Result<Self> {
        let group = |text| split_unquoted(text, "&&").into_iter().map(Comparison::parse).collect();
        Ok(Self(split_unquoted(text, "||").into_iter().map(group).collect::<Result<_>>()?))
    }

    pub async fn holds(&self, scope: &impl Scope) -> Result<bool> {
        'groups: for group in &self.0 {
            for comparison in group {
                if !comparison.holds(scope).await? {
                    continue 'groups;
                }
            }
            return Ok(true);
        }
        Ok(false)
    }
}

impl Comparison {
    fn parse(text: &str) -> Result<Self> {
        let found = OPERATORS.iter().find_map(|operator| Some((find_unquoted(text, operator)?, *operator)));
        let (left, operator, right) = match (found, text.trim().strip_prefix('!')) {
            (Some((at, operator)), _) => (&text[..at], operator, &text[at + operator.len()..]),
            (None, Some(negated)) => (negated, "==", "false"),
            (None, None) => (text, "==", "true"),
        };
        Ok(Self { operands: [Operand::parse(left.trim())?, Operand::parse(right.trim())?], operator })
    }

    async fn holds(&self, scope: &impl Scope) -> Result<bool> {
        let (left, right) = (self.operands[0].show(scope).await?, self.operands[1].show(scope).await?);
        Ok(match (self.operator, compare_numbers(&left, &right)) {
            ("==" | "!=", Some(order)) => order.is_eq() == (self.operator == "=="),
            ("==" | "!=", None) => are_same(&left, &right)? == (self.operator == "=="),
            ("<", Some(order)) => order.is_lt(),
            ("<=", Some(order)) => order.is_le(),
            (">", Some(order)) => order.is_gt(),
            (_, Some(order)) => order.is_ge(),
            (operator, None) => bail!("{operator} takes numbers, not {left} and {right}"),
        })
    }
}

impl Operand {
    fn parse(text: &str) -> Result<Self> {
        if text.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
            let number = text.replace('_', "").trim_end_matches(['l', 'L', 'f', 'F', 'd', 'D']).to_owned();
            ensure!(number.parse::<f64>().is_ok(), "{text:?} is no decimal number");
            return Ok(Self::Literal(number));
        }
        let is_quoted = text.starts_with(['"', '\'']) && unquoted(text).next().is_none();
        if is_quoted || ["null", "true", "false"].contains(&text) {
            return Ok(Self::Literal(text.to_owned()));
        }
        Path::parse(text).map(Self::Path)
    }

    async fn show(&self, scope: &impl Scope) -> Result<String> {
        match self {
            Self::Literal(text) => Ok(text.clone()),
            Self::Path(path) => scope.show(path).await,
        }
    }
}

fn compare_numbers(left: &str, right: &str) -> Option<Ordering> {
    match (left.parse::<i64>(), right.parse::<i64>()) {
        (Ok(left), Ok(right)) => Some(left.cmp(&right)),
        _ => left.parse::<f64>().ok()?.partial_cmp(&right.parse().ok()?),
    }
}

/// An enum constant is shown bare, and equals its name as a string.
fn are_same(left: &str, right: &str) -> Result<bool> {
    let is_plain = |text: &str| text.starts_with(['"', '\'']) || ["null", "true", "false"].contains(&text);
    let is_number = |text: &str| text.parse::<f64>().is_ok();
    ensure!(
        [left, right].into_iter().any(|text| is_plain(text) || is_number(text)),
        "objects cannot be compared; compare their fields, or an enum with its name in quotes"
    );
    let names = |bare: &str, quoted: &str| !is_plain(bare) && quoted == format!("\"{bare}\"");
    Ok(left == right || names(left, right) || names(right, left))
}

/// The offsets of the characters that are outside string and character literals.
fn unquoted(text: &str) -> impl Iterator<Item = usize> {
    let (mut quote, mut is_escaped) = (None, false);
    text.char_indices().filter_map(move |(at, c)| {
        match (quote, c) {
            _ if is_escaped => is_escaped = false,
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) if open == c => quote = None,
            (None, '"' | '\'') => quote = Some(c),
            (None, _) => return Some(at),
            _ => {}
        }
        None
    })
}

fn find_unquoted(text: &str, needle: &str) -> Option<usize> {
    unquoted(text).find(|&at| text[at..].starts_with(needle))
}

fn split_unquoted<'a>(mut text: &'a str, separator: &str) -> Vec<&'a str> {
    let mut parts = Vec::new();
    while let Some(at) = find_unquoted(text, separator) {
        parts.push(&text[..at]);
        text = &text[at + separator.len()..];
    }
    parts.push(text);
    parts
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;

    struct Locals;

    impl Scope for Locals {
        async fn show(&self, path: &Path) -> Result<String> {
            let all = [("id", "9007199254740993"), ("name", "\"a && b\""), ("state", "PAID"), ("ok", "true")];
            Ok(all.iter().find(|(name, _)| *name == path.0[0]).context("unknown")?.1.to_owned())
        }
    }

    fn holds(text: &str) -> Result<bool> {
        Condition::parse(text)?.holds(&Locals).now_or_never().unwrap()
    }

    #[test]
    fn a_path_has_fields_indices_and_keys() {
        assert_eq!(Path::parse(" a.b[0][\"]\"].c$ ").unwrap().0, ["a", "b", "[0]", "[\"]\"]", "c$"]);
        for bad in ["", "a.b()", "a = 1", "[0]", "a.", "a[0", "1a"] {
            assert!(Path::parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn conditions_compare_and_short_circuit() {
        for text in ["id > 9007199254740992L", "name == \"a && b\"", "state == \"PAID\" && ok", "ok || no"] {
            assert!(holds(text).unwrap(), "{text}");
        }
        for text in ["id <= 1.5", "name == null", "!ok", "state != \"PAID\" && no"] {
            assert!(!holds(text).unwrap(), "{text}");
        }
        for text in ["no", "name < 1", "id + 1 == 2", "state == state", "name == \"a\".trim()"] {
            assert!(holds(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_text_panics(text in r#"(ok|id|[é"'\\\[\].&|=!<1 -]){0,12}"#) {
            let _ = holds(&text);
        }
    }
}
