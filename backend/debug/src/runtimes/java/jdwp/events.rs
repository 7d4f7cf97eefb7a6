//! The events that we ask the JVM for, and that it sends.

use anyhow::{Result, bail};

use super::connection::Jvm;
use super::packet::{Command, Id, Location, Reader};

const SET: [u8; 2] = [15, 1];
const CLEAR: [u8; 2] = [15, 2];
pub const COMPOSITE: [u8; 2] = [64, 100];

const STEP: u8 = 1;
const BREAKPOINT: u8 = 2;
const EXCEPTION: u8 = 4;
const CLASS_PREPARE: u8 = 8;
const VM_START: u8 = 90;
const VM_DEATH: u8 = 99;

const SUSPEND_THREAD: u8 = 1;
const SUSPEND_ALL: u8 = 2;

const CLASS_MATCH: u8 = 5;
const CLASS_EXCLUDE: u8 = 6;
const LOCATION_ONLY: u8 = 7;
const EXCEPTION_ONLY: u8 = 8;
const STEP_ONLY: u8 = 10;
const BY_LINE: u32 = 1;

/// Steps pass over the JDK, whose sources are not in the workspace.
const JDK: [&str; 5] = ["java.*", "javax.*", "jdk.*", "sun.*", "com.sun.*"];

#[derive(Clone, Copy)]
pub enum Depth {
    Into,
    Over,
    Out,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Subscription {
    kind: u8,
    id: u32,
}

pub enum Event {
    Start,
    Death,
    Step,
    Breakpoint,
    Exception { exception: Id, caught_at: Option<Location> },
    ClassPrepare { class_kind: u8, class: Id, signature: String },
}

/// What one thread did at one place.
pub struct EventSet {
    suspends: u8,
    pub thread: Id,
    pub events: Vec<(Subscription, Event)>,
}

impl EventSet {
    pub fn parse(body: &mut Reader) -> Result<Self> {
        let (suspends, mut thread) = (body.u8()?, 0);
        let events = body.list(|body| {
            let subscription = Subscription { kind: body.u8()?, id: body.u32()? };
            if subscription.kind != VM_DEATH {
                thread = body.id()?;
            }
            let event = match subscription.kind {
                VM_START => Event::Start,
                VM_DEATH => Event::Death,
                STEP => body.location().map(|_| Event::Step)?,
                BREAKPOINT => body.location().map(|_| Event::Breakpoint)?,
                EXCEPTION => {
                    let (_, _, exception, catch) =
                        (body.location()?, body.u8()?, body.id()?, body.location()?);
                    Event::Exception { exception, caught_at: (catch.class != 0).then_some(catch) }
                }
                CLASS_PREPARE => {
                    let (class_kind, class, signature, _) =
                        (body.u8()?, body.id()?, body.string()?, body.u32()?);
                    Event::ClassPrepare { class_kind, class, signature }
                }
                kind => bail!("the JVM sent an event of kind {kind}, which we did not ask for"),
            };
            Ok((subscription, event))
        })?;
        Ok(Self { suspends, thread, events })
    }

    /// Undoes the suspension that came with the events.
    pub async fn release(&self, jvm: &Jvm) -> Result<()> {
        match self.suspends {
            SUSPEND_THREAD => jvm.resume_thread(self.thread).await,
            SUSPEND_ALL => jvm.resume().await,
            _ => Ok(()),
        }
    }
}

/// Each event suspends only its own thread, so one that comes to nothing holds up no other.
impl Jvm {
    pub async fn on_location(&self, at: Location) -> Result<Subscription> {
        self.subscribe(BREAKPOINT, 1, |filters| filters.u8(LOCATION_ONLY).location(at)).await
    }

    pub async fn on_class_prepare(&self, name_prefix: &str) -> Result<Subscription> {
        let pattern = format!("{name_prefix}*");
        self.subscribe(CLASS_PREPARE, 1, |filters| filters.u8(CLASS_MATCH).string(&pattern)).await
    }

    /// Of any class, caught or not.
    pub async fn on_exception(&self) -> Result<Subscription> {
        self.subscribe(EXCEPTION, 1, |filters| filters.u8(EXCEPTION_ONLY).id(0).u8(1).u8(1)).await
    }

    pub async fn on_step(&self, thread: Id, depth: Depth) -> Result<Subscription> {
        self.subscribe(STEP, 1 + JDK.len() as u32, |filters| {
            let filters = filters.u8(STEP_ONLY).id(thread).u32(BY_LINE).u32(depth as u32);
            JDK.iter().fold(filters, |filters, pattern| filters.u8(CLASS_EXCLUDE).string(pattern))
        })
        .await
    }

    pub async fn unsubscribe(&self, subscription: Subscription) -> Result<()> {
        self.call(Command::new(CLEAR).u8(subscription.kind).u32(subscription.id)).await.map(drop)
    }

    async fn subscribe(
        &self,
        kind: u8,
        count: u32,
        filters: impl Fn(Command) -> Command,
    ) -> Result<Subscription> {
        let command = filters(Command::new(SET).u8(kind).u8(SUSPEND_THREAD).u32(count));
        Ok(Subscription { kind, id: self.call(command).await?.u32()? })
    }
}
