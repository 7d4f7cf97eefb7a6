//! The JDWP commands that we use, but for those of [`super::events`]. None changes a value or runs
//! any of the function's code.

use anyhow::{Result, ensure};

use super::connection::{ABSENT_INFORMATION, Jvm, NATIVE_METHOD};
use super::packet::{Command, Datum, Id, Location, Reader};

const ALL_CLASSES: [u8; 2] = [1, 3];
const ALL_THREADS: [u8; 2] = [1, 4];
const ID_SIZES: [u8; 2] = [1, 7];
const SUSPEND: [u8; 2] = [1, 8];
const RESUME: [u8; 2] = [1, 9];
const SIGNATURE: [u8; 2] = [2, 1];
const FIELDS: [u8; 2] = [2, 4];
const METHODS: [u8; 2] = [2, 5];
const STATIC_VALUES: [u8; 2] = [2, 6];
const SOURCE_FILE: [u8; 2] = [2, 7];
const SUPERCLASS: [u8; 2] = [3, 1];
const LINE_TABLE: [u8; 2] = [6, 1];
const VARIABLE_TABLE: [u8; 2] = [6, 2];
const CLASS_OF: [u8; 2] = [9, 1];
const FIELD_VALUES: [u8; 2] = [9, 2];
const THREAD_NAME: [u8; 2] = [11, 1];
const RESUME_THREAD: [u8; 2] = [11, 3];
const THREAD_STATUS: [u8; 2] = [11, 4];
const FRAMES: [u8; 2] = [11, 6];
const ARRAY_LENGTH: [u8; 2] = [13, 1];
const ARRAY_VALUES: [u8; 2] = [13, 2];
const SLOT_VALUES: [u8; 2] = [16, 1];

const PREPARED: u32 = 2;
const ALL_FRAMES: u32 = u32::MAX;

/// A field or a method.
pub struct Member {
    pub id: Id,
    pub name: String,
    pub signature: String,
    modifiers: u32,
}

pub struct LoadedClass {
    pub kind: u8,
    pub id: Id,
    pub signature: String,
}

pub struct Local {
    pub name: String,
    pub signature: String,
    pub slot: u32,
    pub scope: std::ops::Range<u64>,
}

#[derive(Clone, Copy)]
pub struct Frame {
    pub thread: Id,
    pub id: Id,
    pub at: Location,
}

impl Member {
    pub fn is_static(&self) -> bool {
        self.modifiers & 0x8 != 0
    }

    /// For a method: it is no bridge, and neither native nor abstract.
    pub fn has_own_code(&self) -> bool {
        self.modifiers & (0x40 | 0x100 | 0x400) == 0
    }

    fn read(body: &mut Reader) -> Result<Self> {
        Ok(Self { id: body.id()?, name: body.string()?, signature: body.string()?, modifiers: body.u32()? })
    }
}

impl Jvm {
    pub async fn check_id_sizes(&self) -> Result<()> {
        let mut sizes = self.call(Command::new(ID_SIZES)).await?;
        ensure!((0..5).all(|_| sizes.u32().is_ok_and(|size| size == 8)), "only 64-bit JVMs are supported");
        Ok(())
    }

    pub async fn suspend(&self) -> Result<()> {
        self.call(Command::new(SUSPEND)).await.map(drop)
    }

    pub async fn resume(&self) -> Result<()> {
        self.call(Command::new(RESUME)).await.map(drop)
    }

    pub async fn resume_thread(&self, thread: Id) -> Result<()> {
        self.ask(RESUME_THREAD, thread).await.map(drop)
    }

    pub async fn threads(&self) -> Result<Vec<Id>> {
        self.call(Command::new(ALL_THREADS)).await?.list(Reader::id)
    }

    pub async fn thread_name(&self, thread: Id) -> Result<String> {
        self.ask(THREAD_NAME, thread).await?.string()
    }

