//! Loads one of the guest's own kernel modules. It may have no modprobe.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::system::{finit_module, uname};

const MODULE_INIT_COMPRESSED_FILE: i32 = 4;

pub fn load(name: &str) -> Result<()> {
    let folder = Path::new("/lib/modules").join(uname().release().to_str()?);
    let index = fs::read_to_string(folder.join("modules.dep"))?;
    for file in load_order(&index, name).context("no such module")? {
        let flags = if file.ends_with(".ko") { 0 } else { MODULE_INIT_COMPRESSED_FILE };
        match finit_module(File::open(folder.join(file))?, c"", flags) {
            Err(Errno::EXIST) => {}
            loaded => loaded?,
        }
    }
    Ok(())
}

/// A line of the index has a module's file, and then all that it needs, the most basic last.
fn load_order<'a>(index: &'a str, name: &str) -> Option<impl Iterator<Item = &'a str>> {
    let is_wanted =
        |(file, _): &(&str, &str)| Path::new(file).file_prefix().is_some_and(|prefix| prefix == name);
    let (file, needs) = index.lines().filter_map(|line| line.split_once(':')).find(is_wanted)?;
    Some(needs.split_whitespace().rev().chain([file]))
}

#[cfg(test)]
mod tests {
    #[test]
    fn loads_what_a_module_needs_first() {
        let index = "k/virtio_blk_x.ko:\nk/virtio_blk.ko.xz: k/virtio.ko.xz k/virtio_ring.ko.xz\n";
        let order: Vec<_> = super::load_order(index, "virtio_blk").unwrap().collect();
        assert_eq!(order, ["k/virtio_ring.ko.xz", "k/virtio.ko.xz", "k/virtio_blk.ko.xz"]);
        assert!(super::load_order(index, "virtio").is_none());
    }
}
