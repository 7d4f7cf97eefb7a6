//! The JVM's classes and frames by name. What never changes is asked for once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;
use std::rc::Rc;

use anyhow::{Result, ensure};
use futures_util::future::{FutureExt, LocalBoxFuture, Shared};
use futures_util::try_join;

use super::commands::{Frame, Local, Member};
use super::connection::Jvm;
use super::packet::{Datum, Id, Location};
use crate::runtimes::java::source_files;

const MAX_ANCESTORS: usize = 64;
const MAX_REMEMBERED_BYTES: usize = 32 << 20;

pub struct Mirror {
    pub jvm: Rc<Jvm>,
    names: Memo<Id, String>,
    code: Memo<Id, Code>,
    fields: Memo<Id, Vec<Member>>,
    lines: Memo<(Id, Id), Vec<(u64, i32)>>,
}

pub struct Code {
    pub file_name: Option<String>,
    pub methods: Vec<Member>,
}

/// A location in the user's terms.
pub struct Place {
    pub class: Rc<String>,
    pub method: String,
    pub file_name: Option<String>,
    pub line: Option<i32>,
}

impl Mirror {
    pub fn new(jvm: Jvm) -> Self {
        Self {
            jvm: jvm.into(),
            names: Memo::new(),
            code: Memo::new(),
            fields: Memo::new(),
            lines: Memo::new(),
        }
    }

    /// Call this between tasks, when no other reply is held.
    pub fn make_room(&self) {
        if self.jvm.received.get() > MAX_REMEMBERED_BYTES {
            self.jvm.received.set(0);
            drop((self.names.0.take(), self.code.0.take(), self.fields.0.take(), self.lines.0.take()));
        }
    }

    pub async fn name(&self, class: Id) -> Result<Rc<String>> {
        let jvm = self.jvm.clone();
        self.names.get(class, async move { Ok(type_name(&jvm.signature(class).await?)) }).await
    }

    pub async fn code(&self, class: Id) -> Result<Rc<Code>> {
        let jvm = self.jvm.clone();
        let fetch = async move {
            let (file_name, methods) = try_join!(jvm.source_file(class), jvm.methods(class))?;
            Ok(Code { file_name, methods })
        };
        self.code.get(class, fetch).await
    }

    pub async fn lines(&self, class: Id, method: Id) -> Result<Rc<Vec<(u64, i32)>>> {
        let jvm = self.jvm.clone();
        self.lines.get((class, method), async move { jvm.line_table(class, method).await }).await
    }

    /// The fields of an object of this class: its own, and then those that it inherits.
    pub async fn instance_fields(&self, mut class: Id) -> Result<Rc<Vec<Member>>> {
        let (jvm, key) = (self.jvm.clone(), class);
        let fetch = async move {
            let mut all = Vec::new();
            for _ in 0..MAX_ANCESTORS {
                let (fields, parent) = try_join!(jvm.fields(class), jvm.superclass(class))?;
                all.extend(fields.into_iter().filter(|field| !field.is_static()));
                ensure!(all.len() <= usize::from(u16::MAX), "the class has too many fields");
                class = parent;
                if class == 0 {
                    break;
                }
            }
            Ok(all)
        };
        self.fields.get(key, fetch).await
    }

    pub async fn place(&self, at: Location) -> Result<Place> {
        let (class, code, lines) =
            try_join!(self.name(at.class), self.code(at.class), self.lines(at.class, at.method))?;
        let method = code.methods.iter().find(|method| method.id == at.method);
        Ok(Place {
            class,
            method: method.map_or("<obsolete>", |method| &method.name).to_owned(),
            file_name: code.file_name.clone(),
            line: lines.iter().filter(|(start, _)| *start <= at.index).max().map(|(_, line)| *line),
        })
    }

