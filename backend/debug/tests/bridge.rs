//! Plays both the client and a debugger that need not be honest.

use std::cell::Cell;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use grapnel_debug::{Guest, Overview, Pipe, Process, bridge};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex, split};

const DEPLOYED: &str = "int main;\n";

/// It has the files /build/main.c and /var/task/extra.c.
struct FakeGuest(Cell<Option<DuplexStream>>);

impl Guest for FakeGuest {
    fn overview(&self) -> LocalBoxFuture<'_, Result<Overview>> {
        let process = Process { pid: 7, name: "cart".into(), function: true, ..Process::default() };
        async { Ok(Overview { processes: vec![process], stop_limit: None }) }.boxed_local()
    }

    fn spawn(&self, command: Vec<String>, _: Option<u32>) -> LocalBoxFuture<'_, Result<Pipe>> {
        async move {
            let output = match &*command[1] {
                "describe" => json!({ "guest_free_mib": 100, "sections": [".debug_info"] }).to_string(),
                "find" => json!(["/var/task/extra.c"]).to_string(),
                "read" => DEPLOYED.to_owned(),
                _ => {
                    return Ok(Pipe::new(self.0.take().context("one debugger is enough")?, async { Ok(()) }));
                }
            };
            let (theirs, mut ours) = duplex(1 << 10);
            ours.write_all(output.as_bytes()).await?;
            Ok(Pipe::new(theirs, async { Ok(()) }))
        }
        .boxed_local()
    }
}

struct Peer(BufReader<DuplexStream>);

impl Peer {
    async fn send(&mut self, message: Value) {
        let body = message.to_string();
        let frame = format!("Content-Length: {}\r\n\r\n{body}", body.len());
        self.0.write_all(frame.as_bytes()).await.unwrap();
    }

    async fn request(&mut self, command: &str, arguments: Value) {
        self.send(json!({ "seq": 1, "type": "request", "command": command, "arguments": arguments })).await;
    }

    async fn event(&mut self, event: &str, body: Value) {
        self.send(json!({ "type": "event", "event": event, "body": body })).await;
    }

    async fn answer(&mut self, request: &Value, body: Value) {
        self.send(json!({ "request_seq": request["seq"], "success": true, "body": body })).await;
    }

    /// `Null` at the end of the stream.
    async fn next(&mut self) -> Value {
        let mut header = String::new();
        if self.0.read_line(&mut header).await.unwrap() == 0 {
            return Value::Null;
        }
        self.0.read_line(&mut header).await.unwrap();
        let mut body = vec![0; header["Content-Length:".len()..].trim().parse().unwrap()];
        self.0.read_exact(&mut body).await.unwrap();
        serde_json::from_slice(&body).unwrap()
    }

    async fn until(&mut self, key: &str, value: &str) -> Value {
        loop {
            let message = self.next().await;
            assert!(!message.is_null(), "no {key} {value}");
            if message[key] == value {
                return message;
            }
        }
    }
}

/// Runs `script` with the client and the debugger, and returns how the bridge ended.
async fn play(script: impl AsyncFnOnce(Peer, Peer)) -> Result<()> {
    let ((client, stdio), (gdb, stream)) = (duplex(1 << 20), duplex(1 << 20));
    let (input, output) = split(stdio);
    let script = script(Peer(BufReader::new(client)), Peer(BufReader::new(gdb)));
    let guest = FakeGuest(Some(stream).into());
    tokio::join!(bridge(input, output, &guest), script).0
}

/// Attaches to a program built from `/build/main.c`, and returns the workspace that has that file.
async fn attach(client: &mut Peer, gdb: &mut Peer) -> TempDir {
    let workspace = TempDir::new().unwrap();
    std::fs::write(workspace.path().join("main.c"), "").unwrap();
    client.request("attach", json!({ "workspaceFolders": [workspace.path()] })).await;
    let mut request = Value::Null;
    while request["command"] != "grapnel/sources" {
        request = gdb.next().await;
        gdb.event("grapnel/sources", json!({ "paths": ["/build/main.c", "/etc/passwd"] })).await;
        gdb.answer(&request, Value::Null).await;
    }
    client.until("event", "initialized").await;
    workspace
}

