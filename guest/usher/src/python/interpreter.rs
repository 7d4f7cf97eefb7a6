//! The CPython in a process: whether we can serve it, and where its functions are.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSegment, ObjectSymbol, ReadCache};
use rustix::fs::OFlags;

use crate::process::{Mapping, Process};

const USE_GDB: &str = "set \"runtime\" to \"native\" to debug it with gdb";
/// The newest minor version of Python 3 that our debugpy knows.
const NEWEST: u8 = 15;

/// What the interpreter and the C library export.
pub struct Interpreter {
    symbols: HashMap<String, u64>,
    /// The code of the interpreter and its extensions.
    pub code: Vec<Mapping>,
}

impl Interpreter {
    pub fn find(process: &Process) -> Result<Self> {
        let (mappings, executable) = (process.mappings()?, process.link("exe")?);
        let is_named = |mapping: &Mapping, prefixes: &[&str]| {
            let name = mapping.name.rsplit('/').next().unwrap_or_default();
            prefixes.iter().any(|prefix| name.starts_with(prefix))
        };
        let mut symbols = HashMap::new();
        for (index, mapping) in mappings.iter().enumerate().filter(|(_, mapping)| mapping.offset == 0) {
            // A profiler may have mapped the file too, as data.
            let rest =
                mappings[index + 1..].iter().take_while(|next| next.name == mapping.name && next.offset != 0);
            if ![mapping].into_iter().chain(rest).any(Mapping::is_code) {
                continue;
            }
            let libraries = ["libpython", "libc.so", "libc-2.", "libpthread"];
            if mapping.name == executable || is_named(mapping, &libraries) {
                for (name, address) in exports(process, mapping).unwrap_or_default() {
                    symbols.entry(name).or_insert(address);
                }
            }
        }
        let is_python = |mapping: &Mapping| {
            mapping.name == executable
                || is_named(mapping, &["libpython"])
                || mapping.name.contains(".cpython-")
        };
        let code = mappings.into_iter().filter(|mapping| mapping.is_code() && is_python(mapping)).collect();
        let interpreter = Self { symbols, code };
        interpreter.require_served(process)?;
        Ok(interpreter)
    }

    pub fn address(&self, name: &str) -> Result<u64> {
        let address = self.symbols.get(name).copied();
        address.with_context(|| {
            format!("it does not export {name}, as a dynamically linked CPython does; {USE_GDB}")
        })
    }

    fn require_served(&self, process: &Process) -> Result<()> {
        ensure!(
            self.symbols.contains_key("gnu_get_libc_version"),
            "its Python is built on musl or linked statically; deploy one that uses glibc, or {USE_GDB}"
        );
        self.address("PyGILState_Ensure")?;
        ensure!(
            self.symbols.contains_key("PyFrame_GetCode"),
            "its Python is older than 3.9; upgrade it, or {USE_GDB}"
        );
        ensure!(
            !self.symbols.contains_key("_Py_MergeZeroLocalRefcount"),
            "its Python is free-threaded, and debugpy relies on the GIL; deploy the usual build, or {USE_GDB}"
        );
        // Since Python 3.11.
        if let Some(&version) = self.symbols.get("Py_Version")
            && let [_, _, minor, 3] = process.peek(version)?
            && minor > NEWEST
        {
            bail!("Python 3.{minor} is newer than our debugpy; upgrade Grapnel, or {USE_GDB}");
        }
        Ok(())
    }
}

/// The dynamic symbols of the file whose start is mapped here. Stripping leaves those.
fn exports(process: &Process, start: &Mapping) -> Result<Vec<(String, u64)>> {
    let file = process.mapped_file(start).or_else(|_| process.open_file(&start.name, OFlags::RDONLY))?;
    let file = ReadCache::new(file);
    let elf = ElfFile64::<Endianness, _>::parse(&file)?;
    let bias = start.start.wrapping_sub(elf.segments().next().context("no segment")?.address());
    // One read for all names. The cache would make one for each.
    let names = object::ObjectSection::data(&elf.section_by_name(".dynstr").context("no symbols")?)?;
    let names = object::StringTable::new(names, 0, names.len() as u64);
    let export = |symbol: object::read::elf::ElfSymbol64<'_, '_, Endianness, _>| {
        let name = names.get(symbol.elf_symbol().st_name.get(elf.endian())).ok()?;
        Some((String::from_utf8_lossy(name).into_owned(), bias.wrapping_add(symbol.address())))
    };
    Ok(elf.dynamic_symbols().filter(ObjectSymbol::is_definition).filter_map(export).collect())
}
