//! The base protocol of DAP: a `Content-Length` header, a blank line, and that much JSON.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::mpsc;

const MAX_HEADER_BYTES: u64 = 1 << 10;
const MAX_BODY_BYTES: usize = 8 << 20;

pub fn encode(message: &Value) -> Vec<u8> {
    let body = message.to_string();
    format!("Content-Length: {}\r\n\r\n{body}", body.len()).into_bytes()
}

/// The messages of `input`, up to its end or its first fault. Receiving is cancel-safe.
pub fn messages(input: impl AsyncRead + Unpin + Send + 'static) -> mpsc::Receiver<Result<Value>> {
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        let mut input = BufReader::new(input);
        while let Some(message) = read(&mut input).await.transpose() {
            let failed = message.is_err();
            if sender.send(message).await.is_err() || failed {
                break;
            }
        }
    });
    receiver
}

async fn read(input: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<Value>> {
    if input.fill_buf().await?.is_empty() {
        return Ok(None);
    }
    let mut header = input.take(MAX_HEADER_BYTES);
    let mut length = None;
    loop {
        let mut line = String::new();
        header.read_line(&mut line).await?;
        ensure!(line.ends_with('\n'), "a header is cut off or too long");
        match line.trim().split_once(':') {
            Some((name, value)) if name.eq_ignore_ascii_case("Content-Length") => {
                length = value.trim().parse::<usize>().ok();
            }
            None if line.trim().is_empty() => break,
            _ => {}
        }
    }
    let length = length.context("a header has no valid Content-Length")?;
    ensure!(length <= MAX_BODY_BYTES, "a message of {length} bytes is too long");
    let mut body = vec![0; length];
    input.read_exact(&mut body).await.context("a message is cut off")?;
    let message: Value = serde_json::from_slice(&body).context("a message is not JSON")?;
    ensure!(message.is_object(), "a message is not a JSON object");
    Ok(Some(message))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    /// Reads `bytes` to their end, `piece` at a time.
    fn read_all(bytes: &[u8], piece: usize) -> Result<Vec<Value>> {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let mut input = BufReader::with_capacity(piece, bytes);
        let mut all = Vec::new();
        while let Some(message) = runtime.block_on(read(&mut input))? {
            all.push(message);
        }
        Ok(all)
    }

    #[test]
    fn other_headers_are_ignored() {
        let bytes = b"Content-Type: json\r\ncontent-length:2\r\n\r\n{}";
        assert_eq!(read_all(bytes, 64).unwrap(), [json!({})]);
    }

    #[test]
    fn each_fault_is_named() {
        let deep = format!("Content-Length: 9999\r\n\r\n{}", "[".repeat(9999));
        for (bytes, fault) in [
            ("Content-Length: 99999999999\r\n\r\n", "too long"),
            ("Content-Length: -1\r\n\r\n", "no valid Content-Length"),
            ("Content-Length: 2\r\n\r\n[]", "not a JSON object"),
            (&"x".repeat(5000), "too long"),
            (&"a: b\r\n".repeat(5000), "too long"),
            (&deep, "not JSON"),
        ] {
            let error = read_all(bytes.as_bytes(), 64).unwrap_err().to_string();
            assert!(error.contains(fault), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn messages_survive_any_split(texts: Vec<String>, piece in 1..64usize) {
            let messages: Vec<_> = texts.iter().map(|text| json!({ "text": text })).collect();
            let bytes: Vec<_> = messages.iter().flat_map(encode).collect();
            prop_assert_eq!(read_all(&bytes, piece).unwrap(), messages);
        }

        #[test]
        fn a_cut_message_is_an_error(text: String, cut: prop::sample::Index) {
            let bytes = encode(&json!({ "text": text }));
            prop_assert!(read_all(&bytes[..1 + cut.index(bytes.len() - 1)], 64).is_err());
        }

        #[test]
        fn a_damaged_message_is_at_most_one_message(at: prop::sample::Index, byte: u8) {
            let mut bytes = encode(&json!({ "seq": 1, "type": "event" }));
            *at.get_mut(&mut bytes) = byte;
            prop_assert!(read_all(&bytes, 64).map_or(true, |all| all.len() == 1));
        }
    }
}
