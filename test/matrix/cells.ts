// The matrix. Each cell changes one thing from a base, and says how to tell that it has.
import type { VmOptions } from "../lab";
import { getKernel, KERNELS, moduleFiles } from "../lab/kernel";
import type { Cell, Evidence } from "./cell";
import { emulates, frozen, inGuest, jailed, onHost, onPci, sandboxed, spends } from "./evidence";

/** Debian's suites, and the kernel series of each. */
const SERIES = { bullseye: "5.10", bookworm: "6.1", trixie: "6.12", "trixie-backports": "7.3" };

/** The lab's default is the other base: QEMU's microvm, the lambda kernel, 1 vCPU and 128 MiB. */
const STOCK = { kernel: "debian", memoryMib: 256 } satisfies Partial<VmOptions>;
const Q35 = { ...STOCK, hypervisor: "qemu-q35" } satisfies Partial<VmOptions>;

const hypervisors: Cell[] = [
  {
    name: "firecracker",
    about: "seccomp on",
    vm: { hypervisor: "firecracker" },
    evidence: [sandboxed],
  },
  {
    name: "firecracker-jailer",
    about: "under the jailer, seccomp on",
    slice: true,
    vm: { hypervisor: "firecracker-jailer" },
    evidence: [sandboxed, jailed],
  },
  {
    name: "firecracker-pci",
    about: "`--enable-pci`, seccomp on",
    slice: true,
    vm: { ...STOCK, hypervisor: "firecracker-pci" },
    evidence: [sandboxed, onPci],
  },
  {
    name: "firecracker-restored",
    about: "restored from a snapshot's file",
    vm: { hypervisor: "firecracker" },
    prepare: async (vm) => vm.restore(await vm.snapshot()),
    evidence: [sandboxed, onHost("cat /proc/$1/maps", /\/memory$/m)],
  },
  {
    name: "firecracker-userfaultfd",
    about: "restored through userfaultfd",
    slice: true,
    vm: { hypervisor: "firecracker" },
    prepare: async (vm) => vm.restore(await vm.snapshot(), { userfaultfd: true }),
    evidence: [sandboxed, onHost("ls -l /proc/$1/fd", /userfaultfd/)],
  },
  { name: "qemu-microvm", about: "`-sandbox on`", evidence: [sandboxed] },
  {
    name: "qemu-migrated",
    about: "microvm, after a live migration",
    prepare: (vm) => vm.migrate(),
    evidence: [sandboxed, onHost("cat /proc/$1/cmdline", /-incoming/)],
  },
  {
    name: "qemu-pc",
    about: "`-sandbox on`, virtio-pci",
    vm: { ...STOCK, hypervisor: "qemu-pc" },
    evidence: [sandboxed, onPci, emulates("i440FX")],
  },
  {
    name: "qemu-q35",
    about: "`-sandbox on`, virtio-pci, `kernel-irqchip=on`",
    vm: { ...Q35, extraArgs: ["-M", "kernel-irqchip=on"] },
    evidence: [sandboxed, onPci, emulates("q35-pcihost"), emulates("kvm-ioapic")],
  },
  {
    name: "qemu-q35-split",
    about: "the same with `kernel-irqchip=split`",
    slice: true,
    vm: { ...Q35, extraArgs: ["-M", "kernel-irqchip=split"] },
    evidence: [sandboxed, onPci, emulates("q35-pcihost"), emulates("ioapic")],
  },
  {
    name: "cloud-hypervisor",
    about: "seccomp on",
    slice: true,
    vm: { ...STOCK, hypervisor: "cloud-hypervisor" },
    evidence: [sandboxed, onPci],
  },
  {
    name: "alioth",
    about: "virtio-pci",
    vm: { ...STOCK, hypervisor: "alioth" },
    evidence: [onPci],
  },
  {
    name: "kvmtool",
    about: "virtio-pci",
    vm: { ...STOCK, hypervisor: "kvmtool" },
    evidence: [onPci],
  },
  {
    name: "crosvm",
    about: "devices in sandboxed processes",
    vm: { ...STOCK, hypervisor: "crosvm" },
    evidence: [onPci],
  },
];

const release = (series: string): RegExp => new RegExp(`^${series.replace(".", "\\.")}\\.`);

const guestKernels = Object.entries(SERIES).flatMap(([suite, series]): Cell[] => [
  {
    name: `guest-${series}-stock`,
    about: `Debian's cloud kernel from ${suite}`,
    slice: suite === "bullseye" || suite === "trixie-backports",
    vm: { ...STOCK, kernel: { suite, flavour: "cloud-amd64" } },
    evidence: [inGuest("uname -r", release(series)), inGuest("cat /proc/modules", /^virtio_blk /m)],
  },
  {
    name: `guest-${series}-no-modules`,
    about: "`lambda.config`: no modules, no BTF, text symbols only",
    vm: { kernel: { suite, series } },
    evidence: [
      inGuest("uname -r", release(series)),
      inGuest("[ -e /proc/modules ] || echo none", /none/),
    ],
  },
]);

