//! What an object holds, from its fields alone: we know how the JDK's collections are laid out.

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;

use super::mirror::Mirror;
use super::packet::{Datum, Id};

/// Of a collection that has to be walked.
pub const MAX_WALKED: usize = 200;
const MAX_BUCKETS: u32 = 16 << 10;
const MAX_WRAPPERS: usize = 8;

pub struct Fields(pub Vec<(String, Datum)>);

pub enum Shape {
    /// The first elements of an array, which can be read from any index.
    Sequence {
        array: Id,
        length: u32,
    },
    /// A collection that has to be walked.
    Linked {
        layout: Layout,
        fields: Fields,
        keys_only: bool,
    },
    Plain(Fields),
}

#[derive(Clone, Copy)]
pub enum Layout {
    /// From the node in the first field, along the second.
    Chain(&'static str, &'static str),
    Buckets,
    Tree,
    /// An array of so many slots to an entry, with gaps.
    Slots(&'static str, usize),
}

/// A value, with its key if it is in a map.
pub type Entry = (Option<Datum>, Datum);

impl Fields {
    pub fn get(&self, name: &str) -> Option<Datum> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| *value)
    }

    pub fn object(&self, name: &str) -> Option<Id> {
        if let Datum::Object(id) = self.get(name)? { Some(id) } else { None }
    }

    pub fn size(&self) -> Option<u32> {
        match ["size", "elementCount", "count"].iter().find_map(|name| self.get(name))? {
            Datum::Integer(size) => size.try_into().ok(),
            _ => None,
        }
    }

    fn entry(&self) -> Entry {
        let value = ["value", "val", "item"].iter().find_map(|name| self.get(name));
        (self.get("key"), value.unwrap_or(Datum::Null))
    }
}

impl Mirror {
    pub async fn fields_of(&self, object: Id) -> Result<Fields> {
        self.fields_as(object, self.jvm.class_of(object).await?).await
    }

    async fn fields_as(&self, object: Id, class: Id) -> Result<Fields> {
        let fields = self.instance_fields(class).await?;
        let values = self.jvm.field_values(object, &Vec::from_iter(fields.iter())).await?;
        Ok(Fields(fields.iter().map(|field| field.name.clone()).zip(values).collect()))
    }

    pub async fn shape(&self, mut object: Id, mut class: Id) -> Result<Shape> {
        let mut keys_only = false;
        for _ in 0..MAX_WRAPPERS {
            let name = self.name(class).await?;
            if name.ends_with("[]") {
                return Ok(Shape::Sequence { array: object, length: self.jvm.array_length(object).await? });
            }
            let fields = self.fields_as(object, class).await?;
            let name = name.strip_prefix("java.util.").unwrap_or_default();
            if let Some(layout) = layout(name) {
                return Ok(Shape::Linked { layout, fields, keys_only });
            }
            let Some(inner) = wrapped(name).iter().find_map(|field| fields.object(field)) else {
                return Ok(Shape::Plain(fields));
            };
            if let Some(length) = fields.size() {
                return Ok(Shape::Sequence { array: inner, length });
            }
            keys_only |= matches!(name, "HashSet" | "LinkedHashSet" | "TreeSet");
            (object, class) = (inner, self.jvm.class_of(inner).await?);
        }
        bail!("the collection is wrapped too deeply")
    }

    /// At most [`MAX_WALKED`] entries, and one more if there are more.
    pub async fn walk(&self, layout: Layout, fields: &Fields) -> Result<Vec<Entry>> {
        let mut entries = match layout {
            Layout::Chain(first, next) => self.follow(Vec::from_iter(fields.object(first)), next).await?,
            Layout::Buckets => {
                let buckets = self.slots(fields.object("table")).await?.into_iter();
                let heads =
                    buckets.filter_map(|head| if let Datum::Object(id) = head { Some(id) } else { None });
                self.follow(heads.take(MAX_WALKED + 1).collect(), "next").await?
            }
            Layout::Tree => self.in_order(fields.object("root")).await?,
            Layout::Slots(field, width) => {
                let slots = self.slots(fields.object(field)).await?;
                let full = slots.chunks_exact(width).filter(|entry| entry[0] != Datum::Null);
                full.map(|entry| ((width == 2).then_some(entry[0]), entry[width - 1])).collect()
            }
        };
        entries.truncate(MAX_WALKED + 1);
        Ok(entries)
    }

