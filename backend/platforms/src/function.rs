//! Tells a function's name from its replica's.

use std::str::FromStr;

use grapnel_logs::{Pattern, PatternError};
use regex::Regex;

/// A regular expression whose first group, in a VM's name, is its function.
#[derive(Clone, Debug)]
pub struct FunctionPattern(Regex);

#[derive(Debug, thiserror::Error)]
pub enum BadFunctionPattern {
    #[error(transparent)]
    Syntax(#[from] PatternError),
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
        let regex = Regex::from(pattern.parse::<Pattern>()?);
        if regex.captures_len() > 1 { Ok(Self(regex)) } else { Err(BadFunctionPattern::NoGroup) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_default_strips_one_replicas_suffix() {
        let pattern = FunctionPattern::default();
        for (name, function) in [
            ("checkout-2", "checkout"),
            ("checkout_7f3a9c", "checkout"),
            ("checkout.0b5c1f0e-63f1-4f0a-9d55-123456789012", "checkout"),
            ("checkout-x2x7z", "checkout"),
            ("checkout-6d4cf56db6-x2x7z", "checkout"),
            ("checkout-00001-deployment-6d4cf56db6-x2x7z", "checkout"),
            ("web-deployment-6d4cf56db6-x2x7z", "web-deployment"),
            ("python-3-12", "python-3"),
        ] {
            assert_eq!(pattern.function(name), function, "{name}");
        }
        for name in ["checkout", "checkout2", "checkout-v2", "api-facade", "test-e2e", "-1", "42"] {
            assert_eq!(pattern.function(name), name);
        }
    }

    #[test]
    fn a_name_without_the_group_is_its_own_function() {
        let pattern: FunctionPattern = "^fn-([a-z]*)|^job".parse().unwrap();
        let functions = ["fn-cart-1", "fn-1", "job-1", "cart-1"].map(|name| pattern.function(name));
        assert_eq!(functions, ["cart", "fn-1", "job-1", "cart-1"]);
    }

    #[test]
    fn a_bad_pattern_is_refused_with_its_cause() {
        let refusal = |pattern: &str| pattern.parse::<FunctionPattern>().unwrap_err().to_string();
        assert!(refusal("é-(.+").contains("position 3"), "{}", refusal("é-(.+"));
        assert!(refusal("(?:.+)-1").contains("needs a group"));
        assert!(refusal("(a{1000}){1000}{1000}").contains("too large"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn replicas_share_their_function(
            function in "[a-z]{2}[aeiou](-[a-z]{0,4}[iou])?",
            suffix in "[-_.]([0-9]{1,6}|[0-9][0-9a-f]{5,63})",
        ) {
            thread_local!(static PATTERN: FunctionPattern = FunctionPattern::default());
            let name = format!("{function}{suffix}");
            prop_assert_eq!(PATTERN.with(|pattern| pattern.function(&name)), function);
        }

        #[test]
        fn any_pattern_gives_a_function_or_one_line(pattern in r"[a-cé()\[\]|*?^$\\\n]{0,8}") {
            match pattern.parse::<FunctionPattern>() {
                Ok(pattern) => prop_assert!(!pattern.function("abc").is_empty()),
                Err(error) => prop_assert_eq!(error.to_string().lines().count(), 1),
            }
        }
    }
}
