//! The calls that we make in a hypervisor. KVM takes them only from the VM's own address space.

use std::ffi::CStr;
use std::io;
use std::os::fd::RawFd;

use anyhow::{Context, Result};
use kvm_bindings::{
    KVM_IRQFD_FLAG_DEASSIGN, KVMIO, kvm_ioeventfd, kvm_ioeventfd_flag_nr_deassign, kvm_irqfd,
    kvm_lapic_state, kvm_msi, kvm_regs, kvm_sregs, kvm_userspace_memory_region,
};
use nix::{request_code_read, request_code_write};

use crate::Slot;
use crate::thread::Thread;

/// A KVM structure, which is all integers, and the ioctl that takes it.
trait Ioctl: Default {
    const NAME: &str;
    const REQUEST: u64;
}

macro_rules! ioctls {
    ($($name:ident: $direction:ident!($number:literal, $structure:ty);)*) => {$(
        impl Ioctl for $structure {
            const NAME: &str = stringify!($name);
            const REQUEST: u64 = $direction!(KVMIO, $number, size_of::<$structure>());
        }
    )*};
}

ioctls! {
    KVM_SET_USER_MEMORY_REGION: request_code_write!(0x46, kvm_userspace_memory_region);
    KVM_IRQFD: request_code_write!(0x76, kvm_irqfd);
    KVM_IOEVENTFD: request_code_write!(0x79, kvm_ioeventfd);
    KVM_SIGNAL_MSI: request_code_write!(0xa5, kvm_msi);
    KVM_GET_REGS: request_code_read!(0x81, kvm_regs);
    KVM_GET_SREGS: request_code_read!(0x83, kvm_sregs);
    KVM_GET_LAPIC: request_code_read!(0x8e, kvm_lapic_state);
}

fn try_ioctl<T: Ioctl>(thread: &mut Thread, fd: RawFd, value: &mut T) -> Result<io::Result<u64>> {
    // SAFETY: these structures have explicit padding, and any bytes are a valid value of them.
    let bytes = unsafe { std::slice::from_raw_parts_mut((&raw mut *value).cast::<u8>(), size_of::<T>()) };
    thread.call_with(libc::SYS_ioctl, bytes, |address| vec![fd as u64, T::REQUEST, address])
}

fn ioctl<T: Ioctl>(thread: &mut Thread, fd: RawFd, value: &mut T) -> Result<u64> {
    try_ioctl(thread, fd, value)?.with_context(|| format!("the host kernel refused {}", T::NAME))
}

pub struct VmCalls {
    thread: Thread,
    fd: RawFd,
}

impl VmCalls {
    pub(crate) fn new(thread: Thread, fd: RawFd) -> Self {
        Self { thread, fd }
    }

    pub fn create_memfd(&mut self, name: &CStr) -> Result<RawFd> {
        let flags = u64::from(libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING);
        let mut name = name.to_bytes_with_nul().to_vec();
        let fd = self.thread.call_with(libc::SYS_memfd_create, &mut name, |address| vec![address, flags])?;
        Ok(fd.context("the hypervisor cannot create shared memory")? as RawFd)
    }

    pub fn create_eventfd(&mut self, count: u32) -> Result<RawFd> {
        let fd = self
            .thread
            .call(libc::SYS_eventfd2, &[count.into(), (libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) as u64])?;
        Ok(fd.context("the hypervisor cannot create an eventfd")? as RawFd)
    }

    pub fn close(&mut self, fd: RawFd) -> Result<()> {
        self.thread
            .call(libc::SYS_close, &[fd as u64])?
            .map(drop)
            .context("the hypervisor cannot close our descriptor")
    }

    pub fn map(&mut self, fd: RawFd, size: u64) -> Result<u64> {
        let (protection, flags) = ((libc::PROT_READ | libc::PROT_WRITE) as u64, libc::MAP_SHARED as u64);
        self.thread
            .call(libc::SYS_mmap, &[0, size, protection, flags, fd as u64, 0])?
            .context("the hypervisor cannot map shared memory")
    }

    pub fn unmap(&mut self, address: u64, size: u64) -> Result<()> {
        self.thread
            .call(libc::SYS_munmap, &[address, size])?
            .map(drop)
            .context("the hypervisor cannot unmap our memory")
    }

    pub fn add_slot(&mut self, slot: &Slot) -> Result<()> {
        let mut region = kvm_userspace_memory_region {
            slot: slot.id,
            flags: 0,
            guest_phys_addr: slot.guest_address,
            memory_size: slot.size,
            userspace_addr: slot.host_address,
        };
        ioctl(&mut self.thread, self.fd, &mut region).map(drop)
    }