    async fn slots(&self, array: Option<Id>) -> Result<Vec<Datum>> {
        let Some(array) = array else { return Ok(Vec::new()) };
        self.jvm.elements(array, 0, self.jvm.array_length(array).await?.min(MAX_BUCKETS)).await
    }

    /// Walks all the chains abreast.
    async fn follow(&self, mut nodes: Vec<Id>, next: &str) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        while !nodes.is_empty() && entries.len() <= MAX_WALKED {
            let all = try_join_all(nodes.iter().map(|node| self.fields_of(*node))).await?;
            entries.extend(all.iter().map(Fields::entry));
            // A crowded bucket of a ConcurrentHashMap starts with a node that only leads to the others.
            nodes = all.iter().filter_map(|node| node.object("first").or(node.object(next))).collect();
        }
        Ok(entries)
    }

    async fn in_order(&self, mut next: Option<Id>) -> Result<Vec<Entry>> {
        let (mut entries, mut above) = (Vec::new(), Vec::new());
        while entries.len() <= MAX_WALKED && above.len() <= MAX_WALKED {
            if let Some(node) = next {
                let node = self.fields_of(node).await?;
                next = node.object("left");
                above.push(node);
            } else if let Some(node) = above.pop() {
                entries.push(node.entry());
                next = node.object("right");
            } else {
                break;
            }
        }
        Ok(entries)
    }

    /// The first characters of a string, read from its array: JDWP's own command would copy it whole.
    pub async fn text(&self, string: &Fields, max_chars: u32) -> Result<String> {
        let array = string.object("value").context("the string has no characters")?;
        let is_wide = string.get("coder") == Some(Datum::Integer(1));
        let (length, limit) = (self.jvm.array_length(array).await?, max_chars << u32::from(is_wide));
        let mut units: Vec<_> =
            self.jvm.elements(array, 0, length.min(limit)).await?.iter().map(code_unit).collect();
        if is_wide {
            units = units.chunks_exact(2).map(|pair| pair[0] | pair[1] << 8).collect();
        }
        Ok(String::from_utf16_lossy(&units) + if length > limit { "…" } else { "" })
    }
}

/// A char, or a byte without its sign.
pub fn code_unit(datum: &Datum) -> u16 {
    match *datum {
        Datum::Char(unit) => unit,
        Datum::Integer(byte) => (byte as u8).into(),
        _ => 0,
    }
}

fn layout(class: &str) -> Option<Layout> {
    Some(match class {
        "LinkedList" => Layout::Chain("first", "next"),
        "LinkedHashMap" => Layout::Chain("head", "after"),
        "HashMap" | "Hashtable" | "concurrent.ConcurrentHashMap" => Layout::Buckets,
        "TreeMap" => Layout::Tree,
        "ImmutableCollections$MapN" => Layout::Slots("table", 2),
        "ImmutableCollections$SetN" => Layout::Slots("elements", 1),
        _ => return None,
    })
}

/// The fields of which one holds the array or the collection that this class is a view of.
fn wrapped(class: &str) -> &'static [&'static str] {
    match class {
        "ArrayList" | "Vector" | "Stack" => &["elementData"],
        "Arrays$ArrayList" => &["a"],
        "ImmutableCollections$ListN" => &["elements"],
        "concurrent.CopyOnWriteArrayList" => &["array"],
        "HashSet" | "LinkedHashSet" => &["map"],
        "TreeSet" => &["m"],
        _ if class.starts_with("Collections$Unmodifiable")
            || class.starts_with("Collections$Synchronized") =>
        {
            &["c", "m"]
        }
        _ => &[],
    }
}
