//! Runs systemd's own journald, in namespaces that hide the host's journal.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use grapnel_logs::{Follower, Source};

use crate::support::{all, append, end, expect_failure, follow, headlines, only_failure, patiently};

const JOURNALD: &str = "/lib/systemd/systemd-journald";
const INSIDE: &str = "GRAPNEL_PRIVATE_JOURNAL";
/// The end of its first process ends a pid namespace, and journald with it.
const UNSHARE: [&str; 6] = ["--map-root-user", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"];
/// One command to a line: `sh -e` goes on after a failed `&&` list, and would reach the host's journal.
const SET_UP: &str = r#"
    mount -t tmpfs none /run
    mount -t tmpfs none /var/log
    mkdir -p /run/systemd /run/log/journal
    echo 0123456789abcdef0123456789abcdef >/run/machine-id
    mount --bind /run/machine-id /etc/machine-id
    mount --bind /dev/null /dev/kmsg
    "$0" &
    timeout 60 sh -c 'until [ -e /run/log/journal/*/system.journal ]; do sleep 0.05; done'
    exec "$@"
"#;

#[tokio::test]
async fn follows_a_real_journal() {
    if std::env::var_os(INSIDE).is_some() {
        return follow_the_journal().await;
    }
    let may_unshare =
        Command::new("unshare").args(UNSHARE).arg("true").status().is_ok_and(|status| status.success());
    if !may_unshare || !Path::new(JOURNALD).exists() {
        // The test harness has no way to skip, and would capture `eprintln`.
        append(
            "/dev/stderr".as_ref(),
            "SKIPPED follows_a_real_journal: it needs journald and user namespaces\n",
        );
        return;
    }
    let test = Command::new("unshare")
        .args(UNSHARE)
        .args(["sh", "-ec", SET_UP, JOURNALD])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", "journal::follows_a_real_journal"])
        .env(INSIDE, "1")
        .output()
        .unwrap();
    let [stdout, stderr] = [&test.stdout, &test.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(test.status.success() && stdout.contains("1 passed"), "{stdout}{stderr}");
}

fn send(tag: &str, bytes: &[u8]) {
    let mut cat = Command::new("systemd-cat").args(["-t", tag]).stdin(Stdio::piped()).spawn().unwrap();
    cat.stdin.take().unwrap().write_all(bytes).unwrap();
    assert!(cat.wait().unwrap().success());
}

fn source(tag: &str) -> Source {
    Source::Journal { field: "SYSLOG_IDENTIFIER", value: tag.into() }
}

/// The ids of our children, which this pid namespace shows along with journald.
fn journalctls() -> Vec<String> {
    let processes = std::fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
    let is_ours = |path: &std::path::PathBuf| {
        std::fs::read(path.join("comm")).is_ok_and(|name| name == b"journalctl\n")
    };
    processes.filter(is_ours).map(|path| path.file_name().unwrap().display().to_string()).collect()
}

async fn follow_the_journal() {
    let (follower, first) = follow(source("first"));
    let first_lines = first.lines(true).await;
    send("second", b"booted\nTypeError: past\n    at f (/a.js:1:2)\n");
    send("first", b"\x1b[31mERROR\x1b[0m bad \xff\n");
    expect_failure(&follower, &first, "ERROR bad \u{fffd}").await;

    let second = follower.follow(vec![source("second")]);
    assert_eq!(only_failure(&second).frames.len(), 1);
    let second_lines = second.lines(true).await;
    let children = journalctls();
    assert_eq!(children.len(), 1);

    assert!(Command::new("sh").args(["-c", "kill $0", &children[0]]).status().unwrap().success());
    send("second", format!("{} panic: at the end\n", "x".repeat(100_000)).as_bytes());
    expect_failure(&follower, &second, "panic: at the end").await;
    assert_eq!(all(second.lines(false).await).await.len(), 4);
    assert_eq!(end(second, second_lines).await.len(), 4);
    assert_eq!(end(first, first_lines).await, ["ERROR bad \u{fffd}"]);
    tell_apart_two_processes_with_one_id(&follower).await;
    patiently(async {
        while !journalctls().is_empty() {
            tokio::task::yield_now().await;
        }
    })
    .await;
}

async fn tell_apart_two_processes_with_one_id(follower: &Follower) {
    for headline in ["ERROR from the first", "ERROR from the second"] {
        // A start time is known only to a tick of the clock.
        std::thread::sleep(std::time::Duration::from_millis(20));
        std::fs::write("/proc/sys/kernel/ns_last_pid", "9000").unwrap();
        let mut cat = Command::new("systemd-cat").stdin(Stdio::piped()).spawn().unwrap();
        assert_eq!(cat.id(), 9001);
        let log = follower.follow(vec![Source::Journal { field: "_PID", value: cat.id().to_string() }]);
        writeln!(cat.stdin.as_ref().unwrap(), "{headline}").unwrap();
        expect_failure(follower, &log, headline).await;
        assert_eq!(headlines(&log), [headline]);
        let lines = log.lines(true).await;
        // Once the lines have ended, we start no journalctl that could take the id.
        assert_eq!(end(log, lines).await, [headline]);
        assert!(cat.wait().unwrap().success());
    }
}
