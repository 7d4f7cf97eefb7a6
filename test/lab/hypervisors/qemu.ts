import { connect } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";

import type { Hypervisor } from "./hypervisor";

const program = "qemu-system-x86_64";

export const qemu = (board: "microvm" | "pc" | "q35"): Hypervisor => ({
  programs: [program],
  bus: board === "microvm" ? "mmio" : "pci",
  consoleOnStdout: false,

  launch(machine) {
    // Without ACPI, QEMU names the devices on the kernel's command line.
    const acpi = machine.kernel.has("ACPI") ? "on" : "off";
    const [type, device] =
      board === "microvm" ? [`microvm,acpi=${acpi},rtc=on`, "device"] : [board, "pci"];
    const kernelArgs = [...machine.kernelArgs, "reboot=t"];
    return {
      argv: [
        program,
        ...["-name", machine.name, "-M", type, "-accel", "kvm"],
        ...["-cpu", "host", "-smp", String(machine.vcpus), "-m", String(machine.memoryMib)],
        ...["-sandbox", "on", "-display", "none", "-nodefaults", "-no-user-config"],
        ...(machine.reboots ? [] : ["-no-reboot"]),
        ...(machine.incoming ? ["-incoming", "defer"] : []),
        ...[
          "-chardev",
          `file,id=console,path=${machine.console},append=on`,
          "-serial",
          "chardev:console",
        ],
        ...["-qmp", `unix:${machine.control},server=on,wait=off`],
        ...["-drive", `id=root,file=${machine.disk},format=raw,if=none`],
        ...["-device", `virtio-blk-${device},drive=root`],
        ...["-netdev", `tap,id=net,ifname=${machine.tap},script=no,downscript=no`],
        ...["-device", `virtio-net-${device},netdev=net`],
        ...["-kernel", machine.kernel.bzImage, "-append", kernelArgs.join(" ")],
        ...(machine.initramfs ? ["-initrd", machine.initramfs] : []),
      ],
    };
  },

  async setPaused(control, paused) {
    await qmp(control, paused ? "stop" : "cont");
  },
});

/** Moves a running guest between two QEMUs, given their control sockets, through `socket`. */
export async function migrate(from: string, to: string, socket: string): Promise<void> {
  const uri = `unix:${socket}`;
  await qmp(to, "migrate-incoming", { uri });
  await qmp(from, "migrate", { uri });
  for (const control of [from, to]) {
    for (;;) {
      const info = (await qmp(control, "query-migrate")) as { status?: string };
      if (info.status === "completed") break;
      if (info.status === "failed")
        throw new Error(`The migration failed: ${JSON.stringify(info)}`);
      await setTimeout(200);
    }
  }
}

/** Runs one QMP command and gives its result. */
export async function qmp(control: string, execute: string, args: object = {}): Promise<unknown> {
  const socket = connect(control);
  socket.write(JSON.stringify({ execute: "qmp_capabilities" }));
  socket.write(JSON.stringify({ execute, arguments: args, id: execute }));
  try {
    for await (const line of createInterface(socket)) {
      const reply = JSON.parse(line) as { id?: string; return?: unknown; error?: { desc: string } };
      if (reply.error) throw new Error(`QEMU refused ${execute}: ${reply.error.desc}`);
      if (reply.id === execute) return reply.return;
    }
    throw new Error(`QEMU hung up before it answered ${execute}`);
  } finally {
    socket.destroy();
  }
}
