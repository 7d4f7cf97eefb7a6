// This machine as the KVM host.
import { spawn } from "node:child_process";
import { accessSync, constants, existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { cpus, release } from "node:os";
import { join } from "node:path";

import { cached } from "../cache";
import { getKernel, KERNELS } from "../kernel";
import { type Argv, exitStatus, run, which } from "../process";

const isRoot = process.getuid?.() === 0;

/** The command that runs `command` as root, apart from this machine's mounts and network. */
export function nativeHost(command: Argv): Argv {
  const isolated: Argv = ["unshare", "--mount", "--net", ...command];
  return isRoot ? isolated : ["sudo", ...isolated];
}

export async function canHostNatively(): Promise<boolean> {
  return (await bootsGuests()) && (isRoot || (await maySudo()));
}

/** /dev/kvm may open and still run no guest, so the test is to boot one. */
async function bootsGuests(): Promise<boolean> {
  try {
    accessSync("/dev/kvm", constants.R_OK | constants.W_OK);
  } catch {
    return false;
  }
  const verdict = await cached("kvm-verdict", [release(), cpus()[0]?.model], async (into) => {
    const { bzImage } = await getKernel(KERNELS.debian);
    const { stdout } = await run(
      [
        "qemu-system-x86_64",
        ...["-M", "microvm", "-accel", "kvm", "-cpu", "host", "-m", "256", "-no-reboot"],
        ...["-display", "none", "-nodefaults", "-serial", "stdio", "-kernel", bzImage],
        ...["-append", "console=ttyS0 quiet panic=-1 reboot=t"],
      ],
      { timeout: 15_000 },
    );
    // With no disk, that is as far as a kernel gets.
    if (stdout.includes("Unable to mount root fs")) await writeFile(join(into, "boots"), "");
  });
  return existsSync(join(verdict, "boots"));
}

async function maySudo(): Promise<boolean> {
  if (!which("sudo")) return false;
  const prompt = "[sudo] password for %p, to run the lab on this machine's KVM: ";
  return (await exitStatus(spawn("sudo", ["-p", prompt, "true"], { stdio: "ignore" }))) === 0;
}
