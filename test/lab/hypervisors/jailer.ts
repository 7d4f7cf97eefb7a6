import { basename, join } from "node:path";

import { configuration, firecracker } from "./firecracker";
import { type Hypervisor, TAP_USER } from "./hypervisor";

/** Firecracker as in production: unprivileged, in a root and a mount namespace of its own. */
export const jailer: Hypervisor = {
  ...firecracker,
  programs: ["jailer", "firecracker"],

  launch(machine) {
    const { name, control, disk, kernel, initramfs } = machine;
    const files = [disk, kernel.vmlinux, ...(initramfs ? [initramfs] : [])];
    return {
      argv: [join(__dirname, "jail"), name, String(TAP_USER), control, ...files],
      files: { "config.json": configuration(machine, basename) },
    };
  },
};
