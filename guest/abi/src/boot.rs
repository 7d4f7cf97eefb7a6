//! What the backend tells the loader about the guest, by patching the start of its image.

/// Linux's `X86_PLATFORM_IPI_VECTOR`. Its handler calls a function pointer that nothing in a VM sets.
pub const INTERRUPT_VECTOR: u32 = 0xf7;
/// The loader's image starts with its [`Parameters`], and its entry point is here.
pub const ENTRY_OFFSET: usize = 1024;

#[repr(C)]
pub struct Parameters {
    /// The window's guest-physical address.
    pub window_physical: u64,
    /// The window's writable mapping.
    pub window: u64,
    /// Three spare page-directory entries, for the loader to clear: the window's executable mapping,
    /// its writable one, and one that is free for it to use.
    pub entries: u64,
    /// The physical address of the kernel's `x86_platform_ipi_callback`.
    pub hook_physical: u64,
    /// The I/O APIC pins that the host can raise, a bit each.
    pub pins: u64,
    pub agent_size: u64,
    pub imports: [u64; Import::ALL.len()],
}

const _: () = assert!(size_of::<Parameters>() <= ENTRY_OFFSET);

macro_rules! imports {
    ($($import:ident = $($symbol:literal)|+,)*) => {
        /// The kernel functions that the loader calls. It uses no kernel variable but the hook.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Import { $($import),* }

        impl Import {
            pub const ALL: &[Self] = &[$(Self::$import),*];

            /// Its names in the kernels that have it, best first.
            pub const fn symbols(self) -> &'static [&'static str] {
                match self { $(Self::$import => &[$($symbol),+]),* }
            }
        }
    };
}

imports! {
    Printk = "_printk" | "printk",
    ExecuteInProcessContext = "execute_in_process_context",
    FlushWork = "flush_work",
    Vzalloc = "vzalloc_noprof" | "vzalloc",
    Vfree = "vfree",
    FindVmArea = "find_vm_area",
    SetMemoryRo = "set_memory_ro",
    SetMemoryX = "set_memory_x",
    KthreadCreate = "kthread_create_on_node",
    WakeUpProcess = "wake_up_process",
    InitSwaitQueueHead = "__init_swait_queue_head",
    Complete = "complete",
    WaitForCompletion = "wait_for_completion_interruptible_timeout",
    StopMachine = "stop_machine",
    Ioremap = "ioremap",
    Iounmap = "iounmap",
    Iowrite32 = "iowrite32",
    Memremap = "memremap",
    DevresFind = "devres_find",
    DevmIoremapRelease = "devm_ioremap_release",
    LookupAddress = "lookup_address",
    VmallocToPfn = "vmalloc_to_pfn",
    FlushTlbAll = "flush_tlb_all",
    MsecsToJiffies = "__msecs_to_jiffies",
    IrqAllocDescs = "__irq_alloc_descs",
    IrqFreeDescs = "irq_free_descs",
    IrqSetChipAndHandler = "irq_set_chip_and_handler_name",
    HandleSimpleIrq = "handle_simple_irq",
    GenericHandleIrq = "generic_handle_irq",
    PlatformDeviceAlloc = "platform_device_alloc",
    PlatformDeviceAddResources = "platform_device_add_resources",
    PlatformDeviceAdd = "platform_device_add",
    PlatformDevicePut = "platform_device_put",
    PlatformDeviceDel = "platform_device_del",
    CreatePipeFiles = "create_pipe_files",
    ShmemFileSetup = "shmem_file_setup",
    KernelRead = "kernel_read",
    KernelWrite = "kernel_write",
    Fput = "fput",
    ReplaceFd = "replace_fd",
    Unshare = "ksys_unshare",
    KernPath = "kern_path",
    PathMount = "path_mount",
    PathPut = "path_put",
    UsermodehelperSetup = "call_usermodehelper_setup",
    UsermodehelperExec = "call_usermodehelper_exec",
}

impl Import {
    /// Kernels built for one CPU have no `stop_machine`, and need none.
    pub const fn is_optional(self) -> bool {
        matches!(self, Self::StopMachine)
    }
}