#[tokio::test]
async fn the_guest_cannot_command_the_editor() {
    let end = play(async |mut client, mut gdb| {
        let _workspace = attach(&mut client, &mut gdb).await;
        gdb.request("runInTerminal", json!({ "args": ["true"] })).await;
        gdb.request("startDebugging", json!({})).await;
        gdb.answer(&json!({ "seq": 999 }), json!({})).await;
        gdb.event("output", json!({ "category": "important", "output": "click" })).await;
        gdb.event("module", json!({ "module": { "path": "/etc/passwd" } })).await;
        gdb.event("breakpoint", json!({ "reason": "new" })).await;
        gdb.event("stopped", json!(["not", "an", "object"])).await;
        gdb.event("terminated", json!({ "restart": true })).await;
        let first = client.next().await;
        assert_eq!((&first["event"], &first["body"]), (&json!("terminated"), &json!({})));

        client.request("next", json!({})).await;
        let (seq, link) = (gdb.next().await["seq"].take(), "[a](command:b)");
        gdb.send(json!({ "request_seq": seq, "message": link, "body": { "error": {} } })).await;
        let response = client.next().await;
        assert_eq!(response["message"], "[a] (command:b)");
        assert_eq!(response["body"], Value::Null);
        drop(client);
        assert_eq!(gdb.next().await, Value::Null);
    });
    end.await.unwrap();
}

#[tokio::test]
async fn only_workspace_paths_reach_the_editor() {
    let end = play(async |mut client, mut gdb| {
        let workspace = attach(&mut client, &mut gdb).await;
        client.request("stackTrace", json!({ "threadId": 1 })).await;
        let request = gdb.next().await;
        let frames = json!([
            { "source": { "path": "/build/main.c", "sources": [{ "path": "/etc/passwd" }] } },
            { "source": { "path": "/etc/passwd" } },
            { "source": "/etc/passwd" },
        ]);
        gdb.answer(&request, json!({ "stackFrames": frames })).await;
        let source = json!({ "name": "main.c", "path": workspace.path().join("main.c") });
        let expected = json!([{ "source": source }, {}, {}]);
        assert_eq!(client.next().await["body"]["stackFrames"], expected);
        drop(client);
        assert_eq!(gdb.next().await, Value::Null);
    });
    end.await.unwrap();
}

#[tokio::test]
async fn the_deployed_file_is_shown_or_compared() {
    let end = play(async |mut client, mut gdb| {
        let workspace = attach(&mut client, &mut gdb).await;
        client.request("stackTrace", json!({ "threadId": 1 })).await;
        let request = gdb.next().await;
        gdb.answer(&request, json!({ "stackFrames": [{ "source": { "path": "/var/task/extra.c" } }] })).await;
        let source = client.next().await["body"]["stackFrames"][0]["source"].take();
        assert_eq!((&source["name"], &source["path"]), (&json!("extra.c"), &Value::Null));
        client.request("source", json!({ "sourceReference": source["sourceReference"] })).await;
        assert_eq!(client.next().await["body"]["content"], DEPLOYED);

        let breakpoints = |source| json!({ "source": source, "breakpoints": [{ "line": 1 }] });
        client.request("setBreakpoints", breakpoints(source)).await;
        assert_eq!(gdb.next().await["arguments"]["source"]["path"], "/var/task/extra.c");
        client
            .request("setBreakpoints", breakpoints(json!({ "path": workspace.path().join("main.c") })))
            .await;
        let warning = client.next().await["body"]["output"].to_string();
        assert!(warning.contains("main.c differs from the deployed file, from line 1"), "{warning}");
        drop(client);
        while !gdb.next().await.is_null() {}
    });
    end.await.unwrap();
}

#[tokio::test]
async fn stop_is_only_an_end_of_input_to_the_debugger() {
    for command in ["disconnect", "terminate"] {
        let end = play(async |mut client, mut gdb| {
            let _workspace = attach(&mut client, &mut gdb).await;
            client.request("restart", json!({})).await;
            assert_eq!(client.next().await["success"], false);
            client.request(command, json!({ "terminateDebuggee": true })).await;
            assert_eq!(gdb.next().await, Value::Null);
            drop(gdb);
            assert_eq!(client.next().await["success"], true);
            if command == "terminate" {
                assert_eq!(client.next().await["event"], "terminated");
            }
        });
        end.await.unwrap();
    }
}

#[tokio::test]
async fn stop_cancels_an_attach_that_hangs() {
    let end = play(async |mut client, mut gdb| {
        client.request("attach", json!({ "pid": "7", "workspaceFolders": [] })).await;
        gdb.until("command", "grapnel/sources").await;
        client.request("disconnect", json!({})).await;
        assert_eq!(client.next().await["message"], "cancelled");
        assert_eq!(gdb.next().await, Value::Null);
        drop(gdb);
        assert_eq!(client.next().await["command"], "disconnect");
    });
    end.await.unwrap();
}

#[tokio::test]
async fn an_oversized_message_ends_the_session_with_its_cause() {
    let end = play(async |mut client, mut gdb| {
        let _workspace = attach(&mut client, &mut gdb).await;
        gdb.0.write_all(b"Content-Length: 9999999999\r\n\r\n").await.unwrap();
        let said = client.next().await["body"]["output"].to_string();
        assert!(said.contains("9999999999 bytes is too long"), "{said}");
        assert_eq!(client.next().await["event"], "terminated");
    });
    assert!(end.await.is_err());
}
