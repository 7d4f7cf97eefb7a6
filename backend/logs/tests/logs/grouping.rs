use std::fs::File;
use std::time::{Duration, SystemTime};

use grapnel_logs::Source;

use crate::support::{append, expect_failure, fed, follow, follower, headlines, only_failure, patiently};

#[test]
fn repeats_differ_in_ids_times_addresses_and_numbers() {
    let log = fed([
        "2026-01-02T10:00:00.1Z 8f1c2a4e-aaaa-4bcd-9e01-1234567890ab ERROR lost 3 at 0x7f00\n",
        "2026-01-02T11:59:03.123Z deadbeef-0001-4bcd-beef-abcdefabcdef ERROR lost -1.5 at 0xc000\n",
        "INFO fine\nS3Error: no\nEC2Error: no\n",
        "TypeError: no\n    at f (/a.js:1:1)\nTypeError: no\n    at g (/a.js:2:1)\n",
    ]);
    let failures = log.failures();
    assert_eq!(failures.iter().map(|failure| failure.count).collect::<Vec<_>>(), [1, 1, 1, 1, 2]);
    assert!(failures[4].text.ends_with("0xc000"));
}

#[test]
fn only_the_newest_groups_are_kept() {
    let lines: Vec<_> = ('g'..='z').map(|letter| format!("ERROR {letter}")).collect();
    assert_eq!(headlines(&fed([lines.join("\n")])), lines[4..]);
}

#[test]
fn a_dismissed_failure_returns_when_it_repeats() {
    let log = fed(["ERROR a\nERROR b\n"]);
    let id = log.failures()[0].id.clone();
    assert!(log.dismiss(Some(&id)) && !log.dismiss(Some(&id)));
    assert_eq!(headlines(&log), ["ERROR a"]);
    assert!(log.dismiss(None) && !log.dismiss(None));
    log.feeder().write(b"ERROR b\n");
    assert_eq!(only_failure(&log).id, id);
}

#[test]
fn a_failure_in_an_existing_file_is_dated_by_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (minutes, live) in [(4, 1), (6, 0)] {
        let time = SystemTime::now() - Duration::from_secs(60 * minutes);
        append(file.path(), "ERROR once\n").set_modified(time).unwrap();
        let failures = follow(Source::Console(File::open(&file).unwrap())).1.failures();
        assert_eq!(failures.iter().map(|failure| failure.last_seen).collect::<Vec<_>>(), vec![time; live]);
    }
}

#[tokio::test]
async fn an_event_that_goes_on_after_it_was_posted_is_counted_once() {
    let follower = follower();
    let log = follower.follow(Vec::new());
    let mut feeder = log.feeder();
    let mut changes = follower.changes();
    feeder.write(b"ERROR no price\n");
    patiently(changes.changed()).await.unwrap();
    feeder.write(b"Traceback (most recent call last):\n  File \"a.py\", line 1, in f\nKeyError: 1\n");
    expect_failure(&follower, &log, "KeyError: 1").await;
    assert_eq!(only_failure(&log).text.lines().count(), 4);
}

#[tokio::test]
async fn a_failure_whose_line_never_ends_is_posted_once() {
    let follower = follower();
    let log = follower.follow(Vec::new());
    let mut feeder = log.feeder();
    feeder.write(b"ERROR cut");
    expect_failure(&follower, &log, "ERROR cut").await;
    feeder.write(b"\npanic: next\n");
    drop(feeder);
    assert!(log.failures().iter().map(|failure| failure.count).eq([1, 1]));
}
