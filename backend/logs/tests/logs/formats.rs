use std::fs;

use grapnel_logs::Source;
use tempfile::{NamedTempFile, tempdir};

use crate::support::{
    all, append, end, expect_failure, follow, follower, headlines, only_failure, output, patiently,
};

fn cri(records: &[&str]) -> String {
    records.iter().map(|record| format!("{} {record}\n", jiff::Timestamp::now())).collect()
}

#[tokio::test]
async fn joins_partial_records_of_each_stream() {
    let pod = tempdir().unwrap();
    fs::create_dir(pod.path().join("app")).unwrap();
    let path = pod.path().join("app/0.log");
    append(&path, "2020-01-02T10:00:00.123456789+02:00 stderr F ERROR long ago\nnot a record\n");
    append(&path, cri(&["stderr P Type", "stdout F INFO fine", "stderr F Error: no", "stdout F "]));
    append(&path, cri(&["stderr F     at f (/a.js:1:2)"]));
    let (_follower, log) = follow(Source::Pod(pod.path().into()));
    assert_eq!(only_failure(&log).text, "TypeError: no\n    at f (/a.js:1:2)");
    let lines = all(log.lines(false).await).await;
    assert_eq!(lines, ["ERROR long ago", "INFO fine", "TypeError: no", "", "    at f (/a.js:1:2)"]);
}

#[tokio::test]
async fn follows_a_pod_through_rotation_restarts_and_new_containers() {
    let pods = tempdir().unwrap();
    let pod = pods.path().join("default_cart_1");
    let (follower, log) = follow(Source::Pod(pod.clone()));
    let lines = log.lines(true).await;
    let mut expected = Vec::new();
    for (file, word) in
        [("app/0", "first"), ("app/0", "rotated"), ("app/1", "again"), ("app/2", "more"), ("proxy/0", "late")]
    {
        let path = pod.join(file).with_extension("log");
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if path.exists() {
            append(&path, cri(&["stdout P ERROR "]));
            fs::rename(&path, path.with_extension("log.20260102-100000")).unwrap();
            append(&path, cri(&[&format!("stdout F {word}")]));
        } else {
            append(&path, cri(&[&format!("stdout F ERROR {word}")]));
        }
        expected.push(format!("ERROR {word}"));
        expect_failure(&follower, &log, expected.last().unwrap()).await;
    }
    assert_eq!(end(log, lines).await, expected);
}

#[tokio::test]
async fn sorts_what_logrus_wrote_by_vm_and_mends_a_cut_line() {
    let file = NamedTempFile::new().unwrap();
    let follower = follower();
    let [plain, coloured, other] = ["plain", "coloured", "other"].map(|vm_id| {
        follower.follow(vec![Source::Vhive { log: file.reopen().unwrap(), vm_id: vm_id.into() }])
    });
    let lines = other.lines(true).await;
    append(file.path(), output("logrus"));
    for log in [plain, coloured] {
        expect_failure(&follower, &log, "KeyError: 'id'").await;
        let text =
            "Traceback (most recent call last):\n  File \"/app/é.py\", line 7, in f\n x \\ y\nKeyError: 'id'";
        assert_eq!(only_failure(&log).text, text);
        assert_eq!(all(log.lines(false).await).await[0], "ready");
    }
    assert_eq!(end(other, lines).await, ["ERROR not ours vmID=plain", "ERROR not ours vmID=coloured"]);
}

#[tokio::test]
async fn a_vm_that_joins_late_gets_its_own_past_from_vhives_log() {
    let file = NamedTempFile::new().unwrap();
    let record = |time: &str, fields: &str| append(file.path(), format!("time=\"{time}\" {fields}\n"));
    let source = |vm_id: &str| Source::Vhive { log: file.reopen().unwrap(), vm_id: vm_id.into() };
    let (follower, first) = follow(source("1"));
    let (now, next) = (jiff::Timestamp::now().to_string(), first.next_failure(None, false));
    record("2020-01-02T10:00:00.000000000Z", r#"level=info msg="ERROR long ago" vmID=12"#);
    record(&now, r#"level=info msg="ERROR bad \xff" vmID=12"#);
    record(&now, r#"level=error msg="failed to stop" error="gone" vmID=1"#);
    assert_eq!(patiently(next).await.unwrap().headline, r#"level=error msg="failed to stop" error="gone""#);
    assert_eq!(headlines(&follower.follow(vec![source("12")])), ["ERROR bad \u{fffd}"]);
}
