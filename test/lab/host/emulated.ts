// A KVM host for machines that have no working KVM: QEMU's emulator provides AMD's SVM.
import { cp, realpath, writeFile } from "node:fs/promises";
import { join } from "node:path";

import { cached } from "../cache";
import { SUITE, unpack } from "../debian";
import { makeDirectories, packInitramfs } from "../images";
import { copyModules, getKernel } from "../kernel";
import { cache, repository } from "../paths";
import { type Argv, quote } from "../process";

const DRIVERS = ["kvm_amd", "virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay", "tun"];

export interface EmulatedOptions {
  /** The Debian suite whose kernel the host runs. */
  suite: string;
  memoryMib: number;
  state: string;
  logs: string;
}

/** The command that boots the host and runs `command` there as root, on the same stdin and stdout. */
export async function emulatedHost(command: Argv, options: EmulatedOptions): Promise<Argv> {
  const kernel = await getKernel({ suite: options.suite, flavour: "amd64" });
  const root = join(options.state, "root");
  const initramfs = join(options.state, "initramfs");
  await makeDirectories(root, ["bin", "dev"]);
  const busybox = await cached("busybox", [SUITE], (into) =>
    unpack(SUITE, into, ["busybox-static"]),
  );
  await cp(join(busybox, "usr/bin/busybox"), join(root, "bin/busybox"));
  await cp(join(__dirname, "emulated-init"), join(root, "init"));
  await copyModules(kernel, DRIVERS, join(root, "modules"));
  await writeFile(join(root, "command"), quote(command));
  await writeFile(join(root, "repository.path"), await realpath(repository));
  await writeFile(join(root, "cache.path"), await realpath(cache));
  await packInitramfs(root, initramfs);

  const shares = Object.entries({ machine: "/", repository, cache }).flatMap(([tag, path]) => [
    "-virtfs",
    `local,path=${path},mount_tag=${tag},security_model=none,readonly=on,multidevs=remap`,
  ]);
  return [
    "qemu-system-x86_64",
    // With a second CPU, the emulator crashes a kernel that patches its own text, as KVM does.
    ...["-M", "q35", "-accel", "tcg", "-cpu", "max", "-smp", "1", "-m", String(options.memoryMib)],
    ...["-display", "none", "-nodefaults", "-no-reboot", ...shares],
    ...["-serial", `file:${join(options.logs, "host-kernel.log")}`],
    ...["-chardev", "stdio,id=ssh,signal=off"],
    ...["-device", "virtio-serial-pci", "-device", "virtserialport,chardev=ssh"],
    ...["-kernel", kernel.bzImage, "-initrd", initramfs],
    ...["-append", "console=ttyS0 loglevel=5 panic=-1 mitigations=off"],
  ];
}
