// What a platform does to a VM while we are attached: exit, reboot, pause, snapshot, migration.
import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { exitStatus, expectText, markedLine, missing, type Vm } from "../lab";
import { assertHealthy, patient, Rig } from "./rig";

const rig = new Rig();
const withFirecracker = { ...patient, skip: missing("firecracker") };

async function assertCommandEnds(
  vm: Vm,
  cause: () => Promise<unknown>,
  message: RegExp,
): Promise<void> {
  const command = await rig.running(vm);
  const complaint = text(command.stderr);
  await cause();
  assert.equal(await exitStatus(command), 125);
  assert.match(await complaint, message);
}

/** Keeps the tools disk and the channel busy, so that a snapshot catches requests on their way. */
async function startBusyCommand(vm: Vm): Promise<void> {
  const loop = "echo up >&2; while :; do dd if=/var/lib/vmsh/dev/vdb bs=256k iflag=direct; done";
  const command = rig.spawn("exec", String(vm.pid), "--", "sh", "-c", loop);
  command.stdout.resume();
  await expectText(command.stderr, /up/);
}

/** The guest has thrown us out by itself, and takes a new attachment. */
async function assertRestored(vm: Vm): Promise<void> {
  await vm.expectConsole(/grapnel: detached/);
  await assertHealthy(vm);
  assert.equal(
    await rig.sh(vm, "ls /sys/block | xargs; ps -eo comm | grep -cE '^(dd|gdb|grapnel-agent)$'"),
    "vda vdb\n1",
  );
  await rig.assertOwnDiskWorks(vm);
  await rig.ok("detach", String(vm.pid));
  await assertHealthy(vm);
}

it("says that the VM has exited, and does not take a later process for it", patient, async (t) => {
  const vm = await rig.vm(t, { name: "short", function: "c" });
  const id = (await rig.listed(vm))?.id ?? assert.fail();
  await assertCommandEnds(vm, () => vm.stop(), /short: the VM has exited/);

  const reuse =
    "echo $(($1 - 1)) >/proc/sys/kernel/ns_last_pid; qemu-system-x86_64 -accel kvm -m 16 -nodefaults -display none >/dev/null 2>&1 & echo $!";
  assert.equal(Number(await rig.host.sh(reuse, String(vm.pid))), vm.pid);
  t.after(() => rig.host.end(vm.pid, "SIGKILL"));
  while (!(await rig.listed(vm)));
  assert.notEqual((await rig.listed(vm))?.id, id);
  assert.equal((await rig.listed(vm))?.attached, false);
  await rig.fails(["exec", id, "--", "true"], /there is no VM/);
});

it("says that the guest has rebooted, and attaches to the new one", patient, async (t) => {
  const vm = await rig.vm(t, { name: "phoenix", function: "c", reboots: true });
  const untouched = await rig.footprint(vm);
  await assertCommandEnds(vm, () => vm.reset(), /the guest has rebooted; attach again/);
  assert.equal(await rig.sh(vm, "echo again"), "again");
  await rig.ok("detach", vm.name);
  assert.equal(await rig.footprint(vm), untouched);
  await assertHealthy(vm);
});

it("outlasts a pause, says so, and attaches when a paused VM next runs", patient, async (t) => {
  const vm = await rig.vm(t, { name: "dozing", function: "c" });
  await vm.pause();
  const command = rig.spawn("exec", vm.name, "--wait", "--", "cat");
  await rig.fails(["ps", vm.name], /the VM is paused; resume it, or give --wait/);
  await vm.resume();
  command.stdin.write("before\n");
  await expectText(command.stdout, /before/);

  await vm.pause();
  await expectText(command.stderr, /the VM is paused; the command goes on/);
  await rig.fails(["exec", vm.name, "--", "true"], /the VM is paused/);
  const output = text(command.stdout);
  command.stdin.end("after\n");
  await vm.resume();
  assert.deepEqual([await output, await exitStatus(command)], ["after\n", 0]);
});

it(
  "gives clients that come at once one attachment, and turns a second backend away",
  patient,
  async (t) => {
    const vm = await rig.vm(t, { name: "popular", function: "c" });
    assert.deepEqual(await Promise.all(["a", "b", "c"].map((word) => rig.sh(vm, `echo ${word}`))), [
      "a",
      "b",
      "c",
    ]);
    assert.equal((await vm.console()).match(/has attached/g)?.length, 1);
    const other = await rig.host.startBackend({ socket: "/run/other.sock" });
    t.after(() => other.stop());
    assert.match(
      (await other.cli(["ps", vm.name])).stderr.toString(),
      /another backend is attached/,
    );
    assert.equal(await rig.sh(vm, "echo still"), "still");
  },
);

it(
  "restores a full snapshot through userfaultfd, taken at a breakpoint",
  withFirecracker,
  async (t) => {
    const vm = await rig.vm(t, { name: "full", hypervisor: "firecracker", function: "c" });
    const dap = await rig.debug(t, vm);
    await dap.setBreakpoints(vm.sample.source, { line: markedLine(vm.sample, "every-request") });
    vm.invoke().catch(() => "the restore drops this connection");
    await dap.stopped();
    await vm.restore(await vm.snapshot(), { userfaultfd: true });
    await assertRestored(vm);
  },
);

it("restores a diff snapshot, taken while the tools disk is busy", withFirecracker, async (t) => {
  const vm = await rig.vm(t, {
    name: "diff",
    hypervisor: "firecracker",
    function: "c",
    trackDirtyPages: true,
  });
  await vm.snapshot();
  await startBusyCommand(vm);
  const snapshot = await vm.snapshot({ diff: true });
  assert.equal(await rig.sh(vm, "echo the original goes on"), "the original goes on");
  await vm.restore(snapshot);
  await assertRestored(vm);
});

it("migrates while the tools disk is busy", patient, async (t) => {
  const vm = await rig.vm(t, { name: "migrant", function: "c", vcpus: 2 });
  await startBusyCommand(vm);
  await vm.migrate();
  await assertRestored(vm);
});

/** Starts `command`, and `fault` at this fraction of the time that the command takes. */
async function during<T>(
  command: () => Promise<T>,
  usualMs: number,
  fraction: number,
  fault: () => Promise<unknown>,
): Promise<T> {
  return (await Promise.all([command(), sleep(usualMs * fraction).then(fault)]))[0];
}

it("takes a pause at any stage of attach and detach, and an exit", patient, async (t) => {
  const vm = await rig.vm(t, { name: "fitful", function: "c" });
  const untouched = await rig.footprint(vm);
  const steps = [() => rig.ok("attach", vm.name, "--wait"), () => rig.ok("detach", vm.name)];
  const usual: number[] = [];
  for (const step of steps) {
    const start = performance.now();
    await step();
    usual.push(performance.now() - start);
  }
  const nap = () =>
    vm
      .pause()
      .then(() => sleep(500))
      .finally(() => vm.resume());
  for (const fraction of [0.1, 0.25, 0.4, 0.55, 0.7, 0.85]) {
    for (const [index, step] of steps.entries())
      await during(step, usual[index] ?? 0, fraction, nap);
    assert.equal(await rig.footprint(vm), untouched);
  }
  await assertHealthy(vm);

  const { stderr } = await during(
    () => rig.backend.cli(["exec", vm.name, "--", "sleep", "999"]),
    usual[0] ?? 0,
    0.3,
    () => vm.stop(),
  );
  assert.match(stderr.toString(), /the VM has exited|there is no VM/);
});
