//! Answers the editor's questions about threads, frames and variables.

use std::fmt::Write;

use anyhow::{Context, Result};
use futures_util::future::{join_all, try_join_all};
use futures_util::try_join;
use serde_json::{Value, json};

use super::commands::Frame;
use super::mirror::{Mirror, Place};
use super::packet::{Datum, Id};
use super::values::Shown;
use crate::runtimes::java::expression::Path;
use crate::runtimes::java::simple_name;

const MAX_THREADS: usize = 2000;
const MAX_FRAMES: usize = 1000;

pub struct Inspector<'a> {
    mirror: &'a Mirror,
    /// The editor's numbers for frames and variables count these from `first_handle`.
    handles: Vec<Handle>,
    first_handle: usize,
}

#[derive(Clone, Copy)]
enum Handle {
    Frame(Frame),
    Statics(Id),
    Object(Id),
}

impl<'a> Inspector<'a> {
    pub fn new(mirror: &'a Mirror) -> Self {
        Self { mirror, handles: Vec::new(), first_handle: 1 }
    }

    /// Frames and objects are good only until the function runs again.
    pub fn forget(&mut self) {
        self.first_handle += std::mem::take(&mut self.handles).len();
    }

    /// JDWP counts objects from 1, so a thread's id is small enough for the editor.
    pub async fn threads(&self, stopped: Option<Id>) -> Result<Value> {
        let jvm = &self.mirror.jvm;
        let thread = async |id| anyhow::Ok(json!({ "id": id, "name": jvm.thread_name(id).await? }));
        let mut all = jvm.threads().await?;
        all.truncate(MAX_THREADS);
        // The JVM lists no virtual thread.
        all.extend(stopped.filter(|id| !all.contains(id)));
        let all = join_all(all.into_iter().map(thread)).await;
        // One may have ended meanwhile.
        Ok(json!({ "threads": Vec::from_iter(all.into_iter().flatten()) }))
    }

    pub async fn stack_trace(&mut self, arguments: &Value) -> Result<Value> {
        let all = self.mirror.jvm.frames(arguments["threadId"].as_u64().unwrap_or_default()).await?;
        let start = arguments["startFrame"].as_u64().unwrap_or(0) as usize;
        let levels = arguments["levels"].as_u64().filter(|levels| *levels > 0).unwrap_or(u64::MAX) as usize;
        let frames = Vec::from_iter(all.iter().skip(start).take(levels.min(MAX_FRAMES)));
        let places = try_join_all(frames.iter().map(|frame| self.mirror.place(frame.at))).await?;
        let show = |(frame, place): (&Frame, Place)| {
            json!({
                "id": self.handle(Handle::Frame(*frame)),
                "name": format!("{}.{}", simple_name(&place.class), place.method),
                "source": { "path": place.line.and(place.path()) },
                "line": place.line.unwrap_or(0),
                "column": 0,
            })
        };
        let shown = Vec::from_iter(frames.into_iter().zip(places).map(show));
        Ok(json!({ "stackFrames": shown, "totalFrames": all.len() }))
    }

    pub fn scopes(&mut self, arguments: &Value) -> Result<Value> {
        let statics = self.handle(Handle::Statics(self.frame(arguments)?.at.class));
        Ok(json!({ "scopes": [
            { "name": "Locals", "presentationHint": "locals", "variablesReference": arguments["frameId"], "expensive": false },
            { "name": "Statics", "variablesReference": statics, "expensive": true },
        ] }))
    }

