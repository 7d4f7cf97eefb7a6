use grapnel_logs::{Format, Log, scan};
use proptest::prelude::*;

use crate::recognition::REAL;
use crate::support::{all, append, fed, headlines, only_failure, output, seeded};

#[tokio::test]
async fn strips_what_is_meant_for_a_terminal() {
    let log =
        fed([b"\0\0\xef\xbb\xbf\x1b[1;31mERR\x1b(B\x1b[0mOR\tbad \xff\xc2\x9b\r\r\nnext\x1b[3\nunfinished"]);
    assert_eq!(headlines(&log), ["ERROR bad \u{fffd}"]);
    assert_eq!(all(log.lines(false).await).await, ["ERROR bad \u{fffd} ", "next", "unfinished"]);
}

#[test]
fn a_failure_is_found_wherever_it_is_in_an_overlong_line() {
    for length in (28_660..28_680).chain(32_750..32_775).chain(57_335..57_350) {
        let padding = "x".repeat(length);
        let failure = only_failure(&fed([&padding, " ERROR boom ", &"y".repeat(40_000), "\n"]));
        assert!(failure.headline.starts_with("ERROR"), "{length}: {}", failure.headline);
    }
}

#[test]
fn a_failure_may_end_an_overlong_line_or_follow_it() {
    let padding = "x".repeat(200_000);
    for (end, headline) in [
        ("KeyError: 'id'\n", "KeyError: 'id'"),
        ("ERROR boom\n", "ERROR boom"),
        ("panic: boom\n", "panic: boom"),
        ("\npanic: boom\n", "panic: boom"),
        ("{\"errorType\":\"E\",\"errorMessage\":\"boom\"}\n", "E: boom"),
        ("Traceback (most recent call last):\n  File \"a.py\", line 1, in f\nOops\n", "Oops"),
    ] {
        assert_eq!(only_failure(&fed([&padding, end])).headline, headline);
    }
}

#[test]
fn a_failure_may_follow_garbage_or_a_cut_line() {
    for before in [&b"\xff\xfe"[..], b"half a li\xc3"] {
        for line in ["TypeError: no", "panic: no", "fatal error: no", "Traceback (most recent call last):"] {
            assert!(only_failure(&fed([before, line.as_bytes(), b"\xff\n"])).text.contains(line));
        }
    }
    for name in ["python-chained", "python-fault", "java-cause", "go-panic", "rust-backtrace"] {
        let whole = only_failure(&fed([output(name)]));
        assert_eq!(only_failure(&fed([&b"half a li"[..], &output(name)])).frames, whole.frames, "{name}");
    }
}

pub fn hostile_bytes() -> impl Strategy<Value = Vec<u8>> {
    let real: Vec<u8> = REAL.iter().flat_map(|(name, ..)| output(name)).chain(output("logrus")).collect();
    let lines: Vec<_> = real.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::to_vec).collect();
    let awkward =
        ["\n", "\r", "\x1b", "\x1b[", "\0", "\u{9b}", "t stdout P ", "t stderr F ", "\\", "\"", "ERROR "];
    let piece = prop_oneof![
        20 => prop::sample::select(lines),
        10 => prop::sample::select(awkward.map(|text| text.as_bytes().to_vec()).to_vec()),
        5 => prop::collection::vec(any::<u8>(), 0..8),
        1 => (any::<u8>(), 0..40_000usize).prop_map(|(byte, length)| vec![byte; length]),
    ];
    prop::collection::vec(piece, 0..40).prop_map(|pieces| pieces.concat())
}

fn found(log: &Log) -> Vec<(String, u64)> {
    log.failures().iter().map(|failure| (failure.text.clone(), failure.count)).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn failures_are_printable_and_bounded_however_bytes_arrive(bytes in hostile_bytes(), size in 1..200usize) {
        let log = fed([&bytes]);
        for failure in log.failures() {
            prop_assert!(!failure.headline.contains(char::is_control) && failure.headline.chars().count() <= 300);
            prop_assert!(!failure.text.replace('\n', "").contains(char::is_control) && failure.text.len() <= 16 << 10);
        }
        prop_assert_eq!(found(&fed(bytes.chunks(size))), found(&log));
    }

    #[test]
    fn nothing_hides_the_next_failure(bytes in hostile_bytes()) {
        for (format, before, after) in [
            (Format::Plain, "", ""),
            (Format::Cri, "t stdout F ", ""),
            (Format::Vhive, "time=\"t\" level=info msg=\"", "\" vmID=1"),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let count = |lines: &[&str]| {
                for line in lines {
                    append(file.path(), format!("\n{before}{line}{after}\n"));
                }
                scan(format, file.reopen().unwrap()).unwrap()
            };
            append(file.path(), &bytes);
            let without = count(&["INFO one", "INFO two", "INFO three"]);
            prop_assert_eq!(count(&["panic: last"]), without + 1);
        }
    }
}
