import { dirname, join } from "node:path";

import type { Hypervisor } from "./hypervisor";

const program = "crosvm";

export const crosvm: Hypervisor = {
  programs: [program],
  bus: "pci",
  consoleOnStdout: false,

  launch: (machine) => ({
    argv: [
      // The processes of its devices take an empty directory as their root.
      "sh",
      ...["-c", 'mkdir empty && exec "$@"', "sh", program, "run"],
      ...["--pivot-root", join(dirname(machine.control), "empty")],
      ...["--name", machine.name, "--socket", machine.control],
      ...["--cpus", String(machine.vcpus), "--mem", String(machine.memoryMib)],
      ...["--serial", `type=file,path=${machine.console},console=true`],
      ...["--block", machine.disk, "--net", `tap-name=${machine.tap}`],
      ...["--params", machine.kernelArgs.join(" ")],
      ...(machine.initramfs ? ["--initrd", machine.initramfs] : []),
      machine.kernel.bzImage,
    ],
  }),
};
