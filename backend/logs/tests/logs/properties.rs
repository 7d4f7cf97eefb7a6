//! Each parser undoes what a writer does, for any content.

use std::fs;

use grapnel_logs::{Log, Pattern, Source};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::json;
use tempfile::{NamedTempFile, tempdir};

use crate::bad_input::hostile_bytes;
use crate::recognition::REAL;
use crate::support::{all, append, fed, follow, only_failure, output, seeded};

const PRINTABLE: &str = r#"[ -~é東🦀"\\=]{0,40}"#;

fn lines(log: &Log) -> Vec<String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async { all(log.lines(false).await).await })
}

/// Go's `%q`, with each character in the form that `choices` picks.
fn quote(text: &str, choices: &[u8]) -> String {
    let escape = |(character, choice): (char, &u8)| match (character, choice % 4) {
        (_, 0) => character.to_string().bytes().map(|byte| format!(r"\x{byte:02x}")).collect(),
        (..='\u{ffff}', 1) => format!(r"\u{:04x}", u32::from(character)),
        (_, 1) => format!(r"\U{:08x}", u32::from(character)),
        ('"' | '\\', _) => format!(r"\{character}"),
        _ => character.to_string(),
    };
    text.chars().zip(choices.iter().cycle()).map(escape).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn colours_and_crlf_change_no_failure(
        (name, ..) in select(&REAL[..]),
        codes in prop::collection::vec((any::<Index>(), r"\x1b\[[0-9;]{0,8}[mK]"), 0..20),
        newline in select(&["\n", "\r\n", "\r\r\n"][..]),
    ) {
        let text = String::from_utf8(output(name)).unwrap();
        let mut pieces: Vec<_> = text.replace('\n', newline).chars().map(String::from).collect();
        for (index, code) in codes {
            // A terminal's driver puts nothing between CR and LF.
            let piece = index.get_mut(&mut pieces);
            if piece != "\n" && piece != "\r" {
                piece.insert_str(0, &code);
            }
        }
        prop_assert_eq!(&only_failure(&fed(pieces)).text, &only_failure(&fed([text])).text);
    }

    #[test]
    fn cri_records_give_back_their_lines(
        written in prop::collection::vec((any::<bool>(), PRINTABLE, 1..50usize), 1..20),
    ) {
        let pod = tempdir().unwrap();
        fs::create_dir(pod.path().join("app")).unwrap();
        let mut records = Vec::new();
        for (is_stderr, line, size) in &written {
            let header = |tag| format!("2026-01-02T10:00:00Z {} {tag} ", if *is_stderr { "stderr" } else { "stdout" });
            // A runtime cuts at a byte, also within a character.
            for part in line.as_bytes().chunks(*size) {
                records.extend([header("P").as_bytes(), part, b"\n"].concat());
            }
            records.extend((header("F") + "\n").bytes());
        }
        append(&pod.path().join("app/0.log"), records);
        let expected: Vec<_> = written.into_iter().map(|(_, line, _)| line).collect();
        prop_assert_eq!(lines(&follow(Source::Pod(pod.path().into())).1), expected);
    }

    #[test]
    fn logrus_records_give_each_vm_its_own_lines(
        written in prop::collection::vec((1..3, PRINTABLE, select(&["", " vmID=1", "\" vmID=1"][..])), 1..20),
        choices in prop::collection::vec(any::<u8>(), 1..9),
    ) {
        let (file, mut expected) = (NamedTempFile::new().unwrap(), Vec::new());
        for (vm_id, text, pose) in written {
            let line = format!(">{text}{pose}");
            let record = |message: &str| format!("time=\"t\" level=info{message} vmID={vm_id}\n");
            append(file.path(), record(&format!(" msg=\"{}\"", quote(&line, &choices))) + &record(""));
            expected.extend((vm_id == 1).then_some(line));
        }
        let (_follower, log) = follow(Source::Vhive { log: file.reopen().unwrap(), vm_id: "1".into() });
        prop_assert_eq!(lines(&log), expected);
    }

    #[test]
    fn a_lambda_record_gives_back_its_frames(
        message in "[!-~é]{1,40}",
        frames in prop::collection::vec(("(/[a-zé]{1,8}){1,3}\\.js", 1..u32::MAX, "[a-zé]{1,8}"), 0..9),
    ) {
        let stack = Vec::from_iter(frames.iter().map(|(path, line, name)| format!("    at {name} ({path}:{line}:1)")));
        let record = json!({ "errorType": "E", "errorMessage": message, "stack": stack });
        let failure = only_failure(&fed([record.to_string()]));
        prop_assert_eq!(&failure.headline, &format!("E: {message}"));
        let found = failure.frames.iter().map(|frame| (frame.path.clone(), frame.line, frame.function.clone()));
        prop_assert_eq!(Vec::from_iter(found), frames);
    }

    #[test]
    fn any_report_is_one_failure(bytes in hostile_bytes()) {
        let log = fed([""]);
        log.report(&String::from_utf8_lossy(&bytes));
        prop_assert!(!only_failure(&log).headline.contains(char::is_control));
    }

    #[test]
    fn a_refusal_points_into_the_pattern(source in r"[aé(){}\[\]\\*+?|^$<>,1P-]{1,12}") {
        if let Err(error) = source.parse::<Pattern>() {
            let position: usize = error.to_string().split([' ', ':']).nth(4).unwrap().parse().unwrap();
            prop_assert!((1..=source.chars().count() + 1).contains(&position), "{error}");
        }
    }
}
