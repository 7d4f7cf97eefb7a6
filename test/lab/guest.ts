// What a guest boots from. Its root holds an init and the function, and no tool of any kind.
import { chmod, cp, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";

import { cached, sources } from "./cache";
import { cargoBuild } from "./cargo";
import { install, makeDirectories, packDisk, packInitramfs } from "./images";
import { copyModules, type Kernel } from "./kernel";
import { opensshTree, serverConfig, sshKeys } from "./openssh";
import { output } from "./process";
import type { Sample } from "./samples";

const recipe = sources(__filename, join(__dirname, "images.ts"));

async function buildInit(): Promise<string> {
  const crate = join(__dirname, "init");
  const directory = await cached("init", sources(crate), (into) =>
    cargoBuild(crate, "release", ["-Ctarget-feature=+crt-static"], into),
  );
  return join(directory, "init");
}

/** An initramfs with the drivers for the guest's disk and network, unless they are built in. */
export async function guestInitramfs(
  kernel: Kernel,
  transports = ["virtio_mmio"],
): Promise<string | undefined> {
  const drivers = [...transports, "virtio_blk", "virtio_net"];
  if (drivers.every((driver) => kernel.has(driver.toUpperCase()))) return undefined;

  const init = await buildInit();
  const inputs = [recipe, kernel.directory, init, drivers];
  const directory = await cached("initramfs", inputs, async (into) => {
    const root = join(into, "root");
    await makeDirectories(root, ["dev", "disk"]);
    await cp(init, join(root, "init"));
    await copyModules(kernel, drivers, join(root, "modules"));
    await packInitramfs(root, join(into, "initramfs"));
  });
  return join(directory, "initramfs");
}

/** `files` is a directory in the cache, whose contents are added to the root. */
export async function guestDisk(sample: Sample, ssh: boolean, files?: string): Promise<string> {
  const init = await buildInit();
  const tree = await sample.root();
  const command = sample.command ?? [`/var/task/${sample.name}`];
  const env = { AWS_LAMBDA_FUNCTION_NAME: sample.name, _HANDLER: sample.name, ...sample.env };
  const key = ssh && sources(join(await sshKeys(), "client.pub"));
  const directory = await cached(
    `disk-${sample.name}`,
    [recipe, init, tree, command, env, key, files],
    async (into) => {
      const root = join(into, "root");
      const container = join(root, "function");
      await makeDirectories(root, ["dev", "proc", "sys", "tmp"]);
      // A JVM ignores its archive of classes if a jar's time has changed.
      await output(["cp", "-R", "--preserve=timestamps", tree, container]);
      await makeDirectories(container, ["dev", "proc", "tmp"]);
      await cp(init, join(root, "init"));
      const variables = Object.entries(env).map((pair) => pair.join("="));
      await writeFile(
        join(container, "launch"),
        `${variables.join("\n")}\n\n${command.join("\n")}`,
      );
      if (files) await output(["cp", "-R", `${files}/.`, root]);
      await output(["chmod", "-R", "go=u-w", root]);
      if (ssh) await addSshd(root);
      await packDisk(root, join(into, "root.ext4"));
    },
  );
  return join(directory, "root.ext4");
}

/** What a guest would need if there were no Grapnel: the baseline of the benchmark. */
async function addSshd(root: string): Promise<void> {
  const tree = await opensshTree();
  const keys = await sshKeys();
  for (const path of [
    "/usr/sbin/sshd",
    "/usr/lib/openssh/sshd-session",
    "/usr/lib/openssh/sshd-auth",
    "/usr/bin/busybox",
  ]) {
    await install(join(tree, path), root, path, tree);
  }
  for (const applet of ["sh", "cat", "stty", "true", "mkdir", "mount"]) {
    await symlink("busybox", join(root, "usr/bin", applet));
  }

  await makeDirectories(root, ["etc/ssh", "run/sshd"]);
  await chmod(join(root, "run/sshd"), 0o755);
  for (const key of ["server", "client.pub"]) await cp(join(keys, key), join(root, "etc/ssh", key));
  await writeFile(
    join(root, "etc/ssh/sshd_config"),
    `${serverConfig("/etc/ssh")}Subsystem sftp internal-sftp\n`,
  );
  await writeFile(join(root, "etc/passwd"), "root:*:0:0::/:/usr/bin/sh\nsshd:*:99:99::/:/none\n");
}
