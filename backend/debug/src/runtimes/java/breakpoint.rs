//! A mark in the gutter, whether it stops the function or takes a snapshot.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::expression::{Condition, Path, Scope};
use crate::dap::first_hit;

const NO_CLASS: &str = "No class that is loaded so far has code on this line.";
pub const NO_LINES: &str = "This class has no line numbers. Deploy a build that was compiled with javac -g.";

pub fn no_names(path: &str) -> String {
    format!("{path} was compiled without the names of its locals. Use javac -g, as Maven and Gradle do.")
}

pub struct Breakpoint {
    pub id: u64,
    pub line: i32,
    /// Or why the user's text makes none.
    rules: Result<Rules>,
    hits: u64,
    is_placed: bool,
    /// Why a class of its file cannot take it.
    problem: Option<String>,
}

struct Rules {
    condition: Option<Condition>,
    first_hit: u64,
    message: Option<String>,
}

pub enum Verdict {
    Pass,
    Log(String),
    /// With what went wrong in its condition, if anything did.
    Fire(Option<String>),
}

/// The breakpoints of a `setBreakpoints` request.
pub fn requested(arguments: &Value, last_id: &mut u64) -> Vec<Breakpoint> {
    let breakpoint = |asked: &Value| {
        *last_id += 1;
        let line = asked["line"].as_i64().and_then(|line| line.try_into().ok()).unwrap_or(0);
        Breakpoint {
            id: *last_id,
            line,
            rules: Rules::parse(asked),
            hits: 0,
            is_placed: false,
            problem: None,
        }
    };
    arguments["breakpoints"].as_array().into_iter().flatten().map(breakpoint).collect()
}

pub fn lines(breakpoints: &[Breakpoint]) -> BTreeSet<i32> {
    breakpoints
        .iter()
        .filter(|breakpoint| breakpoint.rules.is_ok())
        .map(|breakpoint| breakpoint.line)
        .collect()
}

/// The answer to that request.
pub fn statuses(breakpoints: &[Breakpoint]) -> Value {
    json!({ "breakpoints": Vec::from_iter(breakpoints.iter().map(Breakpoint::status)) })
}

/// Notes what one class has taken, and gives the bodies of the `breakpoint` events that tell of it.
pub fn note_placed(
    breakpoints: &mut [Breakpoint],
    lines: &BTreeSet<i32>,
    problem: Option<&str>,
) -> Vec<Value> {
    let note = |breakpoint: &mut Breakpoint| {
        let before = breakpoint.status();
        breakpoint.is_placed |= lines.contains(&breakpoint.line);
        breakpoint.problem = problem.map(str::to_owned).or(breakpoint.problem.take());
        let after = breakpoint.status();
        (after != before).then(|| json!({ "reason": "changed", "breakpoint": after }))
    };
    breakpoints.iter_mut().filter_map(note).collect()
}

impl Breakpoint {
    fn status(&self) -> Value {
        let (reason, message) = match (&self.rules, &self.problem) {
            (Err(error), _) => ("failed", format!("{error:#}")),
            _ if self.is_placed => return json!({ "id": self.id, "line": self.line, "verified": true }),
            (_, Some(problem)) => ("failed", problem.clone()),
            (_, None) => ("pending", NO_CLASS.to_owned()),
        };
        json!({ "id": self.id, "line": self.line, "verified": false, "reason": reason, "message": message })
    }

    pub async fn hit(&mut self, scope: &impl Scope) -> Verdict {
        let Ok(rules) = &self.rules else { return Verdict::Pass };
        if let Some(condition) = &rules.condition {
            match condition.holds(scope).await {
                Ok(true) => {}
                Ok(false) => return Verdict::Pass,
                Err(error) => {
                    let complaint = format!("The condition on line {} failed: {error:#}", self.line);
                    let logs = rules.message.is_some();
                    return if logs { Verdict::Log(complaint) } else { Verdict::Fire(Some(complaint)) };
                }
            }
        }
        self.hits += 1;
        match &rules.message {
            _ if self.hits < rules.first_hit => Verdict::Pass,
            Some(message) => Verdict::Log(interpolate(message, scope).await),
            None => Verdict::Fire(None),
        }
    }
}

impl Rules {
    fn parse(asked: &Value) -> Result<Self> {
        let first_hit = match asked.get("hitCondition").filter(|text| text.is_string()) {
            Some(_) => first_hit(asked).context("write a hit count as 3, or as >= 3")?,
            None => 0,
        };
        Ok(Self {
            condition: asked["condition"].as_str().map(Condition::parse).transpose()?,
            first_hit: first_hit.into(),
            message: asked["logMessage"].as_str().map(str::to_owned),
        })
    }
}

async fn interpolate(mut message: &str, scope: &impl Scope) -> String {
    let mut line = String::new();
    while let Some((before, rest)) = message.split_once('{')
        && let Some((path, after)) = rest.split_once('}')
    {
        let shown = async { scope.show(&Path::parse(path)?).await }.await;
        line += before;
        line += &shown.unwrap_or_else(|error| format!("<{error:#}>"));
        message = after;
    }
    line + message
}
