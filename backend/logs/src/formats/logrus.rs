//! The records that vHive writes with logrus's text formatter.
//!
//! In a file they are `time="…" level=info msg="…" vmID=7`. Taken from a terminal they are
//! `INFO[…] message  vmID=7`, with colours and nothing quoted.

use bstr::ByteSlice;

/// The id is the last field, so a message cannot pose as another VM's.
const ID_KEY: &[u8] = b" vmID=";
const COLOURED_ID_KEY: &[u8] = b"mvmID\x1b[0m=";

pub struct Record<'a> {
    pub vm_id: &'a [u8],
    pub time: &'a [u8],
    message: Message<'a>,
}

enum Message<'a> {
    Bare(&'a [u8]),
    /// From after the opening quote to the end of the fields.
    Quoted(&'a [u8]),
}

impl<'a> Record<'a> {
    /// The VM's output is at level info. Of vHive's own words on it, debugging is left out.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let (fields, vm_id) = line.split_at(line.iter().rposition(|&byte| byte == b'=')? + 1);
        let vm_id = vm_id.trim_ascii_end();
        let vm_id = vm_id.strip_prefix(b"\"").and_then(|id| id.strip_suffix(b"\"")).unwrap_or(vm_id);
        let (time, message) = match fields.strip_suffix(ID_KEY) {
            Some(fields) => plain(fields)?,
            None => coloured(fields.strip_suffix(COLOURED_ID_KEY)?)?,
        };
        Some(Self { vm_id, time, message })
    }

    pub fn write_message(&self, into: &mut Vec<u8>) {
        match self.message {
            Message::Bare(message) => into.extend_from_slice(message),
            Message::Quoted(message) => unquote(message, into),
        }
    }
}

fn plain(fields: &[u8]) -> Option<(&[u8], Message<'_>)> {
    let fields = fields.strip_prefix(b"time=\"")?;
    let (time, rest) = fields.split_at(memchr::memchr(b'"', fields)?);
    let rest = rest.strip_prefix(b"\" ")?;
    let Some(rest) = rest.strip_prefix(b"level=info") else {
        let is_noise = rest.starts_with(b"level=debug") || rest.starts_with(b"level=trace");
        return (!is_noise).then_some((time, Message::Bare(rest)));
    };
    let message = match rest.strip_prefix(b" msg=") {
        Some([b'"', quoted @ ..]) => Message::Quoted(quoted),
        Some(bare) => Message::Bare(bare),
        None => Message::Bare(b""),
    };
    Some((time, message))
}

fn coloured(fields: &[u8]) -> Option<(&[u8], Message<'_>)> {
    let (level, rest) = fields.split_once_str(b"\x1b[0m[")?;
    let (time, rest) = rest.split_once_str(b"] ")?;
    // This leaves out the padding, and the start of the key's colour.
    let message = rest[..rest.rfind_byte(0x1b)?].trim_ascii_end();
    level.ends_with(b"INFO").then_some((time, Message::Bare(message)))
}

/// Undoes Go's `%q`, up to the closing quote.
fn unquote(mut quoted: &[u8], into: &mut Vec<u8>) {
    while let Some(special) = memchr::memchr2(b'\\', b'"', quoted) {
        into.extend_from_slice(&quoted[..special]);
        let [b'\\', letter, rest @ ..] = &quoted[special..] else { return };
        let digits = match letter {
            b'x' => 2,
            b'u' => 4,
            b'U' => 8,
            _ => 0,
        };
        let Some((digits, rest)) = rest.split_at_checked(digits) else { return };
        let number = || u32::from_str_radix(digits.to_str().ok()?, 16).ok();
        match letter {
            b'x' => into.extend(number().and_then(|number| u8::try_from(number).ok())),
            b'u' | b'U' => {
                let character = number().and_then(char::from_u32).unwrap_or(char::REPLACEMENT_CHARACTER);
                into.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            }
            b'n' => into.push(b'\n'),
            b'r' => into.push(b'\r'),
            b'a' | b'b' | b'f' | b't' | b'v' => into.push(b' '),
            other => into.push(*other),
        }
        quoted = rest;
    }
    into.extend_from_slice(quoted);
}
