//! Debug information for a stripped program, from a local file with the same build id.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ReadCache};
use tokio::io::AsyncReadExt;
use tokio::task::spawn_blocking;

use crate::debuggee::Debuggee;
use crate::editor::Editor;
use crate::guest::Pipe;
use crate::sources::workspace;

const SECTIONS: [&str; 2] = [".debug_info", ".zdebug_info"];

pub fn is_stripped(debuggee: &Debuggee) -> bool {
    !SECTIONS.iter().any(|name| debuggee.facts.has_section(name))
}

/// The file that the user named, or else one in the workspace. `None` if none is needed or found.
pub async fn find(debuggee: &Debuggee<'_>) -> Result<Option<PathBuf>> {
    let (wanted, folders) = (debuggee.facts.build_id.clone(), debuggee.sources.borrow().folders().to_vec());
    if let Some(named) = &debuggee.symbols {
        let path = folders.first().map_or(named.clone(), |base| base.join(named));
        let own = build_id(&path).with_context(|| format!("cannot use {} as \"symbols\"", path.display()))?;
        let wanted = wanted.context("the program has no build id, so no file can be shown to fit it")?;
        ensure!(
            own == wanted,
            "{} has the build id {own}, and the program {wanted}; set \"symbols\" to the build that was deployed",
            path.display()
        );
        return Ok(is_stripped(debuggee).then_some(path));
    }
    let Some(wanted) = wanted.filter(|_| is_stripped(debuggee)) else { return Ok(None) };
    let fits = move |path: &PathBuf| may_be_program(path) && build_id(path).is_ok_and(|own| own == wanted);
    Ok(spawn_blocking(move || workspace::files(&folders, &["node_modules", "incremental"]).find(fits))
        .await?)
}

/// The memory that a debugger takes, as measured on the samples.
pub struct Appetite {
    pub debugger: &'static str,
    pub base_mib: u64,
    pub times_debug_information: u64,
}

/// Makes sure that the guest has room for the debugger, and sends that file to where the debugger will
/// look. It stays there until the pipe is dropped.
pub async fn supply(
    debuggee: &Debuggee<'_>,
    editor: &Editor<'_>,
    appetite: &Appetite,
) -> Result<Option<Pipe>> {
    let needed = |debug_mib: u64| {
        appetite.times_debug_information.saturating_mul(debug_mib).saturating_add(appetite.base_mib)
    };
    let (Some(path), Some(id)) = (find(debuggee).await?, &debuggee.facts.build_id) else {
        return debuggee
            .require_memory(appetite.debugger, needed(debuggee.facts.debug_mib), 0)
            .map(|()| None);
    };
    let mut file = tokio::fs::File::open(&path).await?;
    let size = file.metadata().await?.len();
    // About half of such a file is debug information.
    let with_file = format!("{}, with {},", appetite.debugger, path.display());
    debuggee.require_memory(&with_file, needed(size >> 21) + (size >> 20), 0)?;
    editor
        .say(&format!("The program is stripped. Its debug information comes from {}.", path.display()))
        .await;
    let mut pipe = debuggee.start_errand("symbols", &[id, &size.to_string()]).await?;
    let sent = tokio::io::copy(&mut file, &mut pipe).await;
    // If both failed, the usher knows why.
    pipe.read_u8().await.and(sent).context("cannot send the debug information")?;
    Ok(Some(pipe))
}

/// Programs are renamed for deployment, so the name says little.
fn may_be_program(path: &Path) -> bool {
    path.extension().is_some_and(|kind| kind == "debug" || kind == "dbg")
        || path.extension().is_none()
        || path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o111 != 0)
}

/// Of a file that has debug information.
fn build_id(path: &Path) -> Result<String> {
    let file = ReadCache::new(File::open(path)?);
    let elf = ElfFile64::<Endianness, _>::parse(&file).context("it is no 64-bit ELF file")?;
    ensure!(SECTIONS.iter().any(|name| elf.section_by_name(name).is_some()), "it is stripped too");
    Ok(hex::encode(elf.build_id()?.context("it has no build id")?))
}
