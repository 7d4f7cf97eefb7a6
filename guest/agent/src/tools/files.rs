//! The files of an ext4 image, as a read-only FUSE file system.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use ext4_view::{Ext4, Ext4Error, Ext4Read, Metadata};
use fuser::consts::FOPEN_KEEP_CACHE;
use fuser::{
    FileAttr, FileType, Filesystem, ReplyAttr, ReplyData, ReplyDirectory, ReplyEntry, ReplyOpen, Request,
    Session, SessionACL,
};

/// The image never changes.
const VALID: Duration = Duration::from_secs(1 << 30);

pub fn serve(image: impl Ext4Read + 'static, fuse: File) -> Result<()> {
    let files = Files {
        image: Ext4::load(Box::new(image))?,
        paths: vec![vec![], b"/".to_vec()],
        numbers: BTreeMap::new(),
        last_read: None,
    };
    Ok(Session::from_fd(files, fuse.into(), SessionACL::All).run()?)
}

struct Files {
    image: Ext4,
    /// By inode number. The root's is 1.
    paths: Vec<Vec<u8>>,
    numbers: BTreeMap<Vec<u8>, u64>,
    /// Kept open, since reads mostly follow one another.
    last_read: Option<(u64, ext4_view::File)>,
}

impl Files {
    fn path(&self, number: u64) -> Result<&[u8]> {
        self.paths.get(number as usize).map(Vec::as_slice).context("no such inode")
    }

    fn number(&mut self, path: Vec<u8>) -> u64 {
        *self.numbers.entry(path).or_insert_with_key(|path| {
            self.paths.push(path.clone());
            self.paths.len() as u64 - 1
        })
    }

    fn child(&self, parent: u64, name: &[u8]) -> Result<Vec<u8>> {
        let parent = self.path(parent)?;
        Ok([parent.strip_suffix(b"/").unwrap_or(parent), b"/", name].concat())
    }

    fn find(&mut self, parent: u64, name: &OsStr) -> Result<FileAttr> {
        let path = self.child(parent, name.as_bytes())?;
        let metadata = self.image.symlink_metadata(&path[..])?;
        Ok(attributes(self.number(path), &metadata))
    }

    fn bytes(&mut self, number: u64, offset: u64, size: usize) -> Result<Vec<u8>> {
        let mut file = match self.last_read.take() {
            Some((last, file)) if last == number => file,
            _ => self.image.open(self.path(number)?)?,
        };
        if file.position() != offset {
            file.seek_to(offset)?;
        }
        let (mut bytes, mut filled) = (vec![0; size], 0);
        while let count @ 1.. = file.read_bytes(&mut bytes[filled..])? {
            filled += count;
        }
        bytes.truncate(filled);
        self.last_read = Some((number, file));
        Ok(bytes)
    }

    fn list(&mut self, number: u64, skip: usize, reply: &mut ReplyDirectory) -> Result<()> {
        for (index, entry) in self.image.read_dir(self.path(number)?)?.enumerate().skip(skip) {
            let entry = entry?;
            let name = entry.file_name();
            let child = self.number(self.child(number, name.as_ref())?);
            if reply.add(child, index as i64 + 1, kind(entry.file_type()?), OsStr::from_bytes(name.as_ref()))
            {
                break;
            }
        }
        Ok(())
    }
}

impl Filesystem for Files {
    fn lookup(&mut self, _: &Request, parent: u64, name: &OsStr, reply: ReplyEntry) {
        match self.find(parent, name) {
            Ok(attributes) => reply.entry(&VALID, &attributes, 0),
            Err(error) if matches!(error.downcast_ref(), Some(Ext4Error::NotFound)) => {
                reply.error(libc::ENOENT)
            }
            Err(_) => reply.error(libc::EIO),
        }
    }

    fn getattr(&mut self, _: &Request, number: u64, _: Option<u64>, reply: ReplyAttr) {
        match self.path(number).and_then(|path| Ok(self.image.symlink_metadata(path)?)) {
            Ok(metadata) => reply.attr(&VALID, &attributes(number, &metadata)),
            Err(_) => reply.error(libc::EIO),
        }
    }

    fn readlink(&mut self, _: &Request, number: u64, reply: ReplyData) {
        match self.path(number).and_then(|path| Ok(self.image.read_link(path)?)) {
            Ok(target) => reply.data(target.as_ref()),
            Err(_) => reply.error(libc::EIO),
        }
    }

    fn open(&mut self, _: &Request, _: u64, _: i32, reply: ReplyOpen) {
        reply.opened(0, FOPEN_KEEP_CACHE);
    }

    fn read(
        &mut self,
        _: &Request,
        number: u64,
        _: u64,
        offset: i64,
        size: u32,
        _: i32,
        _: Option<u64>,
        reply: ReplyData,
    ) {
        match self.bytes(number, offset as u64, size as usize) {
            Ok(bytes) => reply.data(&bytes),
            Err(_) => reply.error(libc::EIO),
        }
    }

    fn readdir(&mut self, _: &Request, number: u64, _: u64, offset: i64, mut reply: ReplyDirectory) {
        match self.list(number, offset as usize, &mut reply) {
            Ok(()) => reply.ok(),
            Err(_) => reply.error(libc::EIO),
        }
    }
}

fn kind(kind: ext4_view::FileType) -> FileType {
    match kind {
        ext4_view::FileType::Directory => FileType::Directory,
        ext4_view::FileType::Symlink => FileType::Symlink,
        _ => FileType::RegularFile,
    }
}

fn attributes(number: u64, metadata: &Metadata) -> FileAttr {
    // Python compares this with the time in its compiled files.
    let time = UNIX_EPOCH + Duration::from_secs(metadata.modified().seconds().max(0) as u64);
    FileAttr {
        ino: number,
        size: metadata.len(),
        blocks: metadata.len().div_ceil(512),
        atime: time,
        mtime: time,
        ctime: time,
        crtime: time,
        kind: kind(metadata.file_type()),
        perm: metadata.mode(),
        nlink: 1,
        uid: metadata.uid(),
        gid: metadata.gid(),
        rdev: 0,
        blksize: 4096,
        flags: 0,
    }
}
