import { call } from "../http";
import type { Hypervisor } from "./hypervisor";

const program = "firecracker";

export const firecracker: Hypervisor = {
  program,
  consoleOnStdout: true,

  launch(machine) {
    const keyboard = ["i8042.noaux", "i8042.nomux", "i8042.dumbkbd"];
    const config = {
      "boot-source": {
        kernel_image_path: machine.kernel.vmlinux,
        initrd_path: machine.initramfs,
        boot_args: [...machine.kernelArgs, "reboot=k", ...keyboard].join(" "),
      },
      "machine-config": { vcpu_count: machine.vcpus, mem_size_mib: machine.memoryMib },
      drives: [{ drive_id: "root", path_on_host: machine.disk, is_root_device: false }],
      "network-interfaces": [{ iface_id: "eth0", host_dev_name: machine.tap }],
    };
    return {
      argv: [
        program,
        ...["--id", machine.name, "--api-sock", machine.control, "--config-file", "config.json"],
      ],
      files: { "config.json": JSON.stringify(config) },
    };
  },

  async setPaused(control, paused) {
    const state = paused ? "Paused" : "Resumed";
    const { status, body } = await call(control, "PATCH", "/vm", { state });
    if (status !== 204) throw new Error(`Firecracker refused ${state}: ${JSON.stringify(body)}`);
  },
};
