//! Works out which local file each of the program's sources is, from their paths alone.
//!
//! Two files of the same name suggest a hypothesis: strip what their paths have in common at the
//! end, and the directory that is left of one was built as the directory that is left of the
//! other. The true hypothesis explains many files; a namesake's explains few.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// The guest chooses how many sources it has.
const MAX_COMPARISONS: usize = 500_000;

/// Where toolchains keep other people's code, which is full of names like `src/lib.rs`.
const FOREIGN: &[&str] = &[
    "/rustc/",
    "/rust/deps/",
    "/registry/src/",
    "/git/checkouts/",
    "/usr/include/",
    "/usr/lib/",
    "/pkg/mod/",
    "/site-packages/",
    "/dist-packages/",
    "/node_modules/",
];

/// What helps to choose between directories that fit equally well.
pub struct Hints<'a> {
    pub program: &'a str,
    pub folders: &'a [PathBuf],
}

struct Hypothesis<'a> {
    guest_root: &'a Path,
    local_root: &'a Path,
    /// Guest and local files.
    pairs: Vec<(&'a Path, &'a Path)>,
}

/// Pairs guest files with local ones. Where the paths leave a doubt, a file stays unpaired.
pub fn pair<'a>(
    guest: &'a BTreeSet<PathBuf>,
    local: &'a BTreeSet<PathBuf>,
    hints: &Hints,
) -> HashMap<&'a Path, &'a Path> {
    let is_foreign = |path: &Path| FOREIGN.iter().any(|part| path.to_string_lossy().contains(part));
    let guest: Vec<_> = guest.iter().map(PathBuf::as_path).filter(|path| !is_foreign(path)).collect();
    let mut family_sizes = HashMap::new();
    for path in &guest {
        *family_sizes.entry(family(path)).or_insert(0) += 1;
    }
    let mut ranks = BTreeMap::<_, Vec<_>>::new();
    for hypothesis in hypotheses(&guest, local) {
        if hypothesis.explains_most_of(&family_sizes) {
            ranks.entry(Reverse(hypothesis.rank(hints))).or_default().push(hypothesis);
        }
    }

    let mut paired = HashMap::new();
    // Guest and local paths are counted apart, since they can be the same.
    let mut claims = [HashMap::new(), HashMap::new()];
    let mut roots = [HashSet::new(), HashSet::new()];
    for mut equals in ranks.into_values() {
        equals.retain(|hypothesis| {
            let mut files = hypothesis.files();
            // One file is too little to contradict what is known about the directory around it.
            let is_stray = hypothesis.pairs.len() == 1
                && hypothesis.roots().any(|(side, root)| root.ancestors().any(|up| roots[side].contains(up)));
            !is_stray && files.all(|(side, file)| !claims[side].contains_key(file))
        });
        for (side, file) in equals.iter().flat_map(Hypothesis::files) {
            *claims[side].entry(file).or_insert(0) += 1;
        }
        for hypothesis in &equals {
            if hypothesis.files().all(|(side, file)| claims[side][file] == 1) {
                paired.extend(hypothesis.pairs.iter().copied());
                for (side, root) in hypothesis.roots() {
                    roots[side].insert(root);
                }
            }
        }
    }
    paired
}

fn hypotheses<'a>(guest: &[&'a Path], local: &'a BTreeSet<PathBuf>) -> Vec<Hypothesis<'a>> {
    let mut by_name = HashMap::<_, Vec<_>>::new();
    for path in local {
        by_name.entry(path.file_name()).or_default().push(path.as_path());
    }
    let namesakes = guest.iter().flat_map(|&guest| {
        by_name.get(&guest.file_name()).into_iter().flatten().map(move |&local| (guest, local))
    });
    let mut by_roots = HashMap::<_, Vec<_>>::new();
    for (guest, local) in namesakes.take(MAX_COMPARISONS) {
        let mut ancestors = guest.ancestors().zip(local.ancestors());
        let roots = ancestors.find(|(a, b)| a.file_name().is_none() || a.file_name() != b.file_name());
        if let Some(roots) = roots {
            by_roots.entry(roots).or_default().push((guest, local));
        }
    }
    let hypothesis = |((guest_root, local_root), pairs)| Hypothesis { guest_root, local_root, pairs };
    by_roots.into_iter().map(hypothesis).collect()
}

/// Files of one kind in one directory. A checkout that has one of them should have the others.
type Family<'a> = (Option<&'a Path>, Option<&'a OsStr>);

fn family(path: &Path) -> Family<'_> {
    (path.parent(), path.extension())
}

impl<'a> Hypothesis<'a> {
    /// Each file with its side: 0 for the guest's, 1 for a local one.
    fn files(&self) -> impl Iterator<Item = (usize, &'a Path)> {
        self.pairs.iter().flat_map(|&(guest, local)| [(0, guest), (1, local)])
    }

