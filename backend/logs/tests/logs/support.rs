use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use grapnel_logs::{Failure, Follower, Lines, Log, Source};
use proptest::test_runner::{Config, RngSeed};

/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn follower() -> Follower {
    Follower::start(Vec::new()).unwrap()
}

pub fn follow(source: Source) -> (Follower, Log) {
    let follower = follower();
    let log = follower.follow(vec![source]);
    (follower, log)
}

pub fn fed(pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Log {
    let log = follower().follow(Vec::new());
    let mut feeder = log.feeder();
    pieces.into_iter().for_each(|piece| feeder.write(piece.as_ref()));
    log
}

pub fn only_failure(log: &Log) -> Arc<Failure> {
    let failures = log.failures();
    assert!(matches!(&failures[..], [failure] if failure.count == 1), "{failures:#?}");
    failures[0].clone()
}

/// Oldest first.
pub fn headlines(log: &Log) -> Vec<String> {
    log.failures().iter().rev().map(|failure| failure.headline.clone()).collect()
}

pub fn append(path: &Path, bytes: impl AsRef<[u8]>) -> File {
    let mut file = File::options().create(true).append(true).open(path).unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    file
}

pub async fn patiently<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it never happened")
}

pub async fn expect_failure(follower: &Follower, log: &Log, headline: &str) -> Arc<Failure> {
    let mut changes = follower.changes();
    loop {
        if let Some(failure) = log.failures().into_iter().find(|failure| failure.headline == headline) {
            return failure;
        }
        let changed = tokio::time::timeout(PATIENCE, changes.changed()).await;
        assert!(changed.is_ok(), "no {headline:?} in {:#?}", log.failures());
    }
}

pub async fn all(mut lines: Lines) -> Vec<String> {
    let mut all = Vec::new();
    while let Some(more) = patiently(lines.next()).await {
        all.extend(more);
    }
    all
}

/// Ends the following, and returns the lines that `lines` has got by then.
pub async fn end(log: Log, lines: Lines) -> Vec<String> {
    drop(log);
    all(lines).await
}

/// What a real program printed.
pub fn output(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/logs/output/{name}.txt", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub fn seeded() -> Config {
    Config { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
