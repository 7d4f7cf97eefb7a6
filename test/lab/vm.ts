import { guestDisk, guestInitramfs } from "./guest";
import type { Host } from "./host/host";
import { type Answer, call } from "./http";
import { HYPERVISORS, type HypervisorName } from "./hypervisors";
import { getKernel, KERNELS, type KernelSpec } from "./kernel";
import { lab } from "./paths";
import { type Argv, expectText } from "./process";
import { type Sample, SAMPLES } from "./samples";

export interface VmOptions {
  name: string;
  /** By default QEMU, as a microvm. */
  hypervisor?: HypervisorName;
  /** By default `lambda`. */
  kernel?: keyof typeof KERNELS | KernelSpec;
  /** By default `rust`. */
  function?: keyof typeof SAMPLES;
  memoryMib?: number;
  vcpus?: number;
  /** Adds sshd and a shell to the guest, as the benchmark's baseline. */
  ssh?: boolean;
  /** Added to the hypervisor's command line. */
  extraArgs?: string[];
  kernelArgs?: string[];
}

const KERNEL_ARGS = [
  ...["console=ttyS0", "loglevel=3", "panic_on_warn=1", "panic=-1", "pci=off"],
  ...["root=/dev/vda", "rw", "init=/init"],
];

// On the emulator, some kernels crash when they use XSAVE, and a timer may tick late.
const EMULATED_KERNEL_ARGS = ["noxsave", "no_timer_check", "tsc=reliable"];

// Claims the lowest free number, and gives it a network, a disk and a new directory for logs.
const ALLOCATE = `
  n=1
  until mkdir /run/lab/vms/$n 2>/dev/null; do n=$((n + 1)); [ $n -lt 255 ]; done
  cp "$1" /run/lab/vms/$n/root.ext4
  printf '%s\\n' "tuntap add vm$n mode tap" "address add 192.168.$n.1/24 dev vm$n" "link set vm$n up" | ip -batch -
  echo $n "$(mktemp -d "/run/lab/logs/$2-XXXX")"`;

/** A lambda VM on the lab's host. */
export class Vm {
  readonly name: string;
  readonly sample: Sample;
  /** The guest's address, as the host reaches it. */
  readonly address: string;
  /** The file on the host that holds the serial console's output. */
  readonly consoleLog: string;
  /** The hypervisor's pid on the host. */
  pid = 0;

  private readonly directory: string;
  private readonly hypervisor;
  private readonly sockets = new Map<string, Promise<string>>();
  private stopped?: Promise<void>;

  private constructor(
    private readonly host: Host,
    options: VmOptions,
    private readonly number: number,
    private readonly logs: string,
  ) {
    this.name = options.name;
    this.sample = SAMPLES[options.function ?? "rust"];
    this.hypervisor = HYPERVISORS[options.hypervisor ?? "qemu"];
    this.address = `192.168.${number}.2`;
    this.consoleLog = `${logs}/console.log`;
    this.directory = `/run/lab/vms/${number}`;
  }

  /** Resolves when the function waits for its first request. */
  static async start(host: Host, options: VmOptions): Promise<Vm> {
    const disk = await guestDisk(SAMPLES[options.function ?? "rust"], options.ssh ?? false);
    const allocation = await host.sh(ALLOCATE, disk, options.name.replace(/[^\w-]/g, "_"));
    const [number, logs = ""] = allocation.trim().split(" ");
    const vm = new Vm(host, options, Number(number), logs);
    await vm.boot(options);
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
    return this.socket(`${this.directory}/control.sock`);
  }

  async pause(): Promise<void> {
    await this.hypervisor.setPaused(await this.control(), true);
  }

  async resume(): Promise<void> {
    await this.hypervisor.setPaused(await this.control(), false);
  }

  /** Kills the hypervisor. Its logs stay. */
  stop(): Promise<void> {
    return (this.stopped ??= this.release());
  }

  toString(): string {
    return `${this.name}: pid ${this.pid}, address ${this.address}, console ${this.consoleLog}`;
  }

  private async boot(options: VmOptions): Promise<void> {
    const { kernel: spec = "lambda", vcpus = 1, memoryMib = 128 } = options;
    const kernel = await getKernel(typeof spec === "string" ? KERNELS[spec] : spec);
    const { argv, files = {} } = this.hypervisor.launch({
      name: this.name,
      vcpus,
      memoryMib,
      kernel,
      kernelArgs: [
        ...KERNEL_ARGS,
        ...(this.host.emulated ? EMULATED_KERNEL_ARGS : []),
        `lab_address=${this.address}`,
        ...(options.kernelArgs ?? []),
      ],
      initramfs: await guestInitramfs(kernel),
      disk: `${this.directory}/root.ext4`,
      tap: `vm${this.number}`,
      control: `${this.directory}/control.sock`,
      console: this.consoleLog,
    });
    for (const [name, stdin] of Object.entries(files)) {
      await this.host.output(["tee", `${this.directory}/${name}`], { stdin });
    }

    const stdout = this.hypervisor.consoleOnStdout ? "console.log" : "hypervisor.log";
    const result = await this.host.run([
      `${lab}/host/start-vm`,
      ...[this.directory, this.logs, stdout, ...argv, ...(options.extraArgs ?? [])],
    ]);
    this.pid = Number(result.stdout.toString());
    if (result.status !== 0) {
      await this.stop();
      throw new Error(`The VM ${this.name} did not start:\n${result.stderr.toString()}`);
    }
  }

  private async release(): Promise<void> {
    if (this.pid > 0) await this.host.end(this.pid, "SIGKILL");
    await this.host.sh('ip link delete "$1"; rm -r "$2"', `vm${this.number}`, this.directory);
  }

  private socket(remote: string): Promise<string> {
    const socket = this.sockets.get(remote) ?? this.host.forward(remote);
    this.sockets.set(remote, socket);
    return socket;
  }
}
