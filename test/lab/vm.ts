import { guestDisk, guestInitramfs } from "./guest";
import type { Host } from "./host/host";
import { type Answer, call } from "./http";
import { HYPERVISORS, type HypervisorName } from "./hypervisors";
import { TAP_USER } from "./hypervisors/hypervisor";
import { migrate, qmp } from "./hypervisors/qemu";
import { getKernel, KERNELS, type KernelSpec } from "./kernel";
import { lab } from "./paths";
import { type Argv, expectText } from "./process";
import { type Sample, SAMPLES } from "./samples";
import { loadSnapshot, saveSnapshot, type Snapshot } from "./snapshot";

export interface VmOptions {
  name: string;
  /** By default QEMU, as a microvm. */
  hypervisor?: HypervisorName;
  /** By default `lambda`, or `debian` where the devices are on PCI. */
  kernel?: keyof typeof KERNELS | KernelSpec;
  /** By default `rust`. */
  function?: keyof typeof SAMPLES | Sample;
  /** By default the sample's. */
  memoryMib?: number;
  vcpus?: number;
  /** Adds sshd and a shell to the guest, as the benchmark's baseline. */
  ssh?: boolean;
  /** A directory in the cache, whose contents are added to the root. Init runs /etc/rc, if any. */
  files?: string;
  /** False leaves the module virtio_mmio unloaded, in a guest whose own devices are on PCI. */
  virtioMmio?: boolean;
  /** For QEMU: a reset, also after a panic, boots the guest again and does not end the VM. */
  reboots?: boolean;
  /** For Firecracker's diff snapshots. */
  trackDirtyPages?: boolean;
  /** A cgroup to make for the hypervisor, as a path from the top. */
  cgroup?: string;
  /** Added to the hypervisor's command line. */
  extraArgs?: string[];
  kernelArgs?: string[];
}

const KERNEL_ARGS = [
  ...["console=ttyS0", "loglevel=3", "panic_on_warn=1", "panic=-1"],
  ...["root=/dev/vda", "rw", "init=/init"],
];

// On the emulator, some kernels crash when they use XSAVE, and a timer may tick late.
const EMULATED_KERNEL_ARGS = ["noxsave", "no_timer_check", "tsc=reliable"];

// Claims the lowest free number, and gives it a disk and a new directory for logs.
const ALLOCATE = `
  n=1
  until mkdir /run/lab/vms/$n 2>/dev/null; do n=$((n + 1)); [ $n -lt 255 ]; done
  cp "$1" /run/lab/vms/$n/root.ext4
  echo $n "$(mktemp -d "/run/lab/logs/$2-XXXX")"`;

// Every tap has the same MAC address, so that a guest that migrates finds its gateway unchanged.
const ADD_TAP = `printf '%s\\n' "tuntap add $1 mode tap user ${TAP_USER}" "address add $2 dev $1" \\
  "link set $1 address 02:00:00:00:00:01 up" | ip -batch -`;

const AWAIT_LISTENER =
  'until grep -q " 00010000 .* $1$" /proc/net/unix; do kill -0 $2; sleep 0.1; done';

const IN_CGROUP =
  'group=/sys/fs/cgroup/$0; mkdir -p "$group"; echo $$ >"$group/cgroup.procs"; exec "$@"';

const READY = "init: the function is ready";

function sampleOf({ function: sample = "rust" }: VmOptions): Sample {
  return typeof sample === "string" ? SAMPLES[sample] : sample;
}

/** A lambda VM on the lab's host. */
export class Vm {
  readonly name: string;
  readonly sample: Sample;
  /** The guest's address, as the host reaches it. */
  readonly address: string;
  /** The file on the host that holds the serial console's output. */
  readonly consoleLog: string;
  /** The hypervisor's pid on the host. A restore or a migration changes it. */
  pid = 0;

  private readonly directory: string;
  private readonly hypervisor;
  private readonly sockets = new Map<string, Promise<string>>();
  private migrations = 0;
  /** What the next diff snapshot is layered onto. */
  private base?: Snapshot;
  private stopped?: Promise<void>;

