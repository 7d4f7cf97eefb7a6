import { call } from "../http";
import type { Hypervisor, Machine } from "./hypervisor";

const program = "firecracker";

export const firecracker = withBus("mmio");
export const firecrackerPci = withBus("pci");

function withBus(bus: Hypervisor["bus"]): Hypervisor {
  return {
    programs: [program],
    bus,
    consoleOnStdout: true,

    launch: (machine) => ({
      argv: [
        program,
        ...["--id", machine.name, "--api-sock", machine.control],
        ...(bus === "pci" ? ["--enable-pci"] : []),
        ...(machine.incoming ? [] : ["--config-file", "config.json"]),
      ],
      files: { "config.json": configuration(machine) },
    }),

    setPaused: (control, paused) =>
      api(control, "PATCH", "/vm", { state: paused ? "Paused" : "Resumed" }),
  };
}

/** `locate` gives the path at which Firecracker finds a file of the host. */
export function configuration(machine: Machine, locate = (path: string) => path): string {
  const keyboard = ["i8042.noaux", "i8042.nomux", "i8042.dumbkbd"];
  return JSON.stringify({
    "boot-source": {
      kernel_image_path: locate(machine.kernel.vmlinux),
      initrd_path: machine.initramfs && locate(machine.initramfs),
      boot_args: [...machine.kernelArgs, "reboot=k", ...keyboard].join(" "),
    },
    "machine-config": {
      vcpu_count: machine.vcpus,
      mem_size_mib: machine.memoryMib,
      track_dirty_pages: machine.trackDirtyPages,
    },
    drives: [{ drive_id: "root", path_on_host: locate(machine.disk), is_root_device: false }],
    "network-interfaces": [{ iface_id: "eth0", host_dev_name: machine.tap }],
  });
}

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
