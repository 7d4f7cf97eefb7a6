//! All that we need to know of a guest's kernel, found without changing it.

use std::collections::BTreeMap;
use std::ops::Range;

use grapnel_abi::boot::Import;
use grapnel_abi::virtqueue::Memory;
use serde::{Deserialize, Serialize};

use crate::Unsupported;
use crate::kallsyms::Symbols;
use crate::x86::paging::{Access, KernelImage, SpareEntries, entry};
use crate::x86::{PagingRoot, hook};

/// A distribution's kernel has about 10 MiB of constants.
const MAX_CONSTANTS: u64 = 128 << 20;
const MAX_HANDLER: u64 = 1024;
/// Only a kernel with type-checked indirect calls has this.
const CFI_MARK: &str = "handle_cfi_failure";

#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    /// In the order of [`Import::ALL`].
    pub(crate) imports: Vec<u64>,
    pub(crate) hook_physical: u64,
    pub(crate) spare: SpareEntries,
}

type Functions = BTreeMap<&'static [u8], Option<Range<u64>>>;

impl Survey {
    pub fn take(root: &PagingRoot, memory: &impl Memory) -> Result<Self, Unsupported> {
        let image = KernelImage::find(root, memory)?;
        let functions = find_functions(&image, memory).ok_or(Unsupported::NoSymbols)?;
        let function = |name: &str| {
            functions[name.as_bytes()]
                .clone()
                .filter(|extent| image.physical(extent.start, Access::Code).is_some())
        };
        if function(CFI_MARK).is_some() {
            return Err(Unsupported::ControlFlowIntegrity);
        }

        let imports =
            Import::ALL.iter().map(|import| match import.symbols().iter().find_map(|name| function(name)) {
                Some(extent) => Ok(extent.start),
                None if import.is_optional() => Ok(0),
                None => Err(Unsupported::MissingFunction(import.symbols()[0])),
            });
        let imports = imports.collect::<Result<_, _>>()?;
        let handler = function(hook::HANDLER).ok_or(Unsupported::MissingFunction(hook::HANDLER))?;
        let hook_physical = find_hook(handler, &image, memory).ok_or(Unsupported::UnknownHandler)?;
        Ok(Self { imports, hook_physical, spare: image.spare_entries().ok_or(Unsupported::NoRoom)? })
    }

    pub fn hook_is_free(&self, memory: &impl Memory) -> bool {
        entry(memory, self.hook_physical, 0) == Some(0)
    }
}

fn find_functions(image: &KernelImage, memory: &impl Memory) -> Option<Functions> {
    let text = image.regions.iter().find(|region| region.access == Access::Code)?.start;
    let constants = image
        .regions
        .iter()
        .filter(|region| region.access == Access::Constants)
        .max_by_key(|region| region.size)?;
    let mut bytes = vec![0; constants.size.min(MAX_CONSTANTS) as usize];
    memory.read(constants.physical, &mut bytes)?;

    let names = Import::ALL.iter().flat_map(|import| import.symbols()).chain(&[hook::HANDLER, CFI_MARK]);
    let mut functions: Functions = names.map(|name| (name.as_bytes(), None)).collect();
    Symbols::find(&bytes, constants.start, text)?.for_each_function(|symbol| {
        // Any file may have a static function of the same name.
        if let Some(found) = functions.get_mut(symbol.name).filter(|found| symbol.global || found.is_none()) {
            *found = Some(symbol.extent);
        }
    });
    Some(functions)
}

fn find_hook(handler: Range<u64>, image: &KernelImage, memory: &impl Memory) -> Option<u64> {
    let mut code = vec![0; (handler.end - handler.start).min(MAX_HANDLER) as usize];
    memory.read(image.physical(handler.start, Access::Code)?, &mut code)?;
    let hook = hook::find(&code, handler.start).filter(|hook| hook % 8 == 0)?;
    // Newer kernels make it read-only after the boot.
    image.physical(hook, Access::Variables).or(image.physical(hook, Access::Constants))
}