const virtioMmioFiles = "find /var/lib/vmsh -xdev -name 'virtio_mmio.ko*' | wc -l";

const guestDrivers: Cell[] = [
  {
    name: "guest-no-virtio-mmio",
    about: "q35; the driver is neither loaded nor on disk",
    slice: true,
    vm: { ...Q35, virtioMmio: false },
    evidence: [
      inGuest("[ -e /sys/bus/platform/drivers/virtio-mmio ] || echo none", /none/),
      inGuest(virtioMmioFiles, /^0$/),
    ],
  },
  {
    name: "guest-virtio-mmio-file",
    about: "q35; the driver is only a file in /lib/modules",
    vm: { ...Q35, virtioMmio: false },
    files: async () => moduleFiles(await getKernel(KERNELS.debian), "virtio_mmio"),
    // The newest module comes first, and the boot loads virtio_net last: so we have loaded this one.
    evidence: [
      inGuest("cat /proc/modules", /^virtio_mmio [^]*^virtio_net /m),
      inGuest(virtioMmioFiles, /^1$/),
    ],
  },
];

const hostKernels = Object.entries(SERIES).flatMap(([suite, series]) =>
  (["qemu", "firecracker"] as const).map((hypervisor): Cell => ({
    name: `host-${series}-${hypervisor}`,
    about: `Debian's kernel from ${suite}, seccomp on`,
    host: suite,
    vm: { hypervisor },
    evidence: [sandboxed, onHost("uname -r", release(series))],
  })),
);

// The vmalloc area is 32 TiB with four levels, and 12.5 PiB with five.
const vmalloc = (digits: number): Evidence =>
  inGuest("grep VmallocTotal /proc/meminfo", new RegExp(` \\d{${digits}} kB`));
const mounted = (point: string, option: string): Evidence =>
  inGuest("cat /proc/1/mounts", new RegExp(`^\\S+ ${point} \\S+ \\S*\\b${option}\\b`, "m"));

const guestStates: Cell[] = [
  { name: "state-idle", about: "waiting for a request", evidence: [spends("idle")] },
  {
    name: "state-busy-user",
    about: "both vCPUs spin in user mode",
    vm: { vcpus: 2, kernelArgs: ["lab_state=busy-user"] },
    evidence: [spends("user")],
  },
  {
    name: "state-busy-kernel",
    about: "both vCPUs spin in the kernel",
    vm: { vcpus: 2, kernelArgs: ["lab_state=busy-kernel"] },
    evidence: [spends("system")],
  },
  {
    name: "state-frozen",
    about: "every process is in a frozen cgroup, init too",
    slice: true,
    vm: { kernelArgs: ["lab_state=frozen"] },
    evidence: [frozen],
  },
  {
    name: "state-pti",
    about: "`pti=on`",
    slice: true,
    vm: { kernelArgs: ["pti=on"] },
    evidence: [inGuest("grep ^flags /proc/cpuinfo", / pti\b/)],
  },
  {
    name: "state-noapic",
    about: "`noapic`: interrupts come through the 8259",
    vm: { kernelArgs: ["noapic"] },
    evidence: [inGuest("cat /proc/interrupts", /XT-PIC +virtio0/)],
  },
  {
    name: "state-4-level",
    about: "`no5lvl`",
    vm: { kernelArgs: ["no5lvl"] },
    evidence: [vmalloc(11)],
  },
  { name: "state-5-level", about: "5-level paging", cpuFlag: "la57", evidence: [vmalloc(14)] },
  // The lambda kernel takes two CPUs at most.
  ...[1, 2, 3, 4].map((vcpus): Cell => ({
    name: `state-${vcpus}-vcpus`,
    about: `Debian's kernel, with ${vcpus} online`,
    vm: { ...STOCK, vcpus },
    evidence: [inGuest("nproc", new RegExp(`^${vcpus}$`))],
  })),
  {
    name: "state-128-mib",
    about: "Debian's kernel in 128 MiB",
    vm: { ...STOCK, memoryMib: 128 },
    evidence: [inGuest("grep MemTotal /proc/meminfo", / (\d{5}|1[0-2]\d{4}) kB/)],
  },
  {
    name: "state-over-4-gib",
    about: "4.5 GiB, on both sides of the hole below 4 GiB",
    vm: { memoryMib: 4608 },
    evidence: [inGuest("cat /proc/iomem", /^100000000-\w+ : System RAM/m)],
  },
  {
    name: "state-read-only",
    about: "a read-only root",
    vm: { kernelArgs: ["ro"] },
    evidence: [mounted("/", "ro")],
  },
  {
    name: "state-noexec",
    about: "`noexec` on /dev and /tmp",
    vm: { kernelArgs: ["lab_state=noexec"] },
    evidence: [mounted("/dev", "noexec"), mounted("/tmp", "noexec")],
  },
];

export const CELLS = [
  ...hypervisors,
  ...guestKernels,
  ...guestDrivers,
  ...hostKernels,
  ...guestStates,
];