    pub fn remove_slot(&mut self, slot: &Slot) -> Result<()> {
        self.add_slot(&Slot { size: 0, ..*slot })
    }

    /// Makes any guest write to `address` signal `eventfd`.
    pub fn add_doorbell(&mut self, address: u64, eventfd: RawFd) -> Result<()> {
        ioctl(
            &mut self.thread,
            self.fd,
            &mut kvm_ioeventfd { addr: address, fd: eventfd, ..Default::default() },
        )
        .map(drop)
    }

    /// Does nothing if there is no such doorbell.
    pub fn remove_doorbell(&mut self, address: u64, eventfd: RawFd) -> Result<()> {
        let flags = 1 << kvm_ioeventfd_flag_nr_deassign;
        let mut doorbell = kvm_ioeventfd { addr: address, fd: eventfd, flags, ..Default::default() };
        match try_ioctl(&mut self.thread, self.fd, &mut doorbell)? {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(error).context("cannot remove our doorbell")
            }
            _ => Ok(()),
        }
    }

    /// Makes a signal of `eventfd` raise the line `gsi`.
    pub fn connect_interrupt(&mut self, gsi: u32, eventfd: RawFd) -> Result<()> {
        ioctl(&mut self.thread, self.fd, &mut kvm_irqfd { fd: eventfd as u32, gsi, ..Default::default() })
            .map(drop)
    }

    pub fn disconnect_interrupt(&mut self, gsi: u32, eventfd: RawFd) -> Result<()> {
        let mut irqfd =
            kvm_irqfd { fd: eventfd as u32, gsi, flags: KVM_IRQFD_FLAG_DEASSIGN, ..Default::default() };
        ioctl(&mut self.thread, self.fd, &mut irqfd).map(drop)
    }

    /// `stack` is the end of a page of the hypervisor's memory that is ours.
    pub fn start_messenger(&mut self, stack: u64) -> Result<Messenger> {
        Ok(Messenger(Self::new(self.thread.spawn_twin(stack)?, self.fd)))
    }

    /// Takes away what is left of a messenger that has ended, if there was one.
    pub fn reap_messenger(&mut self) -> Result<()> {
        // Only children with no exit signal answer to this flag, and hypervisors have none.
        self.thread
            .call(libc::SYS_wait4, &[u64::MAX, 0, u64::from((libc::__WCLONE | libc::WNOHANG) as u32), 0])
            .map(drop)
    }

    /// Sends the boot CPU one interrupt, and says whether its APIC took it.
    pub fn interrupt_boot_cpu(&mut self, vector: u32) -> Result<bool> {
        let mut message = kvm_msi { address_lo: 0xfee0_0000, data: vector, ..Default::default() };
        Ok(try_ioctl(&mut self.thread, self.fd, &mut message)?.is_ok_and(|takers| takers > 0))
    }
}

/// A process of ours in the hypervisor's address space, through which we can interrupt the guest
/// without tracing any thread of the hypervisor. It runs nothing but our calls, and dies with us.
pub struct Messenger(VmCalls);

impl Messenger {
    pub fn interrupt_boot_cpu(&mut self, vector: u32) -> Result<()> {
        self.0.interrupt_boot_cpu(vector).map(drop)
    }
}

pub struct VcpuCalls {
    thread: Thread,
    fd: RawFd,
}

impl VcpuCalls {
    pub(crate) fn new(thread: Thread, fd: RawFd) -> Self {
        Self { thread, fd }
    }

    fn get<T: Ioctl>(&mut self) -> Result<T> {
        let mut value = T::default();
        ioctl(&mut self.thread, self.fd, &mut value).map(|_| value)
    }

    pub fn special_registers(&mut self) -> Result<kvm_sregs> {
        self.get()
    }

    /// Whether the CPU may be in its handler of `vector`: it has taken it, and interrupts are off.
    pub fn may_be_handling(&mut self, vector: u32) -> Result<bool> {
        const INTERRUPTS_ON: u64 = 1 << 9;
        const REQUEST_REGISTERS: usize = 0x200;
        let vector = vector as usize;
        let requests =
            self.get::<kvm_lapic_state>()?.regs[REQUEST_REGISTERS + vector / 32 * 16 + vector % 32 / 8];
        let waiting = requests as u8 >> (vector % 8) & 1 == 1;
        Ok(!waiting && self.get::<kvm_regs>()?.rflags & INTERRUPTS_ON == 0)
    }
}
