//! As much of RFC 6455 as it takes to send the inspector one message. The bridge does the rest.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const MAX_ANSWER: u64 = 64 << 10;
/// Its only use is to defeat caches, and there is none on the way.
const KEY: &str = "AAAAAAAAAAAAAAAAAAAAAA==";

/// Asks for the secret path and opens it, on one connection.
pub fn upgrade(connection: &TcpStream, limit: Duration) -> Result<()> {
    connection.set_read_timeout(Some(limit))?;
    let targets: Value = serde_json::from_slice(&get(connection, "json/list", "", "200")?)?;
    let path = targets[0]["id"].as_str().context("it lists no target")?;
    let headers = format!(
        "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {KEY}\r\n"
    );
    get(connection, path, &headers, "101")?;
    Ok(connection.set_read_timeout(None)?)
}

/// As one text frame with a 16-bit length, and a mask of zeros.
pub fn send(mut connection: &TcpStream, message: &Value) -> Result<()> {
    let text = message.to_string();
    let length = u16::try_from(text.len())?.to_be_bytes();
    Ok(connection.write_all(&[&[0x81, 0x80 | 126], &length[..], &[0; 4], text.as_bytes()].concat())?)
}

/// Gives the body. The server says nothing unasked, so the buffer takes no byte too many.
fn get(mut connection: &TcpStream, path: &str, headers: &str, status: &str) -> Result<Vec<u8>> {
    connection.write_all(format!("GET /{path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n").as_bytes())?;
    let mut answer = BufReader::new(connection.take(MAX_ANSWER));
    let lines = answer.by_ref().lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = lines.collect::<Result<Vec<_>, _>>()?;
    let first = head.first().context("it hung up")?;
    ensure!(first.split(' ').nth(1) == Some(status), "it answered {first:?}");
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let mut body = Vec::new();
    answer.take(length.unwrap_or(0)).read_to_end(&mut body)?;
    Ok(body)
}