    /// Without debug information there are only `this` and the arguments.
    pub async fn locals(&self, frame: Frame) -> Result<Vec<(Local, Datum)>> {
        let Location { class, method, index, .. } = frame.at;
        let mut locals = match self.jvm.variable_table(class, method).await? {
            Some(table) => table,
            None => {
                let code = self.code(class).await?;
                let method = code.methods.iter().find(|each| each.id == method && each.has_own_code());
                method.map(arguments).unwrap_or_default()
            }
        };
        locals.retain(|local| local.scope.contains(&index));
        locals.sort_by_key(|local| local.slot);
        if locals.is_empty() {
            return Ok(Vec::new());
        }
        let values = self.jvm.slot_values(frame, &locals).await?;
        Ok(locals.into_iter().zip(values).collect())
    }

    pub async fn statics(&self, class: Id) -> Result<Vec<(String, Datum)>> {
        let fields = self.jvm.fields(class).await?;
        let fields: Vec<_> = fields.iter().filter(|field| field.is_static()).collect();
        let values = self.jvm.static_values(class, &fields).await?;
        Ok(fields.iter().map(|field| field.name.clone()).zip(values).collect())
    }
}

impl Place {
    pub fn path(&self) -> Option<String> {
        Some(source_files::path_of(&self.class, self.file_name.as_ref()?))
    }
}

fn arguments(method: &Member) -> Vec<Local> {
    let local = |name, signature: &str, slot| Local {
        name,
        signature: signature.to_owned(),
        slot,
        scope: 0..u64::MAX,
    };
    let mut all = Vec::from_iter((!method.is_static()).then(|| local("this".to_owned(), "L", 0)));
    let (mut slot, mut rest) = (all.len() as u32, method.signature.trim_start_matches('('));
    while let Some((signature, after)) = first_type(rest) {
        all.push(local(format!("slot{slot}"), signature, slot));
        slot += if matches!(signature, "J" | "D") { 2 } else { 1 };
        rest = after;
    }
    all
}

fn first_type(signatures: &str) -> Option<(&str, &str)> {
    let element = signatures.trim_start_matches('[');
    let length = match element.bytes().next()? {
        b'L' => element.find(';')? + 1,
        letter => b"ZBCSIJFD".contains(&letter).then_some(1)?,
    };
    Some(signatures.split_at(signatures.len() - element.len() + length))
}

/// `[Ljava/lang/String;` gives `java.lang.String[]`.
pub fn type_name(signature: &str) -> String {
    const PRIMITIVES: [&str; 8] = ["boolean", "byte", "char", "short", "int", "long", "float", "double"];
    let element = signature.trim_start_matches('[');
    let name = match element.strip_prefix('L') {
        // The name of a lambda's class goes on with a number or an address.
        Some(class) => match class.split_once("$$Lambda") {
            Some((host, _)) => format!("{host}$$Lambda").replace('/', "."),
            None => class.trim_end_matches(';').replace('/', "."),
        },
        None => "ZBCSIJFD".find(element).map_or("?", |index| PRIMITIVES[index]).to_owned(),
    };
    name + &"[]".repeat(signature.len() - element.len())
}

type Answer<V> = Shared<LocalBoxFuture<'static, Result<Rc<V>, String>>>;

/// Holds each answer from the moment it is asked for, since a thousand elements ask at once.
struct Memo<K, V>(RefCell<HashMap<K, Answer<V>>>);

impl<K: Copy + Eq + Hash, V: 'static> Memo<K, V> {
    fn new() -> Self {
        Self(RefCell::default())
    }

    async fn get(&self, key: K, fetch: impl Future<Output = Result<V>> + 'static) -> Result<Rc<V>> {
        let fetch = fetch.map(|value| value.map(Rc::new).map_err(|error| format!("{error:#}")));
        let answer = self.0.borrow_mut().entry(key).or_insert_with(|| fetch.boxed_local().shared()).clone();
        answer.await.inspect_err(|_| _ = self.0.borrow_mut().remove(&key)).map_err(anyhow::Error::msg)
    }
}

#[test]
fn signatures_are_read() {
    let names = ["[[I", "La/b/C$D;", "La/C$$Lambda.0x01;", "é"].map(type_name);
    assert_eq!(names, ["int[][]", "a.b.C$D", "a.C$$Lambda", "?"]);
    assert_eq!(first_type("[La/B;J)V"), Some(("[La/B;", "J)V")));
    assert_eq!(first_type(")V"), None);
}
