//! Values as the user sees them, and paths through them.

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use serde_json::json;

use super::commands::Frame;
use super::mirror::Mirror;
use super::objects::{Fields, MAX_WALKED, Shape};
use super::packet::{Datum, Id};
use crate::runtimes::java::expression::{Path, Scope};
use crate::runtimes::java::simple_name;

const MAX_CHARS: u32 = 4096;
const MAX_PAGE: u32 = 1000;
const BOXES: [&str; 8] = ["Boolean", "Byte", "Character", "Short", "Integer", "Long", "Float", "Double"];

pub struct Shown {
    pub text: String,
    /// The object, if it has parts to show.
    pub parts: Option<Id>,
    /// How many of those can be asked for by index.
    pub indexed: Option<u32>,
}

pub struct Children {
    pub named: Vec<(String, Datum)>,
    pub is_cut: bool,
}

impl Mirror {
    pub async fn show(&self, datum: Datum) -> Result<Shown> {
        let scalar = |text| Ok(Shown { text, parts: None, indexed: None });
        let Datum::Object(object) = datum else { return scalar(primitive(datum)) };
        let class = self.jvm.class_of(object).await?;
        let name = self.name(class).await?;
        let short = simple_name(&name);
        let (text, indexed) = match self.shape(object, class).await? {
            Shape::Sequence { length, .. } if short.ends_with("[]") => {
                (short.replacen('[', &format!("[{length}"), 1), Some(length))
            }
            Shape::Sequence { length, .. } => (format!("{short} (size {length})"), Some(length)),
            Shape::Linked { fields, .. } => {
                (fields.size().map_or(short.to_owned(), |size| format!("{short} (size {size})")), None)
            }
            Shape::Plain(fields) => match self.as_scalar(&name, &fields).await? {
                Some(text) => return scalar(text),
                None => (short.to_owned(), None),
            },
        };
        Ok(Shown { text, parts: Some(object), indexed })
    }

    async fn as_scalar(&self, class: &str, fields: &Fields) -> Result<Option<String>> {
        let names = || fields.0.iter().map(|(name, _)| name.as_str());
        Ok(match class.strip_prefix("java.lang.") {
            Some("String") => Some(json!(self.text(fields, MAX_CHARS).await?).to_string()),
            Some(short) if BOXES.contains(&short) => fields.get("value").map(primitive),
            _ if class == "java.math.BigDecimal" => decimal(fields),
            // java.lang.Enum's fields come last, and only newer JDKs have the third.
            _ if names().rev().skip_while(|name| *name == "hash").take(2).eq(["ordinal", "name"]) => {
                let Some((_, Datum::Object(name))) = fields.0.iter().rfind(|(field, _)| field == "name")
                else {
                    return Ok(None);
                };
                self.constant_name(*name).await?
            }
            _ => None,
        })
    }

    async fn constant_name(&self, name: Id) -> Result<Option<String>> {
        let is_string = *self.name(self.jvm.class_of(name).await?).await? == "java.lang.String";
        Ok(if is_string { Some(self.text(&self.fields_of(name).await?, MAX_CHARS).await?) } else { None })
    }

    /// `start` and `count` choose among those that can be asked for by index.
    pub async fn children(&self, object: Id, start: u32, count: u32) -> Result<Children> {
        let index = |at: usize| format!("[{}]", start as usize + at);
        match self.shape(object, self.jvm.class_of(object).await?).await? {
            Shape::Plain(fields) => Ok(Children { named: fields.0, is_cut: false }),
            Shape::Sequence { array, length } => {
                let wanted = length.saturating_sub(start).min(count);
                let elements = self.jvm.elements(array, start, wanted.min(MAX_PAGE)).await?;
                let named = elements.into_iter().enumerate().map(|(at, value)| (index(at), value)).collect();
                Ok(Children { named, is_cut: wanted > MAX_PAGE })
            }
            Shape::Linked { layout, fields, keys_only } => {
                let entries = self.walk(layout, &fields).await?;
                let named = entries.iter().take(MAX_WALKED).enumerate().map(async |(at, (key, value))| {
                    anyhow::Ok(match key {
                        Some(key) if !keys_only => (format!("[{}]", self.show(*key).await?.text), *value),
                        _ => (format!("[{at}]"), key.unwrap_or(*value)),
                    })
                });
                Ok(Children { named: try_join_all(named).await?, is_cut: entries.len() > MAX_WALKED })
            }
        }
    }

