use grapnel_logs::{Failure, Follower, Pattern};

use crate::support::{fed, follower, headlines, only_failure, output};

/// The name of a program's output, its headline, and its innermost frames.
pub const REAL: [(&str, &str, &[&str]); 14] = [
    ("python-chained", "ValueError: bad", &["/var/task/a.py:3 <module>", "/var/task/a.py:1 f"]),
    ("python-logged", "KeyError: 'id'", &["/var/task/l.py:2 price", "/var/task/l.py:3 <module>"]),
    ("python-group", "ExceptionGroup: x (2 sub-exceptions)", &["<string>:1 <module>"]),
    ("python-syntax", "SyntaxError: invalid syntax", &["/var/task/s.py:1 "]),
    (
        "python-fault",
        "Fatal Python error: Segmentation fault",
        &["/usr/lib/python3.11/ctypes/__init__.py:519 string_at", "<string>:1 <module>"],
    ),
    ("lambda-python", "KeyError: 'id'", &["/var/task/h.py:1 price", "/var/task/h.py:2 handler"]),
    ("lambda-python-json", "KeyError: 'id'", &["/var/task/h.py:1 price", "/var/task/h.py:2 handler"]),
    (
        "node-cause",
        "TypeError: bad",
        &["/var/task/a.js:1 f", "/var/task/a.js:1 f", "/var/task/a.js:2 Object.<anonymous>"],
    ),
    ("node-string", "no price", &[]),
    (
        "node-assert",
        "AssertionError [ERR_ASSERTION]: Expected values to be strictly equal:",
        &["/var/task/as.js:1 Object.<anonymous>"],
    ),
    (
        "java-cause",
        "Exception in thread \"main\" java.lang.RuntimeException: w",
        &["com/x/A.java:1 com.x.A.main", "com/x/A.java:1 com.x.A.f"],
    ),
    (
        "go-panic",
        "panic: runtime error: invalid memory address or nil pointer dereference",
        &["/var/task/a.go:3 main.(*T).f", "/var/task/a.go:4 main.main.func1", "/var/task/a.go:4 main.main"],
    ),
    ("rust-panic", "panicked at a.rs:1:12: assertion `left == right` failed: no", &["a.rs:1 "]),
    ("rust-backtrace", "panicked at a.rs:1:12: assertion `left == right` failed: no", &["a.rs:1 a::main"]),
];

fn places(failure: &Failure) -> Vec<String> {
    failure.frames.iter().map(|frame| format!("{}:{} {}", frame.path, frame.line, frame.function)).collect()
}

#[test]
fn what_real_runtimes_print_is_one_failure_with_its_frames() {
    for (name, headline, frames) in REAL {
        let failure =
            only_failure(&fed([&b"INFO before\n"[..], &output(name), b"END RequestId: 1\nafter\n"]));
        assert!(failure.headline.ends_with(headline), "{name}: {failure:#?}");
        assert!(places(&failure).iter().take(frames.len()).eq(frames), "{name}: {failure:#?}");
        assert!(!failure.text.contains("RequestId"), "{name}: {failure:#?}");
        for frame in &failure.frames {
            let line = failure.text.lines().nth(frame.text_line as usize).unwrap();
            assert!(line.contains(frame.path.rsplit('/').next().unwrap()), "{name}: {frame:?}");
        }
    }
}

#[test]
fn a_guests_journald_may_put_a_prefix_on_each_line() {
    for (name, ..) in REAL {
        let text = String::from_utf8(output(name)).unwrap();
        let relayed =
            only_failure(&fed(text.lines().map(|line| format!("[   12.345678] app[412]: {line}\r\n"))));
        let direct = only_failure(&fed([text]));
        assert_eq!((&relayed.id, &relayed.text), (&direct.id, &direct.text));
    }
}

#[test]
fn back_to_back_repeats_are_counted() {
    for (name, ..) in REAL {
        let failures = fed([output(name).repeat(3)]).failures();
        assert!(matches!(&failures[..], [failure] if failure.count == 3), "{name}: {failures:#?}");
    }
}