    pub async fn thread_status(&self, thread: Id) -> Result<&'static str> {
        let names = ["TERMINATED", "RUNNABLE", "SLEEPING", "BLOCKED", "WAITING"];
        Ok(names.get(self.ask(THREAD_STATUS, thread).await?.u32()? as usize).unwrap_or(&"NEW"))
    }

    pub async fn frames(&self, thread: Id) -> Result<Vec<Frame>> {
        let mut body = self.call(Command::new(FRAMES).id(thread).u32(0).u32(ALL_FRAMES)).await?;
        body.list(|body| Ok(Frame { thread, id: body.id()?, at: body.location()? }))
    }

    pub async fn slot_values(&self, frame: Frame, locals: &[Local]) -> Result<Vec<Datum>> {
        let slot =
            |out: Command, local: &Local| out.u32(local.slot).u8(local.signature.bytes().next().unwrap_or(0));
        self.call(Command::new(SLOT_VALUES).id(frame.thread).id(frame.id).list(locals, slot))
            .await?
            .list(Reader::datum)
    }

    pub async fn prepared_classes(&self) -> Result<Vec<LoadedClass>> {
        let classes = self.call(Command::new(ALL_CLASSES)).await?.list(|body| {
            let class = LoadedClass { kind: body.u8()?, id: body.id()?, signature: body.string()? };
            Ok((body.u32()? & PREPARED != 0).then_some(class))
        })?;
        Ok(classes.into_iter().flatten().collect())
    }

    pub async fn signature(&self, class: Id) -> Result<String> {
        self.ask(SIGNATURE, class).await?.string()
    }

    pub async fn source_file(&self, class: Id) -> Result<Option<String>> {
        optional(self.ask(SOURCE_FILE, class).await)?.map(|mut body| body.string()).transpose()
    }

    pub async fn superclass(&self, class: Id) -> Result<Id> {
        self.ask(SUPERCLASS, class).await?.id()
    }

    pub async fn fields(&self, class: Id) -> Result<Vec<Member>> {
        self.ask(FIELDS, class).await?.list(Member::read)
    }

    pub async fn methods(&self, class: Id) -> Result<Vec<Member>> {
        self.ask(METHODS, class).await?.list(Member::read)
    }

    /// Where each line starts in the method's code.
    pub async fn line_table(&self, class: Id, method: Id) -> Result<Vec<(u64, i32)>> {
        let reply = self.call(Command::new(LINE_TABLE).id(class).id(method)).await;
        let Some(mut body) = optional(reply)? else { return Ok(Vec::new()) };
        let _bounds = body.slice(16)?;
        body.list(|body| Ok((body.id()?, body.u32()?.cast_signed())))
    }

    pub async fn variable_table(&self, class: Id, method: Id) -> Result<Option<Vec<Local>>> {
        let reply = self.call(Command::new(VARIABLE_TABLE).id(class).id(method)).await;
        let Some(mut body) = optional(reply)? else { return Ok(None) };
        let _argument_slots = body.u32()?;
        let local = |body: &mut Reader| {
            let (start, name, signature, length) = (body.id()?, body.string()?, body.string()?, body.u32()?);
            Ok(Local {
                name,
                signature,
                slot: body.u32()?,
                scope: start..start.saturating_add(length.into()),
            })
        };
        body.list(local).map(Some)
    }

    pub async fn class_of(&self, object: Id) -> Result<Id> {
        let mut body = self.ask(CLASS_OF, object).await?;
        body.u8().and_then(|_kind| body.id())
    }

    /// The JVM does not check that the object has these fields, and would crash.
    pub async fn field_values(&self, object: Id, fields: &[&Member]) -> Result<Vec<Datum>> {
        self.values(FIELD_VALUES, object, fields).await
    }

    pub async fn static_values(&self, class: Id, fields: &[&Member]) -> Result<Vec<Datum>> {
        self.values(STATIC_VALUES, class, fields).await
    }

    pub async fn array_length(&self, array: Id) -> Result<u32> {
        self.ask(ARRAY_LENGTH, array).await?.u32()
    }

    pub async fn elements(&self, array: Id, start: u32, count: u32) -> Result<Vec<Datum>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let mut body = self.call(Command::new(ARRAY_VALUES).id(array).u32(start).u32(count)).await?;
        let elements = body.region()?;
        ensure!(elements.len() == count as usize, "the JVM sent other elements than we asked for");
        Ok(elements)
    }

    async fn values(&self, code: [u8; 2], owner: Id, fields: &[&Member]) -> Result<Vec<Datum>> {
        let command = Command::new(code).id(owner).list(fields, |out, field| out.id(field.id));
        self.call(command).await?.list(Reader::datum)
    }

    async fn ask(&self, code: [u8; 2], subject: Id) -> Result<Reader> {
        self.call(Command::new(code).id(subject)).await
    }
}

/// `None` where the class has no such debug information.
fn optional(reply: Result<Reader>) -> Result<Option<Reader>> {
    match reply {
        Err(error) if matches!(error.downcast_ref(), Some(&ABSENT_INFORMATION | &NATIVE_METHOD)) => Ok(None),
        reply => reply.map(Some),
    }
}
