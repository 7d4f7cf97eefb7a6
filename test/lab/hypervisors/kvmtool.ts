import { dirname } from "node:path";

import type { Hypervisor } from "./hypervisor";

const program = "lkvm";

export const kvmtool: Hypervisor = {
  programs: [program],
  bus: "pci",
  consoleOnStdout: true,

  launch: (machine) => ({
    argv: [
      // It puts its control socket under $HOME.
      "env",
      ...[`HOME=${dirname(machine.control)}`, program, "run", "--name", machine.name],
      ...["--cpus", String(machine.vcpus), "--mem", String(machine.memoryMib)],
      ...["--console", "serial", "--disk", machine.disk],
      ...["--network", `mode=tap,tapif=${machine.tap}`],
      ...["--kernel", machine.kernel.bzImage, "--params", machine.kernelArgs.join(" ")],
      ...(machine.initramfs ? ["--initrd", machine.initramfs] : []),
    ],
  }),
};
