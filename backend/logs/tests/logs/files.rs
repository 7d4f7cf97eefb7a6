use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;

use grapnel_logs::Source;
use rustix::fs::{CWD, Mode, inotify, mkfifoat};
use tempfile::{NamedTempFile, tempdir};

use crate::support::{append, end, expect_failure, follow, follower, headlines, only_failure, patiently};

#[tokio::test]
async fn follows_a_console_through_pieces_and_truncation() {
    let file = NamedTempFile::new().unwrap();
    append(file.path(), "booted\r\n\x1b[31mERR");
    let (follower, log) = follow(Source::Console(file.reopen().unwrap()));
    append(file.path(), "OR\x1b[0m first\r\nINFO fine\r\n");
    expect_failure(&follower, &log, "ERROR first").await;
    fs::write(&file, "ERROR shorter\n").unwrap();
    expect_failure(&follower, &log, "ERROR shorter").await;
    // The follower never sees this file shrink.
    file.reopen()
        .unwrap()
        .write_all(format!("ERROR longer\n{}", "INFO fine\n".repeat(99)).as_bytes())
        .unwrap();
    expect_failure(&follower, &log, "ERROR longer").await;
    assert!(log.failures().iter().all(|failure| failure.count == 1));
}

#[tokio::test]
async fn crosses_the_hole_under_a_writer_that_keeps_its_offset() {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all("INFO fine\n".repeat(99_999).as_bytes()).unwrap();
    let (follower, log) = follow(Source::Console(file.reopen().unwrap()));
    file.as_file().set_len(0).unwrap();
    file.write_all(b"panic: after the hole\n").unwrap();
    expect_failure(&follower, &log, "panic: after the hole").await;
}

#[test]
fn starts_from_the_tail() {
    let file = NamedTempFile::new().unwrap();
    append(file.path(), format!("ERROR old\nINFO {}\nERROR new\n", "ERROR ".repeat(20_000)));
    assert_eq!(headlines(&follow(Source::Console(file.reopen().unwrap())).1), ["ERROR new"]);
}

#[tokio::test]
async fn follows_a_path_from_before_its_directory_exists_and_through_rotation() {
    let root = tempdir().unwrap();
    let path = root.path().join("libvirt/qemu/vm.log");
    let follower = follower();
    let log = follower.follow(vec![Source::Path(path.clone()), Source::Path(path.clone())]);
    let lines = log.lines(true).await;
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut writer = append(&path, "ERROR one\n");
    expect_failure(&follower, &log, "ERROR one").await;
    fs::rename(&path, path.with_extension("0")).unwrap();
    append(&path, "");
    writer.write_all(b"ERROR two\n").unwrap();
    expect_failure(&follower, &log, "ERROR two").await;
    append(&path, "ERROR three\nlast words");
    assert_eq!(end(log, lines).await, ["ERROR one", "ERROR two", "ERROR three", "last words"]);
}

#[tokio::test]
async fn opens_no_pipe_and_follows_no_link() {
    let (root, elsewhere) = (tempdir().unwrap(), tempdir().unwrap());
    let [path, pipe, pod] = ["vm.log", "pipe", "pod"].map(|name| root.path().join(name));
    let secret = elsewhere.path().join("0.log");
    append(&secret, "t stdout F secret\n");
    append(&path, "ours\n");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let opens = inotify::init(inotify::CreateFlags::NONBLOCK).unwrap();
    inotify::add_watch(&opens, &pipe, inotify::WatchFlags::OPEN).unwrap();
    fs::create_dir_all(pod.join("app")).unwrap();
    symlink(elsewhere.path(), pod.join("linked")).unwrap();
    symlink(&secret, pod.join("app/0.log")).unwrap();
    symlink(&pipe, pod.join("app/1.log")).unwrap();

    let log =
        follower().follow(vec![Source::Path(path.clone()), Source::Pod(pod), Source::Path(pipe.clone())]);
    let lines = log.lines(true).await;
    fs::remove_file(&path).unwrap();
    symlink(&secret, &path).unwrap();
    assert_eq!(end(log, lines).await, ["ours"]);
    assert_eq!(rustix::io::read(&opens, &mut [0; 256]), Err(rustix::io::Errno::AGAIN));
}

#[test]
fn leaves_a_pipe_to_its_reader() {
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"ERROR piped\n").unwrap();
    let (_follower, log) = follow(Source::Console(File::from(OwnedFd::from(reader.try_clone().unwrap()))));
    assert!(log.failures().is_empty());
    let mut line = [0; 12];
    reader.read_exact(&mut line).unwrap();
    assert_eq!(&line, b"ERROR piped\n");
}

#[tokio::test]
async fn a_flood_does_not_hold_up_another_vm() {
    let (flooded, quiet) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
    let (follower, flood) = follow(Source::Console(flooded.reopen().unwrap()));
    let log = follower.follow(vec![Source::Console(quiet.reopen().unwrap())]);
    let (first, next) = (flood.next_failure(None, false), log.next_failure(None, false));
    let repeats = 10_000_000;
    append(flooded.path(), "ERROR\n".repeat(repeats));
    patiently(first).await.unwrap();
    append(quiet.path(), "panic: quiet\n");
    assert_eq!(patiently(next).await.unwrap(), only_failure(&log));
    assert!(flood.failures()[0].count < repeats as u64);
    flooded.as_file().set_len(0).unwrap();
}
