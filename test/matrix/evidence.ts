// Ways to tell that a cell tests what it claims to.
import assert from "node:assert/strict";

import { qmp } from "../lab/hypervisors/qemu";
import type { Evidence } from "./cell";

export function inGuest(script: string, expected: RegExp): Evidence {
  return async (rig, vm) => assert.match(await rig.sh(vm, script), expected);
}

/** The script has the hypervisor's pid as $1. */
export function onHost(script: string, expected: RegExp): Evidence {
  return async (rig, vm) => assert.match(await rig.host.sh(script, String(vm.pid)), expected);
}

/** Every vCPU thread has a seccomp filter. QEMU names its threads only if asked, so its main one stands in. */
export const sandboxed = onHost(
  `cd /proc/$1
  for name in $(grep -l vcpu task/*/comm || echo ./comm); do grep Seccomp: \${name%/*}/status; done`,
  /^(Seccomp:\t2\n)+$/,
);

export const jailed = onHost(
  "grep ^Uid /proc/$1/status; ls /proc/$1/root",
  /^Uid:\t[1-9].*\nconfig\.json\n/,
);

export const onPci = inGuest("readlink /sys/block/vda", /devices\/pci/);

/** QEMU has a device of this type. */
export function emulates(type: string): Evidence {
  return async (_, vm) => {
    const command = { "command-line": "info qtree" };
    const tree = await qmp(await vm.control(), "human-monitor-command", command);
    assert.match(String(tree), new RegExp(`dev: ${type},`));
  };
}

/** Each vCPU spends most of two seconds in this mode. */
export function spends(mode: "user" | "system" | "idle"): Evidence {
  return async (rig, vm) => {
    const sample = "grep '^cpu[0-9]' /proc/stat";
    const lines = (await rig.sh(vm, `${sample}; sleep 2; ${sample}`)).split("\n");
    const rows = lines.map((line) => {
      const [, user = 0, , system = 0, idle = 0] = line.split(" ").map(Number);
      return { inMode: { user, system, idle }[mode], total: user + system + idle };
    });
    const later = rows.splice(rows.length / 2);
    for (const [cpu, first] of rows.entries()) {
      const last = later[cpu] ?? first;
      assert.ok((last.inMode - first.inMode) / (last.total - first.total) > 0.5, lines.join("\n"));
    }
  };
}

/** Init and the function are frozen. This thaws them, for the checks that follow. */
export const frozen = inGuest(
  `cd /var/lib/vmsh/sys/fs/cgroup/all
  cat cgroup.events
  for pid in $(cat cgroup.procs); do cat /proc/$pid/comm; done | sort
  echo 0 >cgroup.freeze`,
  /frozen 1\ninit\ntelemetry$/,
);
