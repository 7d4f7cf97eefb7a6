use proptest::prelude::*;

use super::Symbols;
use super::samples::*;

fn functions(constants: &[u8]) -> Option<Vec<(String, u64)>> {
    let mut found = vec![];
    Symbols::find(constants, CONSTANTS, TEXT)?.for_each_function(|symbol| {
        found.push((String::from_utf8_lossy(symbol.name).into_owned(), symbol.extent.start))
    });
    Some(found)
}

#[test]
fn reads_every_format_since_4_14() {
    let expected: Vec<_> = (0..COUNT).map(|index| (name(index), address(index))).collect();
    for format in FORMATS {
        assert!(functions(&constants(format)).as_ref() == Some(&expected), "{format:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_damaged_table_is_refused_or_stays_in_order(
        format in prop::sample::select(&FORMATS[..]),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6),
        cut in 0..64usize,
    ) {
        let mut bytes = constants(format);
        damage.into_iter().for_each(|(at, value)| *at.get_mut(&mut bytes) = value);
        bytes.truncate(bytes.len() - cut.saturating_sub(48));
        prop_assert!(functions(&bytes).unwrap_or_default().is_sorted_by_key(|(_, address)| *address));
    }
}
