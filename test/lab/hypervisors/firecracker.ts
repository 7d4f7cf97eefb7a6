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
      "machine-config": {
        vcpu_count: machine.vcpus,
        mem_size_mib: machine.memoryMib,
        track_dirty_pages: machine.trackDirtyPages,
      },
      drives: [{ drive_id: "root", path_on_host: machine.disk, is_root_device: false }],
      "network-interfaces": [{ iface_id: "eth0", host_dev_name: machine.tap }],
    };
    return {
      argv: [
        program,
        ...["--id", machine.name, "--api-sock", machine.control],
        ...(machine.incoming ? [] : ["--config-file", "config.json"]),
      ],
      files: { "config.json": JSON.stringify(config) },
    };
  },

  setPaused: (control, paused) =>
    api(control, "PATCH", "/vm", { state: paused ? "Paused" : "Resumed" }),
};

/** One request to Firecracker's API, which must succeed. */
export async function api(
  control: string,
  method: string,
  path: string,
  payload: object,
): Promise<void> {
  const { status, body } = await call(control, method, path, payload);
  if (status !== 204) throw new Error(`Firecracker refused ${path}: ${JSON.stringify(body)}`);
}
