//! Counts what a thread allocates, since `scan` works on its caller's.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::Write;

use grapnel_logs::{Format, scan};
use tempfile::NamedTempFile;

thread_local! {
    static IN_USE: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator, and the counters allocate nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        IN_USE.set(IN_USE.get() + layout.size() as isize);
        PEAK.set(PEAK.get().max(IN_USE.get()));
        // SAFETY: our caller has the same obligations.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        IN_USE.set(IN_USE.get() - layout.size() as isize);
        // SAFETY: it came from `alloc` above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn a_line_of_100_mb_neither_hides_a_failure_nor_grows_memory() {
    let megabyte = [&[b'x'; 999_998][..], b"\xff "].concat();
    for (format, before, after) in [
        (Format::Plain, "", ""),
        (Format::Cri, "t stdout F ", ""),
        (Format::Vhive, "time=\"t\" level=info msg=\"", "\" vmID=1"),
    ] {
        let mut file = NamedTempFile::new().unwrap();
        write!(file, "{before}").unwrap();
        (0..100).for_each(|_| file.write_all(&megabyte).unwrap());
        write!(file, "KeyError: at its end{after}\n{before}panic: after it{after}\n").unwrap();
        let in_use = IN_USE.get();
        PEAK.set(in_use);
        assert_eq!(scan(format, file.reopen().unwrap()).unwrap(), 2, "{format:?}");
        assert!(PEAK.get() - in_use < 4 << 20, "{format:?} took {} bytes", PEAK.get() - in_use);
    }
}
