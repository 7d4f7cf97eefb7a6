//! The kernel's timer, copying the top of the stack of whatever runs. See perf_event_open(2).

use std::fs::{self, File};
use std::io;
use std::mem::offset_of;
use std::os::fd::FromRawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{self as perf, perf_event_attr, perf_event_mmap_page};

/// Not 100, which would march in step with the function's own timers.
pub const RATE: u64 = 99;
const STACK_BYTES: u32 = 32 << 10;
const PAGE: usize = 4096;
const RING_BYTES: usize = 512 << 10;
/// A sample has them in this order.
const REGISTERS: [u32; 3] = [perf::PERF_REG_X86_BP, perf::PERF_REG_X86_SP, perf::PERF_REG_X86_IP];

pub struct Sample<'a> {
    pub bp: u64,
    pub sp: u64,
    pub ip: u64,
    pub stack: &'a [u8],
}

/// A ring for each CPU. One for each thread would miss new threads, and take far more memory.
pub struct Sampler(Vec<MmapRaw>);

impl Sampler {
    pub fn start() -> io::Result<Self> {
        let statistics = fs::read_to_string("/proc/stat")?;
        let cpus =
            statistics.lines().filter_map(|line| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok());
        cpus.map(open_ring).collect::<Result<_, _>>().map(Self)
    }

    pub fn drain(&mut self, pid: u32, mut visit: impl FnMut(&Sample)) {
        for ring in &self.0 {
            // SAFETY: both are aligned words of the first page, which the kernel uses atomically too.
            let word = |offset| unsafe { AtomicU64::from_ptr(ring.as_mut_ptr().add(offset).cast()) };
            let tail = word(offset_of!(perf_event_mmap_page, data_tail));
            let head = word(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
            // SAFETY: inside the mapping, and the kernel leaves alone what is between tail and head.
            let byte = |at: u64| unsafe { ring.as_ptr().add(PAGE + at as usize % RING_BYTES).read() };
            let mut at = tail.load(Ordering::Relaxed);
            while at < head {
                let size = u64::from(u16::from_le_bytes([byte(at + 6), byte(at + 7)]));
                let number =
                    |offset: u64| u32::from_le_bytes([0, 1, 2, 3].map(|index| byte(at + offset + index)));
                if number(0) == perf::PERF_RECORD_SAMPLE && number(8) == pid {
                    parse(&Vec::from_iter((at + 16..at + size).map(byte))).iter().for_each(&mut visit);
                }
                at += size;
            }
            tail.store(at, Ordering::Release);
        }
    }
}

fn open_ring(cpu: i32) -> io::Result<MmapRaw> {
    let mut event = perf_event_attr {
        type_: perf::PERF_TYPE_SOFTWARE,
        size: perf::PERF_ATTR_SIZE_VER5,
        config: perf::PERF_COUNT_SW_CPU_CLOCK.into(),
        sample_type: (perf::PERF_SAMPLE_TID | perf::PERF_SAMPLE_REGS_USER | perf::PERF_SAMPLE_STACK_USER)
            .into(),
        sample_regs_user: REGISTERS.iter().map(|register| 1 << register).sum(),
        sample_stack_user: STACK_BYTES,
        ..Default::default()
    };
    event.__bindgen_anon_1.sample_period = 1_000_000_000 / RATE;
    event.set_exclude_idle(1);
    // SAFETY: the kernel only reads the attributes.
    let fd = unsafe {
        perf_event_open_sys::perf_event_open(&mut event, -1, cpu, -1, perf::PERF_FLAG_FD_CLOEXEC.into())
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: nothing else owns it. The mapping keeps the event alive.
    MmapOptions::new().len(PAGE + RING_BYTES).map_raw(&unsafe { File::from_raw_fd(fd) })
}

/// What follows a sample's pid and tid.
fn parse(record: &[u8]) -> Option<Sample<'_>> {
    let word = |offset: usize| Some(u64::from_le_bytes(*record.get(offset..)?.first_chunk()?));
    let room = word(32).filter(|_| word(0) == Some(perf::PERF_SAMPLE_REGS_ABI_64.into()))? as usize;
    let stack = record.get(40..)?.get(..word(room.checked_add(40)?)? as usize)?;
    Some(Sample { bp: word(8)?, sp: word(16)?, ip: word(24)?, stack })
}
