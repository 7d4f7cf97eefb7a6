//! The names of scripts. One from the guest is a path there, or else any text.

use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// No file can be under this directory, so the debugger asks for the guest's text instead.
const NOWHERE: &str = "file:///proc/guest";
const MAX_NAME_CHARS: usize = 1024;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// The name of the script with this URL.
pub fn name(url: &str) -> String {
    let url: String = url.chars().take(MAX_NAME_CHARS).collect();
    match url.strip_prefix("file://").and_then(|rest| rest.split(['?', '#']).next()) {
        Some(path) => percent_decode_str(path).decode_utf8_lossy().into_owned(),
        None => url,
    }
}

/// The guest path that a map, or a comment in a script, means by `reference`.
pub fn resolve(referrer: &str, reference: &str) -> String {
    let reference = name(reference);
    // As in webpack://shop/./src/cart.ts.
    let (base, reference) = match reference.split_once("://") {
        Some((_, rest)) => ("", rest),
        None if reference.starts_with('/') => ("", &*reference),
        None => (referrer.rsplit_once('/').unwrap_or_default().0, &*reference),
    };
    let mut parts = Vec::new();
    for part in base.split('/').chain(reference.split(['/', '\\'])) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    format!("/{}", parts.join("/"))
}

pub fn of_local_file(path: &Path) -> String {
    format!("file://{}", utf8_percent_encode(&path.to_string_lossy(), ESCAPED))
}

/// A URL that leads to no file and no server, however it is decoded.
pub fn harmless(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/_-".contains(c);
    if name.is_empty() || name.strip_prefix("node:").is_some_and(|module| module.chars().all(is_plain)) {
        return name.to_owned();
    }
    let path = resolve("", name).replace(|c| !is_plain(c) && !".@".contains(c), "_");
    format!("{NOWHERE}{path}")
}

/// A JavaScript pattern for each URL that the inspector may have for the name.
pub fn pattern(name: &str) -> String {
    let spellings = |c: char| match c {
        'a'..='z' | 'A'..='Z' | '0'..='9' | '/' | '_' | '-' => c.to_string(),
        '.' => r"\.".to_owned(),
        _ => {
            let units: String =
                c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!(r"\u{unit:04x}")).collect();
            format!("(?:{units}|{})", utf8_percent_encode(&c.to_string(), NON_ALPHANUMERIC))
        }
    };
    format!("^(?:file://)?{}(?:$|[?#])", name.chars().map(spellings).collect::<String>())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn references_become_guest_paths() {
        let resolved = |reference| resolve("/var/task/dist/a.js.map", reference);
        assert_eq!(resolved("../src/a.ts"), "/var/task/src/a.ts");
        assert_eq!(resolved("../../../../../tmp/a.ts"), "/tmp/a.ts");
        assert_eq!(resolved("webpack://shop/./src/a.ts"), "/shop/src/a.ts");
        assert_eq!(resolved("file:///my%20build/a.ts"), "/my build/a.ts");
    }

    #[test]
    fn a_pattern_covers_both_spellings() {
        assert_eq!(pattern("/a b.js"), r"^(?:file://)?/a(?:\u0020|%20)b\.js(?:$|[?#])");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_name_leads_anywhere(url in r"(file://|node:|http://|/)?(\.\.|/|\\|%2e|%252e|%2f|\?|etc|.){1,12}") {
            let shown = harmless(&name(&url));
            prop_assert!(shown.is_empty() || shown.starts_with("node:") || shown.starts_with("file:///proc/guest/"));
            prop_assert!(!shown.contains(['%', '\\', '?']) && !shown.split('/').any(|part| part == ".."));
        }
    }
}