    fn roots(&self) -> impl Iterator<Item = (usize, &'a Path)> {
        [(0, self.guest_root), (1, self.local_root)].into_iter()
    }

    fn explains_most_of(&self, family_sizes: &HashMap<Family, usize>) -> bool {
        let families: HashSet<_> = self.pairs.iter().map(|(guest, _)| family(guest)).collect();
        2 * self.pairs.len() >= families.iter().map(|family| family_sizes[family]).sum::<usize>()
    }

    /// Higher is better.
    fn rank(&self, hints: &Hints) -> (usize, usize, bool, bool) {
        let root_depth = self.local_root.iter().count();
        let shared = self.pairs.iter().map(|(_, local)| local.iter().count() - root_depth);
        (
            self.pairs.len(),
            shared.sum(),
            self.local_root.file_name().is_some_and(|name| name == hints.program),
            hints.folders.iter().any(|folder| folder == self.local_root),
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The pairs as sorted `guest=local` words, in a workspace at `/ws`.
    fn pairs(guest: &str, local: &str) -> String {
        let guest = guest.split_whitespace().map(PathBuf::from).collect();
        let local = local.split_whitespace().map(|path| Path::new("/ws").join(path)).collect();
        let hints = Hints { program: "cart", folders: &["/ws".into()] };
        let word = |(guest, local): (&Path, &Path)| format!("{}={}", guest.display(), local.display());
        let words: BTreeSet<_> = pair(&guest, &local, &hints).into_iter().map(word).collect();
        Vec::from_iter(words).join(" ").replace("=/ws/", "=")
    }

    #[test]
    fn the_longest_suffix_wins() {
        assert_eq!(
            pairs("/b/one/src/main.rs", "one/src/main.rs two/src/main.rs src/main.rs"),
            "/b/one/src/main.rs=one/src/main.rs"
        );
        assert_eq!(pairs("/ws/main.c", "main.c old/main.c"), "/ws/main.c=main.c");
        assert_eq!(pairs("src/main.rs", "one/src/main.rs"), "src/main.rs=one/src/main.rs");
    }

    #[test]
    fn a_tie_is_broken_by_neighbours_then_the_programs_name_then_the_folder() {
        assert_eq!(
            pairs("/b/main.c /b/util.c", "cart/main.c two/main.c two/util.c"),
            "/b/main.c=two/main.c /b/util.c=two/util.c"
        );
        assert_eq!(pairs("/b/main.c", "main.c cart/main.c"), "/b/main.c=cart/main.c");
        assert_eq!(pairs("/b/main.c", "main.c two/main.c"), "/b/main.c=main.c");
    }

    #[test]
    fn a_doubt_pairs_nothing() {
        assert_eq!(pairs("/b/src/main.rs", "one/src/main.rs two/src/main.rs main.rs"), "");
        assert_eq!(pairs("/one/main.c /two/main.c", "main.c"), "");
    }

    #[test]
    fn a_namesake_is_not_paired() {
        assert_eq!(pairs("/home/u/.cargo/registry/src/x/itoa-1/src/lib.rs", "src/lib.rs"), "");
        assert_eq!(pairs("/b/main.c /b/one.c /b/two.c", "tools/main.c"), "");
        assert_eq!(
            pairs("/b/app/main.c /b/lib/util.c", "app/main.c tools/util.c"),
            "/b/app/main.c=app/main.c"
        );
    }

    fn tree() -> impl Strategy<Value = BTreeSet<String>> {
        prop::collection::btree_set("([abc]/){0,3}(main|lib|util)\\.c", 1..12)
    }

    fn under(root: &str, tree: &BTreeSet<String>) -> BTreeSet<PathBuf> {
        tree.iter().map(|path| Path::new(root).join(path)).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_checkout_is_found_among_other_files(built in tree(), others in tree()) {
            let guest = under("/build/app", &built);
            let local = &under("/ws/app", &built) | &under("/ws/other", &others);
            let paired = pair(&guest, &local, &Hints { program: "", folders: &[] });
            for path in &built {
                let local = paired.get(&*Path::new("/build/app").join(path)).copied();
                prop_assert_eq!(local, Some(&*Path::new("/ws/app").join(path)));
            }
        }

        #[test]
        fn no_local_file_is_paired_twice(guest in tree(), local in tree()) {
            let (guest, local) = (under("/build", &guest), under("/ws", &local));
            let paired = pair(&guest, &local, &Hints { program: "", folders: &[] });
            prop_assert_eq!(paired.values().collect::<HashSet<_>>().len(), paired.len());
            prop_assert!(paired.iter().all(|(guest, local)| guest.file_name() == local.file_name()));
        }
    }
}