#[test]
fn recognises_single_lines() {
    for line in [
        "2026-01-02T10:00:00.123Z ERROR Lambda runtime invoke{requestId=\"7\"}: no price",
        "[FATAL] out of handles",
        "SEVERE: no price",
        "2026/01/02 10:00:00 [error] 7#7: no upstream",
        "time=\"10:00\" level=error msg=\"no price\"",
        r#"{"level":"error","msg":"no price"}"#,
        r#"{"level":50,"msg":"no price"}"#,
        "thread 'main' panicked at 'no price', src/main.rs:4:5",
        "thread 'main' has overflowed its stack",
        "memory allocation of 99 bytes failed",
        "cart[71]: segfault at 0 ip 000055 sp 00007f error 4 in cart[55+1000]",
        "traps: cart[71] trap divide error ip:55 sp:7f error:0",
        "traps: cart[71] trap invalid opcode ip:55 sp:7f",
        "traps: cart[71] general protection fault ip:55 sp:7f",
        "Memory cgroup out of memory: Killed process 71 (cart)",
        "Kernel panic - not syncing: Attempted to kill init!",
        "kernel BUG at mm/slub.c:1!",
        "Oops: 0002 [#1] SMP",
        "Segmentation fault",
        "Aborted (core dumped)",
        "KeyError: 'price'",
        "KeyError: None",
        "TypeError [ERR_INVALID_ARG_TYPE]: not a string",
        "Uncaught 3",
        "java.lang.NullPointerException",
        "Exception in thread \"main\" java.lang.IllegalStateException: closed",
        "panic: runtime error: index out of range [3] with length 3",
        "fatal error: all goroutines are asleep - deadlock!",
        "goroutine 1 [running]:",
        "SIGQUIT: quit",
        "terminate called after throwing an instance of 'int'",
        "error: no price",
        "2026-01-02T10:00:00Z 7 Task timed out after 3.00 seconds",
    ] {
        assert_eq!(headlines(&fed([line])), [line]);
    }
}

#[test]
fn ignores_a_healthy_log_with_or_without_timestamps() {
    for line in [
        "Kernel command line: console=ttyS0 panic=-1 panic_on_warn=1 oops=panic",
        "ACPI Error: AE_NOT_FOUND, During name lookup",
        "ACPI BIOS Error (bug): A valid RSDP was not found",
        "RAS: Correctable Errors collector initialized.",
        "i8042: probe of i8042 failed with error -2",
        "finished with 0 errors, ERROR_COUNT=0",
        "0 errors",
        "Errors: 0",
        "error: none",
        "PASS: 9, ERROR: 0",
        "LOG_LEVEL=ERROR",
        "INFO retrying after ERROR",
        "level=info msg=\"no ERROR here\"",
        r#"{"level":"info","error":null,"errorMessage":""}"#,
        "    raise KeyError(name)",
        "/var/task/index.js:12",
    ] {
        assert_eq!(headlines(&fed([format!("{line}\n[    0.123456] {line}\n")])), [""; 0]);
    }
}

#[test]
fn the_kernel_may_interrupt_a_failure() {
    let log = fed(["thread 'main' (7) panicked at src/main.rs:4:5:\n\
        [    9.000001] random: crng init done\n\
        attempt to divide by zero\n\
        note: run with `RUST_BACKTRACE=1`"]);
    assert_eq!(headlines(&log), ["thread 'main' (7) panicked at src/main.rs:4:5: attempt to divide by zero"]);
}

#[test]
fn a_kernel_panic_is_one_failure_with_a_short_headline() {
    let panic = format!("Kernel panic - not syncing: {}", "é".repeat(999));
    let lines =
        [&panic, "CPU: 0 PID: 1 Comm: init", "Call Trace:", " do_exit+0x1/0x2", &format!("---[ end {panic}")];
    let failure = only_failure(&fed(lines.map(|line| format!("[   12.345678] {line}\r\n"))));
    assert!(failure.headline.starts_with("Kernel panic"));
    assert_eq!((failure.headline.chars().count(), failure.text.lines().count()), (300, 5));
}

