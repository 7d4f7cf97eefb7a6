import type { Hypervisor } from "./hypervisor";

const program = "alioth";

export const alioth: Hypervisor = {
  programs: [program],
  bus: "pci",
  consoleOnStdout: true,

  launch: (machine) => ({
    argv: [
      // It does not start unless its stdin is a terminal.
      "sh",
      ...["-c", 'exec "$@" <>/dev/ptmx', "sh", program, "boot"],
      ...["--cpu", `count=${machine.vcpus}`, "--memory", `size=${machine.memoryMib}M`],
      ...["--blk", `file,path=${machine.disk}`],
      ...["--net", `tap,if=${machine.tap},mac=02:00:00:00:00:02,mtu=1500`],
      ...["--kernel", machine.kernel.bzImage, "--cmdline", machine.kernelArgs.join(" ")],
      ...(machine.initramfs ? ["--initramfs", machine.initramfs] : []),
    ],
  }),
};
