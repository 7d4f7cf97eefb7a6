// Files that make a guest start containers with Debian's runc. They need Debian's kernel.
import { cp, writeFile } from "node:fs/promises";
import { join } from "node:path";

import { cached, sources } from "./cache";
import { SUITE, unpack } from "./debian";
import { install, makeDirectories } from "./images";

/** Parts of an OCI runtime configuration, beside the program, the root and the cgroup. */
export interface Bundle {
  process: object;
  linux: object;
}

/** An AppArmor profile that forbids only reading files named `secret`. */
export const PROFILE = "lab";

const POLICY = `profile ${PROFILE} flags=(attach_disconnected) {
  file, capability, network, signal, unix, ptrace,
  deny /**/secret r,
}
`;

const RC = `#!/usr/bin/busybox sh
set -e
export PATH=/usr/sbin
mount -t tmpfs run /run
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t securityfs security /sys/kernel/security
apparmor_parser --quiet --skip-cache --config-file /dev/null /etc/policy
cd /containers
for name in *; do runc run --detach --bundle $name --pid-file /run/$name.pid $name </dev/null; done
`;

/** For a VM's `files`. Each container's root holds one program, /sleep; its pid is in /run/NAME.pid. */
export async function runcFiles(bundles: Record<string, Bundle>): Promise<string> {
  const packages = ["runc", "apparmor", "busybox-static"];
  const tree = await cached("runc", [SUITE, packages], (into) => unpack(SUITE, into, packages));
  const busybox = join(tree, "usr/bin/busybox");

  return cached("containers", [sources(__filename), tree, bundles], async (root) => {
    await makeDirectories(root, ["etc", "run"]);
    await cp(busybox, join(root, "usr/bin/busybox"));
    for (const path of ["/usr/sbin/runc", "/usr/sbin/apparmor_parser"]) {
      await install(join(tree, path), root, path, tree);
    }
    await writeFile(join(root, "etc/policy"), POLICY);
    await writeFile(join(root, "etc/rc"), RC, { mode: 0o755 });

    for (const [name, bundle] of Object.entries(bundles)) {
      const directory = join(root, "containers", name);
      await makeDirectories(directory, ["root/dev", "root/proc"]);
      await cp(busybox, join(directory, "root/sleep"));
      await writeFile(join(directory, "config.json"), JSON.stringify(configuration(name, bundle)));
    }
  });
}

function configuration(name: string, { process, linux }: Bundle): object {
  return {
    ociVersion: "1.1.0",
    hostname: name,
    root: { path: "root", readonly: true },
    mounts: [
      { destination: "/proc", type: "proc", source: "proc" },
      { destination: "/dev", type: "tmpfs", source: "tmpfs", options: ["mode=755"] },
    ],
    process: { args: ["/sleep", "999999"], cwd: "/", ...process },
    linux: { cgroupsPath: `/containers/${name}`, ...linux },
  };
}
