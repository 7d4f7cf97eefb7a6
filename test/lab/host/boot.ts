// Either kind of host is a command that speaks ssh on its stdin and stdout. So one connection carries
// every command and socket, needs no port, and takes the host down with it.
import { spawn } from "node:child_process";
import { createWriteStream, rmSync } from "node:fs";
import { mkdir, mkdtemp, symlink, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";

import { SUITE } from "../debian";
import { loaderOf } from "../images";
import { clientConfig, opensshTree, serverConfig, sshKeys } from "../openssh";
import { artifacts, repository } from "../paths";
import { type Argv, exitStatus, expectText, step, writeScript } from "../process";
import { emulatedHost } from "./emulated";
import { Host } from "./host";
import { canHostNatively, nativeHost } from "./native";

export interface HostOptions {
  /** Names the directory of logs in test/artifacts. By default, the running script does. */
  name?: string;
  /** By default, $GRAPNEL_LAB_HOST, or else native where that works. */
  kind?: "native" | "emulated";
  /** The Debian suite of the host's kernel, by default $GRAPNEL_LAB_SUITE. Implies an emulated host. */
  suite?: string;
  /** The memory of an emulated host. */
  memoryMib?: number;
}

export async function startHost(options: HostOptions = {}): Promise<Host> {
  await step([join(repository, "scripts/setup"), "lab"]);
  const { suite = process.env.GRAPNEL_LAB_SUITE, memoryMib = 6144 } = options;
  const kind = suite ? "emulated" : (options.kind ?? process.env.GRAPNEL_LAB_HOST);
  const emulated = kind ? kind !== "native" : !(await canHostNatively());

  const name = options.name ?? basename(process.argv[1] ?? "lab").replace(/\..*/, "");
  await mkdir(artifacts, { recursive: true });
  const logs = await mkdtemp(join(artifacts, `${name}-`));
  // Not $TMPDIR: the path of a socket must be short, and the host has a /run of its own.
  const state = await mkdtemp("/tmp/grapnel-lab-");
  process.once("exit", () => rmSync(state, { recursive: true, force: true }));
  await symlink(logs, join(state, "logs"));
  await configureSsh(state);

  const serve: Argv = [join(__dirname, "serve"), state];
  const machine = emulated
    ? await emulatedHost(serve, { suite: suite || SUITE, memoryMib, state, logs })
    : nativeHost(serve);
  await writeScript(join(state, "machine"), machine);

  console.error(`lab: starting the ${emulated ? "emulated" : "native"} KVM host; logs in ${logs}`);
  const master = spawn("ssh", [
    ...["-F", join(state, "ssh_config"), "-M", "-S", join(state, "control")],
    // The emulator's pipe has been seen to stall until more is sent on it.
    ...["-o", "ServerAliveInterval=2", "-o", "ServerAliveCountMax=1000"],
    ...["-o", `ProxyCommand=${state}/machine`, "lab"],
    // Our end of stdin closes however this process ends.
    "echo up; cat; kill $PPID",
  ]);
  master.stderr.pipe(createWriteStream(join(logs, "host.log")));
  const shutDown = async (): Promise<void> => {
    master.stdin.end();
    await exitStatus(master);
  };

  try {
    await expectText(master.stdout, /up\n/);
  } catch (cause) {
    master.kill();
    await shutDown();
    throw new Error(`The KVM host did not start. Its logs are in ${logs}`, { cause });
  }
  if (emulated) await writeFile(join(state, "emulated"), "");
  return new Host(state, shutDown);
}

async function configureSsh(state: string): Promise<void> {
  const tree = await opensshTree();
  const keys = await sshKeys();
  for (const path of ["sbin/sshd", "lib/openssh/sshd-session", "lib/openssh/sshd-auth"]) {
    await writeScript(join(state, basename(path)), [...loaderOf(tree), join(tree, "usr", path)]);
  }
  await writeFile(join(state, "ssh_config"), clientConfig(keys));
  await writeFile(
    join(state, "sshd_config"),
    [
      serverConfig(keys),
      "ListenAddress 127.0.0.1",
      `SshdSessionPath ${state}/sshd-session`,
      `SshdAuthPath ${state}/sshd-auth`,
      `SetEnv "PATH=/run/lab/bin:/usr/sbin:/sbin:${process.env.PATH ?? ""}" LANG=C.UTF-8`,
      "",
    ].join("\n"),
  );
}
