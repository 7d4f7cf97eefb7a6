use std::fs::File;
use std::io;
use std::ops::Deref;

use grapnel_abi::window::Window;
use memmap2::{MmapOptions, MmapRaw};

/// Our own mapping of the window.
pub struct SharedWindow(MmapRaw);

impl SharedWindow {
    /// `memfd` must hold a [`Window`], and be sealed against shrinking.
    pub fn map(memfd: &File) -> io::Result<Self> {
        MmapOptions::new().len(Window::SIZE).map_raw(memfd).map(Self)
    }
}

impl Deref for SharedWindow {
    type Target = Window;

    fn deref(&self) -> &Window {
        // SAFETY: the mapping is large enough and page-aligned. A window is all atomics and cells,
        // so any contents are valid, and others may change them.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
