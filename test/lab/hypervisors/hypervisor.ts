import type { Kernel } from "../kernel";
import type { Argv } from "../process";

/** Owns the tap devices, so that a hypervisor can open one without privileges. */
export const TAP_USER = 3000;

/** A VM to boot. Paths are the host's. */
export interface Machine {
  name: string;
  vcpus: number;
  memoryMib: number;
  kernel: Kernel;
  kernelArgs: string[];
  initramfs: string | undefined;
  disk: string;
  tap: string;
  /** The socket that the hypervisor is to take commands on. */
  control: string;
  /** The file that the serial console is to reach. */
  console: string;
  /** Whether a reset boots the guest again, rather than ending the hypervisor. */
  reboots: boolean;
  trackDirtyPages: boolean;
  /** Whether to boot nothing, and wait for a snapshot or a migration. */
  incoming: boolean;
}

export interface Launch {
  argv: Argv;
  /** Files that it expects in its working directory, by name. */
  files?: Record<string, string>;
}

export interface Hypervisor {
  /** What must be on PATH. */
  programs: string[];
  /** Where the guest finds its disk and network. The lambda kernel has no PCI. */
  bus: "mmio" | "pci";
  /** Whether it writes the console to stdout, rather than to a file that it is told. */
  consoleOnStdout: boolean;
  launch(machine: Machine): Launch;
  /** `control` is the machine's socket, forwarded to this machine. */
  setPaused?(control: string, paused: boolean): Promise<void>;
}