  private constructor(
    private readonly host: Host,
    private readonly options: VmOptions,
    private readonly number: number,
    private readonly logs: string,
  ) {
    this.name = options.name;
    this.sample = sampleOf(options);
    this.hypervisor = HYPERVISORS[options.hypervisor ?? "qemu"];
    this.address = `192.168.${number}.2`;
    this.consoleLog = `${logs}/console.log`;
    this.directory = `/run/lab/vms/${number}`;
  }

  /** Resolves when the function waits for its first request. */
  static async start(host: Host, options: VmOptions): Promise<Vm> {
    const disk = await guestDisk(sampleOf(options), options.ssh ?? false, options.files);
    const allocation = await host.sh(ALLOCATE, disk, options.name.replace(/[^\w-]/g, "_"));
    const [number, logs = ""] = allocation.trim().split(" ");
    const vm = new Vm(host, options, Number(number), logs);
    await vm.boot();
    return vm;
  }

  /** One request to the function: 200 and its answer, 500 and its error, or 502 if it has died. */
  async invoke(event: unknown = this.sample.good.event): Promise<Answer> {
    return call(await this.socket(`${this.address}:8080`), "POST", "/", event);
  }

  /** All that the guest's kernel, init and function have printed. */
  console(): Promise<string> {
    return this.host.output(["cat", this.consoleLog]);
  }

  /** Waits until the console, from its first line on, matches. */
  async expectConsole(pattern: RegExp): Promise<RegExpExecArray> {
    const tail = this.host.spawn(["tail", "-n+1", `--pid=${this.pid}`, "-f", this.consoleLog]);
    try {
      return await expectText(tail.stdout, pattern);
    } finally {
      tail.kill();
    }
  }

  /** The command on the host that logs in to a guest started with `ssh`. Add the remote command. */
  ssh(...options: string[]): Argv {
    return ["ssh", "-F", "/run/lab/ssh_config", ...options, this.address];
  }

  /** The hypervisor's QMP or API socket, forwarded to this machine. */
  control(): Promise<string> {
    return this.socket(this.controlPath);
  }

  async pause(): Promise<void> {
    await this.setPaused(true);
  }

  async resume(): Promise<void> {
    await this.setPaused(false);
  }

  /** Firecracker: pauses, saves and resumes. A diff is layered onto the last one saved or restored. */
  async snapshot({ diff = false } = {}): Promise<Snapshot> {
    if (diff && !(this.base && this.options.trackDirtyPages)) {
      throw new Error("A diff snapshot needs trackDirtyPages, and an earlier snapshot");
    }
    await this.pause();
    const base = diff ? this.base : undefined;
    this.base = await saveSnapshot(this.host, await this.control(), this.disk, base);
    await this.resume();
    return this.base;
  }

  /** Firecracker: kills the hypervisor, and goes on from the snapshot in a new one. */
  async restore(snapshot: Snapshot, { userfaultfd = false } = {}): Promise<this> {
    await this.host.end(this.pid, "SIGKILL");
    await this.host.output(["rm", this.controlPath]);
    await this.launch({ incoming: true });
    const options = { userfaultfd, trackDirtyPages: this.options.trackDirtyPages ?? false };
    await loadSnapshot(this.host, await this.control(), this.disk, snapshot, options);
    this.base = snapshot;
    return this;
  }

  /** QEMU: migrates live to a new hypervisor, and kills the old one. */
  async migrate(): Promise<this> {
    const source = { pid: this.pid, tap: this.tap, control: await this.control() };
    this.migrations += 1;
    try {
      await this.addTap();
      await this.launch({ incoming: true });
      await migrate(source.control, await this.control(), `${this.controlPath}.migration`);
    } finally {
      await this.host.end(source.pid, "SIGKILL");
      await this.host.output(["ip", "link", "delete", source.tap]);
    }
    return this;
  }

