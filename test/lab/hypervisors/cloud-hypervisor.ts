import type { Hypervisor } from "./hypervisor";

const program = "cloud-hypervisor";

export const cloudHypervisor: Hypervisor = {
  programs: [program],
  bus: "pci",
  consoleOnStdout: false,

  launch: (machine) => ({
    argv: [
      program,
      ...["--cpus", `boot=${machine.vcpus}`, "--memory", `size=${machine.memoryMib}M`],
      ...["--seccomp", "true", "--api-socket", machine.control],
      ...["--serial", `file=${machine.console}`, "--console", "off"],
      ...["--disk", `path=${machine.disk},image_type=raw`, "--net", `tap=${machine.tap}`],
      ...["--kernel", machine.kernel.vmlinux, "--cmdline", machine.kernelArgs.join(" ")],
      ...(machine.initramfs ? ["--initramfs", machine.initramfs] : []),
    ],
  }),
};