    pub async fn resolve(&self, frame: Frame, path: &Path) -> Result<Datum> {
        let mut value = self.look_up(frame, &path.0[0]).await?;
        for step in &path.0[1..] {
            let Datum::Object(object) = value else { bail!("{} has no {step}", primitive(value)) };
            value = self.part(object, step).await?;
        }
        Ok(value)
    }

    async fn look_up(&self, frame: Frame, name: &str) -> Result<Datum> {
        let locals = self.locals(frame).await?;
        let locals = Fields(locals.into_iter().map(|(local, value)| (local.name, value)).collect());
        if let Some(value) = locals.get(name) {
            return Ok(value);
        }
        if let Some(this) = locals.object("this") {
            let fields = self.fields_of(this).await?;
            // An inner class holds copies of the locals around it.
            if let Some(value) = fields.get(name).or(fields.get(&format!("val${name}"))) {
                return Ok(value);
            }
        }
        let statics = Fields(self.statics(frame.at.class).await?);
        statics.get(name).with_context(|| format!("there is no variable {name} here"))
    }

    async fn part(&self, object: Id, step: &str) -> Result<Datum> {
        if let Some(key) = step.strip_prefix('[') {
            let start = key.trim_end_matches(']').parse().unwrap_or(0);
            let Children { named, is_cut } = self.children(object, start, 1).await?;
            let found = Fields(named).get(step);
            ensure!(found.is_some() || !is_cut, "{step} is not among the first {MAX_WALKED} entries");
            return found.with_context(|| format!("there is no element {step}"));
        }
        let class = self.name(self.jvm.class_of(object).await?).await?;
        let found = match class.ends_with("[]") {
            true if step == "length" => Some(Datum::Integer(self.jvm.array_length(object).await?.into())),
            true => None,
            false => self.fields_of(object).await?.get(step),
        };
        found.with_context(|| format!("{} has no field {step}", simple_name(&class)))
    }
}

/// The innermost frame of a suspended thread.
pub struct Top<'a>(pub &'a Mirror, pub Id);

impl Scope for Top<'_> {
    async fn show(&self, path: &Path) -> Result<String> {
        let Self(mirror, thread) = self;
        let frame = *mirror.jvm.frames(*thread).await?.first().context("the thread has no frame")?;
        Ok(mirror.show(mirror.resolve(frame, path).await?).await?.text)
    }
}

fn primitive(datum: Datum) -> String {
    match datum {
        Datum::Boolean(value) => value.to_string(),
        Datum::Char(unit) => format!("'{}'", String::from_utf16_lossy(&[unit])),
        Datum::Integer(value) => value.to_string(),
        Datum::Float(value) => format!("{value:?}"),
        Datum::Double(value) => format!("{value:?}"),
        Datum::Null => "null".to_owned(),
        Datum::Object(_) => "Object".to_owned(),
    }
}

/// A BigDecimal whose digits fit a long, as money does.
fn decimal(fields: &Fields) -> Option<String> {
    let (Datum::Integer(digits), Datum::Integer(scale @ 0..=32)) =
        (fields.get("intCompact")?, fields.get("scale")?)
    else {
        return None;
    };
    let mut text = format!("{:01$}", digits.checked_abs()?, scale as usize + 1);
    if scale > 0 {
        text.insert(text.len() - scale as usize, '.');
    }
    Some(if digits < 0 { format!("-{text}") } else { text })
}