  /** QEMU, with `reboots`: presses the reset button, and waits until the function is ready again. */
  async reset(): Promise<void> {
    const boots = (await this.console()).split(READY).length;
    await qmp(await this.control(), "system_reset");
    await this.expectConsole(new RegExp(`(${READY}[^]*?){${boots}}`));
  }

  /** Kills the hypervisor. Its logs stay. */
  stop(): Promise<void> {
    return (this.stopped ??= this.release());
  }

  toString(): string {
    return `${this.name}: pid ${this.pid}, address ${this.address}, console ${this.consoleLog}`;
  }

  private get disk(): string {
    return `${this.directory}/root.ext4`;
  }

  private get controlPath(): string {
    return `${this.directory}/control-${this.migrations}.sock`;
  }

  private get tap(): string {
    return `vm${this.number}-${this.migrations}`;
  }

  private async setPaused(paused: boolean): Promise<void> {
    if (!this.hypervisor.setPaused)
      throw new Error(`The lab cannot pause ${this.options.hypervisor}`);
    await this.hypervisor.setPaused(await this.control(), paused);
  }

  private async boot(): Promise<void> {
    await this.addTap();
    await this.launch({ incoming: false });
  }

  private async addTap(): Promise<void> {
    await this.host.sh(ADD_TAP, this.tap, `192.168.${this.number}.1/24`);
  }

  private async launch({ incoming }: { incoming: boolean }): Promise<void> {
    const { options } = this;
    const pci = this.hypervisor.bus === "pci";
    const {
      kernel: spec = pci ? "debian" : "lambda",
      vcpus = 1,
      memoryMib = this.sample.memoryMib ?? 128,
      virtioMmio = true,
    } = options;
    const transports = [...(pci ? ["virtio_pci"] : []), ...(virtioMmio ? ["virtio_mmio"] : [])];
    const kernel = await getKernel(typeof spec === "string" ? KERNELS[spec] : spec);
    const { argv, files = {} } = this.hypervisor.launch({
      name: this.name,
      vcpus,
      memoryMib,
      kernel,
      kernelArgs: [
        ...KERNEL_ARGS,
        ...(pci ? [] : ["pci=off"]),
        ...(this.host.emulated ? EMULATED_KERNEL_ARGS : []),
        `lab_address=${this.address}`,
        ...(options.kernelArgs ?? []),
      ],
      initramfs: await guestInitramfs(kernel, transports),
      disk: this.disk,
      tap: this.tap,
      control: this.controlPath,
      console: this.consoleLog,
      reboots: options.reboots ?? false,
      trackDirtyPages: options.trackDirtyPages ?? false,
      incoming,
    });
    for (const [name, stdin] of Object.entries(files)) {
      await this.host.output(["tee", `${this.directory}/${name}`], { stdin });
    }

    const stdout = this.hypervisor.consoleOnStdout ? "console.log" : "hypervisor.log";
    const result = await this.host.run([
      `${lab}/host/start-vm`,
      ...[this.directory, this.logs, stdout],
      ...(options.cgroup ? ["sh", "-ec", IN_CGROUP, options.cgroup] : []),
      ...[...argv, ...(options.extraArgs ?? [])],
    ]);
    this.pid = Number(result.stdout.toString());
    if (result.status !== 0) {
      await this.stop();
      throw new Error(`The VM ${this.name} did not start:\n${result.stderr.toString()}`);
    }
    if (incoming) await this.host.sh(AWAIT_LISTENER, this.controlPath, String(this.pid));
  }

  private async release(): Promise<void> {
    if (this.pid > 0) await this.host.end(this.pid, "SIGKILL");
    await this.host.sh('ip link delete "$1"; rm -r "$2"', this.tap, this.directory);
    if (this.options.cgroup)
      await this.host.run(["rmdir", `/sys/fs/cgroup/${this.options.cgroup}`]);
  }

  private socket(remote: string): Promise<string> {
    const socket = this.sockets.get(remote) ?? this.host.forward(remote);
    this.sockets.set(remote, socket);
    return socket;
  }
}
