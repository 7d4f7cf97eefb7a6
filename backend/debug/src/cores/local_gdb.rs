//! Runs the tools image's gdb on this machine, whose own may be too old or absent.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use ext4_view::Ext4;
use landlock::{
    ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope, path_beneath_rules,
};
use tokio::process::{Child, Command};
use tokio::runtime::Handle;

const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";
const NEEDED: [&str; 3] = ["/usr/bin/gdb", "/usr/lib", "/usr/share/gdb"];

/// Of the user's files, it can read only `readable`. Blocks while it unpacks the image, the first time.
pub fn spawn(tools: &Path, arguments: &[&str], readable: &[PathBuf]) -> Result<Child> {
    let root = unpacked(tools).with_context(|| format!("cannot unpack gdb from {}", tools.display()))?;
    let libraries = root.join(LIBRARIES);
    let mut command = Command::new(libraries.join("ld-linux-x86-64.so.2"));
    command.arg("--library-path").arg(&libraries).arg(root.join("usr/bin/gdb"));
    command.arg("--data-directory").arg(root.join("usr/share/gdb"));
    command.env_clear().env("PYTHONHOME", root.join("usr")).env("LANG", "C.UTF-8");
    command.env("LOCPATH", root.join("usr/lib/locale")).env("GCONV_PATH", libraries.join("gconv"));
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);

    // The limits hold for the thread that takes them, and for its children.
    let runtime = Handle::current();
    let spawn = || {
        let _entered = runtime.enter();
        confine(&[readable, &[root]].concat())?;
        command.spawn().context("cannot run the tools image's gdb on this machine")
    };
    std::thread::scope(|scope| scope.spawn(spawn).join()).expect("starting gdb does not panic")
}

/// The guest wrote the files that gdb parses. A kernel applies as much of this as it knows.
fn confine(readable: &[PathBuf]) -> Result<()> {
    const KNOWN: ABI = ABI::V6;
    Ruleset::default()
        .handle_access(AccessFs::from_all(KNOWN))?
        .handle_access(AccessNet::from_all(KNOWN))?
        .scope(Scope::from_all(KNOWN))?
        .create()?
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(KNOWN)))?
        .add_rules(path_beneath_rules(["/dev/null"], AccessFs::from_file(KNOWN)))?
        .restrict_self()?;
    Ok(())
}

fn unpacked(tools: &Path) -> Result<PathBuf> {
    let cache = dirs::cache_dir().context("there is no home directory")?.join("grapnel/gdb");
    let metadata = tools.metadata()?;
    let root = cache.join(format!("{:x}-{:x}", metadata.len(), metadata.mtime()));
    if !root.exists() {
        // What is there is of an earlier image.
        let _ = fs::remove_dir_all(&cache);
        fs::create_dir_all(&cache)?;
        let (image, partial) = (Ext4::load_from_path(tools)?, tempfile::tempdir_in(&cache)?);
        NEEDED.iter().try_for_each(|path| unpack(&image, path.as_bytes(), partial.path()))?;
        fs::rename(partial.path(), &root)?;
    }
    Ok(root)
}

fn unpack(image: &Ext4, path: &[u8], root: &Path) -> Result<()> {
    let (metadata, copy) = (image.symlink_metadata(path)?, root.join(OsStr::from_bytes(&path[1..])));
    fs::create_dir_all(copy.parent().unwrap_or(root))?;
    if metadata.is_symlink() {
        symlink(OsStr::from_bytes(image.read_link(path)?.as_ref()), copy)?;
    } else if metadata.is_dir() {
        for entry in image.read_dir(path)? {
            let entry = entry?;
            if entry.file_name() != "." && entry.file_name() != ".." {
                unpack(image, entry.path().as_ref(), root)?;
            }
        }
    } else {
        fs::write(&copy, image.read(path)?)?;
        fs::set_permissions(copy, fs::Permissions::from_mode(u32::from(metadata.mode()) & 0o755))?;
    }
    Ok(())
}
