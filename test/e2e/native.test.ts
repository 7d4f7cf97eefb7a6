// Beyond breakpoints, on native functions: failures, core dumps, stripped programs and ports.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { cp, mkdtemp, readdir, rm, stat } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { it, type TestContext } from "node:test";

import { exitStatus, expectText, functions, grapnel, markedLine, output, SAMPLES } from "../lab";
import { cached } from "../lab/cache";
import { DapClient } from "./dap-client";
import { assertAnswers, assertHealthy, holdRequest, patient, Rig } from "./rig";

const rig = new Rig();

async function scratch(t: TestContext): Promise<string> {
  const directory = await mkdtemp(join(tmpdir(), 'grapnel "größe" $x '));
  t.after(() => rm(directory, { recursive: true }));
  return directory;
}

/** With no backend at all. */
async function openCore(t: TestContext, core: string, args: object = {}): Promise<DapClient> {
  const dap = new DapClient(spawn(grapnel, ["--host", "/nowhere", "dap", "--core", core]));
  t.after(() => dap.close());
  await dap.attach({ workspaceFolders: [functions], ...args });
  return dap;
}

it(
  "catches a Rust error and a panic, whose core opens after the VM is gone",
  patient,
  async (t) => {
    const vm = await rig.vm(t, { name: "panics" });
    const [dap, core] = [await rig.debug(t, vm), join(await scratch(t), "my.core")];
    await dap.request("grapnel/catchFailure");
    await assertAnswers(vm);
    await assert.rejects(dap.request("grapnel/saveCore", { path: core }), /pause it first/);
    const failing = vm.invoke(vm.sample.bad.event);
    const error = await dap.stopped();
    assert.deepEqual([error.reason, error.text], ["exception", "The handler returned an error."]);
    await dap.request("continue", { threadId: error.threadId });
    assert.equal((await failing).status, 500);
    assert.equal((await vm.invoke(vm.sample.bad.event)).status, 500);

    await dap.request("grapnel/catchFailure");
    const panicking = vm.invoke({ id: 7, items: [{ quantity: 2 ** 40, price: 2 ** 40 }] });
    const assertPanicked = async (session: DapClient): Promise<void> => {
      const { threadId } = await session.stopped();
      const own = (await session.stack(threadId)).find((frame) => frame.source);
      assert.deepEqual(
        [own?.source?.path, own?.line],
        [vm.sample.source, markedLine(vm.sample, "fails")],
      );
      assert.equal(await session.evaluate("item.price", own), String(2 ** 40));
    };
    await assertPanicked(dap);
    await rig.fails(["core", vm.name, core], /is tracing it/);
    await dap.request("grapnel/saveCore", { path: core });
    await dap.close();
    assert.equal((await panicking).status, 500);
    await assertHealthy(vm);

    await vm.stop();
    const later = await openCore(t, core);
    await assertPanicked(later);
    await assert.rejects(later.request("continue", { threadId: 1 }), /is a core dump/);
  },
);

it("serves a stripped function: a core, symbols and a port", patient, async (t) => {
  const [workspace, built] = [await scratch(t), await SAMPLES.c.root()];
  const root = () =>
    cached("telemetry-stripped", [built], async (into) => {
      await cp(built, into, { recursive: true });
      await output(["strip", join(into, "var/task/telemetry")]);
    });
  const vm = await rig.vm(t, { name: "stripped", function: { ...SAMPLES.c, root } });
  const symbols = join(workspace, "target/bootstrap");
  await cp(join(built, "var/task/telemetry"), symbols);

  await t.test("the core holds every thread, and the function runs on", async () => {
    const core = join(workspace, "idle.core");
    await assertAnswers(vm);
    await rig.ok("core", vm.name, core);
    await assertAnswers(vm);
    await rig.fails(["core", vm.name, core], /exists already/);
    assert.deepEqual(await readdir(workspace), ["idle.core", "target"]);
    assert.equal((await stat(core)).mode & 0o777, 0o700);

    const dap = await openCore(t, core, { symbols });
    await dap.stopped();
    assert.equal(await dap.evaluate("batch.readings[1]"), "412");
    const { threads } = await dap.request<{ threads: { id: number }[] }>("threads");
    const stacks = await Promise.all(threads.map(({ id }) => dap.stack(id)));
    const outermost = stacks.map((stack) => stack.findLast((frame) => frame.source)?.name);
    assert.deepEqual(outermost, ["main", "work", "work"]);
  });

  await t.test("a local file with its build id gives it breakpoints", async () => {
    const other = join(await SAMPLES.rust.root(), "var/task/checkout");
    await assert.rejects(
      rig.debug(t, vm, { symbols: other }),
      /has the build id \w+, and the program/,
    );
    await assert.rejects(rig.debug(t, vm, { runtime: "go" }), /is no go process/);
    const dap = await rig.debug(t, vm, { workspaceFolders: [functions, workspace] });
    await dap.output(/debug information comes from .*target\/bootstrap/);
    const { answer, frame } = await holdRequest(vm, dap);
    assert.equal(await dap.evaluate("sum", frame), "1800");
    await dap.close();
    await assertAnswers(vm, answer);
  });

  await t.test("its port is reached when the guest has no network device", async () => {
    const unplug = "cd /sys/bus/virtio/drivers/virtio_net; echo virtio* >unbind; ls /sys/class/net";
    assert.equal(await rig.sh(vm, unplug), "lo");
    const forward = rig.spawn("forward", vm.name, "0:8080");
    t.after(() => forward.kill());
    const [address] = await expectText(forward.stdout, /^127\.0\.0\.1:\d+(?=\n)/);
    const body = JSON.stringify(vm.sample.good.event);
    const call = async () => (await fetch(`http://${address}`, { method: "POST", body })).json();
    assert.deepEqual(
      await Promise.all([call(), call(), call()]),
      Array(3).fill(vm.sample.good.answer),
    );
    await rig.fails(["forward", vm.name, `${address.split(":")[1]}:80`], /0:80 takes a free one/);

    const shut = rig.spawn("forward", vm.name, "0:81");
    t.after(() => shut.kill());
    const [closed] = await expectText(shut.stdout, /^127\.0\.0\.1:\d+(?=\n)/);
    await assert.rejects(fetch(`http://${closed}`));
    await expectText(shut.stderr, /nothing in the guest listens on port 81; .*8080/);
    await rig.ok("detach", vm.name);
    assert.equal(await exitStatus(forward), 1);
  });
});
