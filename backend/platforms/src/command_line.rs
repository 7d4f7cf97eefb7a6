//! A hypervisor's arguments.

#[derive(Default)]
pub struct CommandLine(Vec<String>);

impl CommandLine {
    pub fn program(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }

    /// Each value given as `-option VALUE`, `--option VALUE` or `--option=VALUE`.
    pub fn values(&self, option: &str) -> impl Iterator<Item = &str> {
        self.0.iter().enumerate().filter_map(move |(index, word)| {
            let word = word.strip_prefix('-')?.trim_start_matches('-');
            match word.strip_prefix(option)? {
                "" => self.0.get(index + 1).map(String::as_str),
                rest => rest.strip_prefix('='),
            }
        })
    }
}

impl<'a> FromIterator<&'a str> for CommandLine {
    fn from_iter<T: IntoIterator<Item = &'a str>>(words: T) -> Self {
        Self(words.into_iter().map(str::to_owned).collect())
    }
}

/// The fields of `a,key=b`, where a doubled comma stands for a comma, as in QEMU.
pub fn fields(value: &str) -> Vec<String> {
    // No argument can hold a NUL.
    let value = value.replace(",,", "\0");
    value.split(',').map(|field| field.replace('\0', ",")).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn fields_undo_qemus_quoting(values in prop::collection::vec("[a-z][a-z,=é]{0,6}", 1..5)) {
            let quoted: Vec<_> = values.iter().map(|value| format!("{}.", value.replace(',', ",,"))).collect();
            let expected: Vec<_> = values.iter().map(|value| format!("{value}.")).collect();
            prop_assert_eq!(fields(&quoted.join(",")), expected);
        }
    }
}