#[test]
fn lambda_records_are_laid_out_a_frame_to_a_line() {
    for (record, text, place) in [
        (
            "2026-01-02T10:00:00Z\t7\tERROR\tInvoke Error \t{\"errorType\":\"TypeError\",\"errorMessage\":\"no\",\
             \"stack\":[\"TypeError: no\",\"    at async f (file:///var/task/a.mjs:3:9)\"]}",
            "2026-01-02T10:00:00Z 7 ERROR Invoke Error\nTypeError: no\n    at async f (file:///var/task/a.mjs:3:9)",
            "/var/task/a.mjs:3 f",
        ),
        (
            r#"{"errorMessage":"no","errorType":"boundsError","stackTrace":[{"path":"a/b.go","line":9,"label":"f"}]}"#,
            "boundsError: no\n    at f (a/b.go:9)",
            "a/b.go:9 f",
        ),
        (
            r#"{"errorMessage":"\u001b[1mno","errorType":"x.Bad","stackTrace":["x.A$B.f(A.java:4)"],"cause":{"errorType":"x.Worse"}}"#,
            "x.Bad: no\n    at x.A$B.f(A.java:4)\nCaused by: x.Worse",
            "x/A.java:4 x.A$B.f",
        ),
    ] {
        let failure = only_failure(&fed([record]));
        assert_eq!((&*failure.text, places(&failure)), (text, vec![place.to_owned()]));
        assert!(failure.headline.ends_with(": no"));
    }
}

#[test]
fn one_error_in_two_forms_is_one_failure() {
    for twice in [
        "ERROR no price\n{\"errorType\":\"E\",\"errorMessage\":\"no price\"}\n",
        "{\"errorType\":\"x.BadError\",\"errorMessage\":\"no price\"}\nx.BadError: no price\n\tat x.A.f(A.java:1)\n",
        "thread 'main' panicked at a.rs:1:1:\nno price\nERROR Lambda panicked: no price\n",
        "[    1.000000] a[7]: segfault at 0 ip 1\n[    1.000001] Code: 00\nSegmentation fault\n",
    ] {
        let failures = fed([twice, twice]).failures();
        assert!(matches!(&failures[..], [failure] if failure.count == 2), "{failures:#?}");
    }
}

#[test]
fn a_deep_traceback_keeps_its_innermost_frames() {
    let frames: String =
        (1..=5000).map(|line| format!("  File \"a.py\", line {line}, in f\n    f()\n")).collect();
    let failure = only_failure(&fed(["Traceback (most recent call last):\n", &frames, "app.Deep: down\n"]));
    assert_eq!(
        (&*failure.headline, failure.frames.len(), failure.frames[0].line),
        ("app.Deep: down", 64, 5000)
    );
    assert!(failure.text.len() <= 16 << 10);
}

#[test]
fn a_report_is_one_failure_whatever_it_says() {
    let log = follower().follow(Vec::new());
    log.report("health check\x07 failed\nERROR too\n    at f (/a.js:1:2)");
    let failure = only_failure(&log);
    assert_eq!(
        (&*failure.headline, places(&failure)),
        ("health check  failed", vec!["/a.js:1 f".to_owned()])
    );
    assert!(!log.has_source());
}

#[test]
fn the_operators_patterns_see_clean_lines() {
    let log = Follower::start(vec!["^cart . lost$".parse().unwrap()]).unwrap().follow(Vec::new());
    log.feeder().write(b"\xef\xbb\xbf\x1b[1mcart\t\xff\x1b[0m lost\r\nno cart 1 lost\n");
    assert_eq!(headlines(&log), ["cart \u{fffd} lost"]);
}

#[test]
fn a_bad_pattern_is_refused_with_its_position() {
    let refusal = |source: &str| source.parse::<Pattern>().unwrap_err().to_string();
    assert_eq!(refusal("é(b"), "bad pattern at position 2: unclosed group");
    assert!(refusal(r"a\p{Nope}").starts_with("bad pattern at position 2: "));
    assert!(refusal(r"(\w{999}){999}").contains("too large"));
}
