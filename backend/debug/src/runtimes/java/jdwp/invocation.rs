//! What we know of AWS's runtime clients for Java.

use anyhow::{Context, Result, ensure};

use super::mirror::Mirror;
use super::objects::code_unit;
use super::packet::{Datum, Id, Location};

const CLIENTS: [&str; 2] = ["com.amazonaws.services.lambda.runtime.api.client.", "lambdainternal."];
/// The client's other methods catch exceptions of their own, which fail nothing.
const CALLERS_OF_THE_HANDLER: [&str; 2] = ["handleRequest", "startRuntime"];
/// These catch an exception only to wrap it and throw it on.
const REFLECTION: [&str; 3] = ["jdk.internal.reflect.", "java.lang.reflect.", "java.lang.invoke."];

const MAX_EVENT_BYTES: u32 = 8 << 20;
const CHUNK_BYTES: u32 = 256 << 10;

fn starts_with_any(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

impl Mirror {
    /// Whether an exception that the thread is throwing will leave the handler, or end the thread.
    pub async fn is_failure(&self, thread: Id, caught_at: Option<Location>) -> Result<bool> {
        let Some(caught_at) = caught_at else { return Ok(true) };
        let mut catcher = self.place(caught_at).await?;
        if starts_with_any(&catcher.class, &REFLECTION) {
            let frames = self.jvm.frames(thread).await?;
            for frame in frames.iter().skip_while(|frame| frame.at.method != caught_at.method) {
                catcher = self.place(frame.at).await?;
                if !starts_with_any(&catcher.class, &REFLECTION) {
                    break;
                }
            }
        }
        Ok(starts_with_any(&catcher.class, &CLIENTS)
            && starts_with_any(&catcher.method, &CALLERS_OF_THE_HANDLER))
    }

    /// The event of the invocation that a suspended thread is serving.
    pub async fn invocation_event(&self, thread: Id) -> Result<String> {
        let request = self.request_of(thread).await?.context("this thread is serving no invocation")?;
        let content =
            self.fields_of(request).await?.object("content").context("the invocation has no event")?;
        let length = self.jvm.array_length(content).await?;
        ensure!(length <= MAX_EVENT_BYTES, "the event is larger than {} MiB", MAX_EVENT_BYTES >> 20);
        let mut bytes = Vec::new();
        for start in (0..length).step_by(CHUNK_BYTES as usize) {
            let chunk = self.jvm.elements(content, start, CHUNK_BYTES.min(length - start)).await?;
            bytes.extend(chunk.iter().map(|byte| code_unit(byte) as u8));
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    async fn request_of(&self, thread: Id) -> Result<Option<Id>> {
        for frame in self.jvm.frames(thread).await?.into_iter().rev() {
            if starts_with_any(&self.name(frame.at.class).await?, &CLIENTS) {
                for (local, value) in self.locals(frame).await? {
                    if let (true, Datum::Object(request)) =
                        (local.signature.ends_with("/InvocationRequest;"), value)
                    {
                        return Ok(Some(request));
                    }
                }
            }
        }
        Ok(None)
    }
}
