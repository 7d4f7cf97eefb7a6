//! What is known of a failure, and which failures are repeats of each other.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, SystemTime};

use crate::expression::expressions;
use crate::recognise::{Event, frames};

const MAX_HEADLINE_CHARS: usize = 300;
const LIFETIME: Duration = Duration::from_secs(5 * 60);

/// A failure and its repeats.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// Short, and the same for every repeat.
    pub id: String,
    /// One line, such as `KeyError: 'id'`.
    pub headline: String,
    /// The newest repeat in full, up to 16 KiB.
    pub text: String,
    /// Innermost first.
    pub frames: Vec<Frame>,
    pub count: u64,
    pub first_seen: SystemTime,
    pub last_seen: SystemTime,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// As printed, without `file://`. For Java, the package's directories and the file's name.
    pub path: String,
    pub line: u32,
    /// Empty if the runtime names none.
    pub function: String,
    /// The line of the failure's text that names this frame, from 0.
    pub text_line: u32,
}

expressions! {
    /// What differs between repeats: ids, times, addresses and numbers.
    INCIDENTAL = [
        r" *-?[\w-]*\d[\w-]*(?:[.:,+]\d\w*)*",
        r" *\b[a-f]{6,}\b",
        r" *\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|AM|PM)\b",
        r#"(?i:(?:request|trace|correlation)[_-]?id)"?[:=] ?"?[\w-]+"#,
    ];
}

impl Failure {
    pub(crate) fn new(event: &Event, time: SystemTime) -> Self {
        let frames = frames(event.text());
        Self {
            id: group_id(event.headline(), frames.first()),
            headline: event.headline().chars().take(MAX_HEADLINE_CHARS).collect(),
            text: event.text().to_owned(),
            frames,
            count: 1,
            first_seen: time,
            last_seen: time,
        }
    }

    pub(crate) fn is_live(&self, now: SystemTime) -> bool {
        now < self.last_seen + LIFETIME
    }
}

fn group_id(headline: &str, innermost: Option<&Frame>) -> String {
    let mut hasher = DefaultHasher::new();
    let mut start = 0;
    // The digit in a class such as `S3Error` is part of its name.
    let is_class = |word: &str| word.ends_with("Error") || word.ends_with("Exception");
    for incidental in INCIDENTAL.find_iter(headline).filter(|found| !is_class(&headline[found.range()])) {
        hasher.write(&headline.as_bytes()[start..incidental.start()]);
        start = incidental.end();
    }
    (&headline[start..], innermost.map(|frame| (&frame.path, frame.line))).hash(&mut hasher);
    format!("{:08x}", hasher.finish() >> 32)
}
