use grapnel_logs::Source;
use tempfile::NamedTempFile;

use crate::support::{all, append, end, fed, follow, follower, only_failure, output, patiently};

#[tokio::test]
async fn the_tail_and_new_lines_meet_without_gap_or_duplicate() {
    let file = NamedTempFile::new().unwrap();
    let (_follower, log) = follow(Source::Console(file.reopen().unwrap()));
    let expected: Vec<_> = (0..3000).map(|number| format!("line {number}")).collect();
    let (text, path) = (expected.join("\n"), file.path().to_owned());
    let writer =
        std::thread::spawn(move || text.as_bytes().chunks(7).for_each(|piece| drop(append(&path, piece))));
    let mut readers = Vec::new();
    for _ in 0..20 {
        readers.push(log.lines(true).await);
    }
    writer.join().unwrap();
    drop(log);
    for lines in readers {
        assert_eq!(all(lines).await, expected);
    }
}

#[tokio::test]
async fn a_slow_reader_is_told_how_much_it_missed() {
    let log = follower().follow(Vec::new());
    let lines = log.lines(true).await;
    let line = format!("{}\n", "x".repeat(1023));
    let mut feeder = log.feeder();
    feeder.write(line.repeat(1025).as_bytes());
    assert_eq!(all(log.lines(false).await).await.len(), 64);
    let lines = end(log, lines).await;
    assert_eq!((&*lines[0], lines.len()), ("[grapnel: 1024 bytes came too fast, and were skipped]", 1025));
}

#[tokio::test]
async fn a_wait_begins_at_its_call_and_ends_with_the_following() {
    let log = fed(["ERROR again\n"]);
    assert_eq!(log.next_failure(None, true).await.unwrap().count, 1);
    let (repeat, never) = (log.next_failure(None, false), log.next_failure("never".parse().ok(), true));
    log.feeder().write(b"ERROR again\n");
    drop(log);
    assert_eq!(repeat.await.unwrap().count, 2);
    assert_eq!(patiently(never).await, None);
}

#[tokio::test]
async fn a_pattern_gives_the_whole_failure_or_makes_one_of_its_line() {
    let log = follower().follow(Vec::new());
    let [inner, plain] = [r"\(\*T\)", "^slow"].map(|pattern| log.next_failure(pattern.parse().ok(), false));
    log.feeder().write(&[&output("go-panic")[..], b"slow request\nINFO\nslow again\n"].concat());
    assert_eq!(inner.await.unwrap().frames.len(), 4);
    assert_eq!(plain.await.unwrap().text, "slow request");
    assert_eq!(log.failures().len(), 2);
}

#[tokio::test]
async fn a_pattern_can_match_the_past() {
    let file = NamedTempFile::new().unwrap();
    append(file.path(), "slow request\n");
    let (_follower, log) = follow(Source::Console(file.reopen().unwrap()));
    for _ in 0..2 {
        assert_eq!(patiently(log.next_failure("slow".parse().ok(), true)).await.unwrap(), only_failure(&log));
    }
}