    /// `thrown` is the exception that a thread has stopped for, which its frames show among their locals.
    pub async fn variables(&mut self, arguments: &Value, thrown: Option<(Id, Id)>) -> Result<Value> {
        let (mirror, mut is_cut) = (self.mirror, false);
        let named = match self.look_up(&arguments["variablesReference"])? {
            Handle::Frame(frame) => {
                let locals =
                    mirror.locals(frame).await?.into_iter().map(|(local, value)| (local.name, value));
                let thrown = thrown.filter(|(thread, _)| *thread == frame.thread);
                locals.chain(thrown.map(|(_, id)| ("[exception]".to_owned(), Datum::Object(id)))).collect()
            }
            Handle::Statics(class) => mirror.statics(class).await?,
            // What has indices has nothing else.
            Handle::Object(object) if arguments["filter"] == "named" => {
                match mirror.show(Datum::Object(object)).await?.indexed {
                    Some(_) => Vec::new(),
                    None => self.page(object, arguments, &mut is_cut).await?,
                }
            }
            Handle::Object(object) => self.page(object, arguments, &mut is_cut).await?,
        };
        let shown = join_all(named.iter().map(|(_, value)| mirror.show(*value))).await;
        let mut variables = Vec::new();
        for ((name, _), shown) in named.into_iter().zip(shown) {
            let failed = |error| Shown { text: format!("<{error:#}>"), parts: None, indexed: None };
            variables.push(self.describe("value", shown.unwrap_or_else(failed), json!({ "name": name })));
        }
        variables
            .extend(is_cut.then(|| json!({ "name": "…", "value": "not shown", "variablesReference": 0 })));
        Ok(json!({ "variables": variables }))
    }

    async fn page(&self, object: Id, arguments: &Value, is_cut: &mut bool) -> Result<Vec<(String, Datum)>> {
        let number = |key: &str| arguments[key].as_u64().and_then(|number| u32::try_from(number).ok());
        let count = number("count").filter(|count| *count > 0).unwrap_or(u32::MAX);
        let children = self.mirror.children(object, number("start").unwrap_or(0), count).await?;
        *is_cut = children.is_cut;
        Ok(children.named)
    }

    pub async fn evaluate(&mut self, arguments: &Value) -> Result<Value> {
        let path = Path::parse(arguments["expression"].as_str().unwrap_or_default())?;
        let value = self.mirror.resolve(self.frame(arguments)?, &path).await?;
        Ok(self.describe("result", self.mirror.show(value).await?, json!({})))
    }

    /// In the form of `jstack`. The function stands still only while the frames are listed.
    pub async fn thread_dump(&self) -> Result<String> {
        let jvm = &self.mirror.jvm;
        let stack = async |id| try_join!(jvm.thread_name(id), jvm.thread_status(id), jvm.frames(id));
        jvm.suspend().await?;
        let threads = jvm.threads().await;
        let stacks = join_all(threads.iter().flatten().take(MAX_THREADS).copied().map(stack)).await;
        jvm.resume().await.and(threads)?;
        let mut text = String::new();
        for (name, status, frames) in stacks.into_iter().flatten() {
            writeln!(text, "{name:?} {status}")?;
            let places = frames.iter().take(MAX_FRAMES).map(|frame| self.mirror.place(frame.at));
            for Place { class, method, file_name, line } in try_join_all(places).await? {
                let source = file_name.zip(line).map(|(file, line)| format!("{file}:{line}"));
                writeln!(text, "\tat {class}.{method}({})", source.as_deref().unwrap_or("Unknown Source"))?;
            }
            text.push('\n');
        }
        Ok(text)
    }

    fn describe(&mut self, text_key: &str, shown: Shown, mut into: Value) -> Value {
        into[text_key] = shown.text.into();
        into["variablesReference"] =
            shown.parts.map_or(0, |object| self.handle(Handle::Object(object))).into();
        if let Some(count) = shown.indexed {
            into["indexedVariables"] = count.into();
        }
        into
    }

    fn handle(&mut self, handle: Handle) -> usize {
        self.handles.push(handle);
        self.first_handle + self.handles.len() - 1
    }

    fn look_up(&self, number: &Value) -> Result<Handle> {
        let index = number.as_u64().and_then(|number| (number as usize).checked_sub(self.first_handle));
        index.and_then(|index| self.handles.get(index).copied()).context(NOT_STOPPED)
    }

    fn frame(&self, arguments: &Value) -> Result<Frame> {
        match self.look_up(&arguments["frameId"])? {
            Handle::Frame(frame) => Ok(frame),
            _ => anyhow::bail!("that is no frame"),
        }
    }
}

pub const NOT_STOPPED: &str = "the function has to be stopped for that; pause it, or wait for a breakpoint";
