// `grapnel dap` against real guests, whose roots hold nothing but an init and the function.
import assert from "node:assert/strict";
import { cp, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { after, afterEach, before, describe, it } from "node:test";

import { BUILD_PATH, markedLine, repository, SAMPLES, type Vm } from "../lab";
import { type Breakpoint, DapClient } from "./dap-client";
import { assertAnswers, holdRequest, patient, Rig } from "./rig";

const rig = new Rig();

const startAdapter = (vm: Vm): DapClient => new DapClient(rig.spawn("dap", vm.name));

const PROGRAMS = [
  {
    language: "c",
    caller: "add_reading",
    callee: "calibrate",
    isBad: "raw > 32767",
    log: ["sum={sum}", "sum=1800\n"],
    waitsIn: /^(read|recv)$/,
    threads: ["telemetry", "worker", "worker"],
  },
  {
    language: "rust",
    caller: "checkout::pricing::price",
    callee: "subtotal",
    isBad: "order.id == 1042",
    log: ["off={discount}", "off=400\n"],
    waitsIn: /^epoll_wait$/,
    threads: ["checkout"],
  },
] as const;

for (const program of PROGRAMS) {
  describe(`debugging a ${program.language} function`, () => {
    const sample = SAMPLES[program.language];
    const { source, bad } = sample;
    let vm: Vm;
    let dap: DapClient;

    const resume = async (threadId: number): Promise<void> => {
      await dap.setBreakpoints(source);
      await dap.request("continue", { threadId });
    };

    before(async () => {
      vm = await rig.host.startVm({ name: sample.name, function: program.language });
      dap = startAdapter(vm);
      // The whole repository has several files called main.rs.
      await dap.attach({ workspaceFolders: [repository] });
    }, patient);

    // A test that fails must not leave the function stopped. The last one ends the adapter.
    afterEach(() => resume(1).catch(() => undefined));

    after(async () => {
      await dap.close();
      await vm.stop();
    });

    it("finds the function and leaves it running", patient, async () => {
      await dap.output(new RegExp(`^Attached to ${sample.name} `));
      await assertAnswers(vm);
      const { threads } = await dap.request<{ threads: { name: string }[] }>("threads");
      assert.deepEqual(
        threads.map(({ name }) => name),
        program.threads,
      );
      assert.deepEqual(dap.untaken("stopped"), []);
    });

    it("stops at a breakpoint set while it runs, and shows the bad value", patient, async () => {
      const line = markedLine(sample, "bad-value");
      const [set] = await dap.setBreakpoints(source, { line });
      assert.deepEqual([set?.verified, set?.line, set?.source?.path], [true, line, source]);
      const answer = vm.invoke(bad.event);
      const { reason, threadId, frame } = await dap.stopped();
      assert.deepEqual([reason, frame.source?.path, frame.line], ["breakpoint", source, line]);

      const variables = await dap.variables(frame);
      assert.equal(variables.get(bad.variable)?.value, bad.value);
      for (const context of ["watch", "hover", "repl"]) {
        assert.equal(await dap.evaluate(bad.variable, frame, context), bad.value);
      }
      assert.match(await dap.evaluate("info locals", frame, "repl"), new RegExp(bad.value));
      await assert.rejects(dap.evaluate("k", frame, "repl"), /No symbol/);
      if (program.language === "rust") {
        const order = await dap.evaluate("*order", frame);
        assert.match(order, /^\{id: 1042, items: Vec\(2\) \[.*\], coupon: Some\("LOYAL15"\)\}$/);
      } else {
        assert.equal(await dap.evaluate("calibrate(20)", frame), "8");
      }
      await resume(threadId);
      assert.equal((await answer).status, 500);
      assert.deepEqual(dap.untaken("stopped"), []);
    });

    it("passes a false condition, and steps in, over and out", patient, async () => {
      const [entry, callee] = [markedLine(sample, "entry"), markedLine(sample, "callee")];
      await dap.setBreakpoints(source, { line: entry, condition: program.isBad });
      await assertAnswers(vm);
      const answer = vm.invoke(bad.event);
      const { threadId, frame } = await dap.stopped();
      assert.equal(frame.line, entry);
      await dap.setBreakpoints(source);

      const step = async (command: string) => {
        await dap.request(command, { threadId });
        return (await dap.stopped()).frame;
      };
      assert.equal((await step("stepIn")).line, callee);
      assert.equal((await step("next")).line, callee + 1);
      assert.equal((await step("stepOut")).name, program.caller);
      await resume(threadId);
      assert.equal((await answer).status, 500);
    });

    it("counts hits, and logs without stopping", patient, async () => {
      const line = markedLine(sample, "every-request");
      await dap.setBreakpoints(source, { line, logMessage: program.log[0], condition: "1 < 2" });
      await assertAnswers(vm);
      assert.equal(await dap.output(/^\w+=/), program.log[1]);

      await dap.setBreakpoints(source, { line, hitCondition: "2" });
      await assertAnswers(vm);
      const answer = vm.invoke();
      await resume((await dap.stopped()).threadId);
      await assertAnswers(vm, answer);
    });

    it("sets and clears a function breakpoint while it runs", patient, async () => {
      const set = (...names: string[]) =>
        dap.request<{ breakpoints: Breakpoint[] }>("setFunctionBreakpoints", {
          breakpoints: names.map((name) => ({ name })),
        });
      assert.equal((await set(program.callee)).breakpoints[0]?.source?.path, source);
      await set();
      await assertAnswers(vm);

      await set(program.callee);
      const answer = vm.invoke();
      const { threadId, frame } = await dap.stopped();
      assert.equal(frame.line, markedLine(sample, "callee"));
      await set();
      await resume(threadId);
      await assertAnswers(vm, answer);
    });

    it("pauses in a system call, with a stack through the function's libc", patient, async () => {
      await assert.rejects(dap.request("next", { threadId: 1 }), /is running; pause it/);
      assert.deepEqual(await dap.stack(1), []);
      const pid = await rig.functionPid(vm);
      await rig.sh(vm, `until grep -q '^State:.S' /proc/${pid}/status; do :; done`);

      await dap.request("pause", { threadId: 1 });
      assert.equal((await dap.stopped()).reason, "pause");
      const stack = await dap.stack(1);
      const names = stack.map(({ name }) => name);
      assert.ok(
        names.some((name) => program.waitsIn.test(name)),
        names.join(),
      );
      assert.match(stack.at(-1)?.source?.path ?? "", /test\/functions\/.*main\.(c|rs)$/);
      await resume(1);
      await assertAnswers(vm);
    });

    it("lets ordinary signals pass", patient, async () => {
      // As the first process of its namespace, the function ignores those that it does not handle.
      const script = `for s in PIPE ALRM USR1 INT; do kill -$s $(pidof ${sample.name}); done`;
      await rig.sh(vm, script);
      await assertAnswers(vm);
      assert.deepEqual(dap.untaken("stopped"), []);
    });

    it("binds no breakpoint in a file that is not part of the program", patient, async () => {
      const namesake = join(repository, "test/lab/init/src/main.rs");
      const [set] = await dap.setBreakpoints(namesake, { line: 12 });
      assert.equal(set?.verified, false);
      assert.match(set.message ?? "", /part of the program/);
    });

    it("detaches at Stop, even when asked to kill", patient, async () => {
      const { answer } = await holdRequest(vm, dap);
      await assert.rejects(dap.request("restart"), /never starts or restarts/);
      await dap.request("disconnect", { terminateDebuggee: true });
      assert.equal(await dap.exited, 0);
      await assertAnswers(vm, answer);
      await assertAnswers(vm);
    });
  });
}

describe("a debug session", () => {
  let vm: Vm;

  before(async () => {
    vm = await rig.host.startVm({ name: "sessions", function: "c" });
  }, patient);

  it("explains a bad request, and then takes a good one", patient, async (t) => {
    const dap = startAdapter(vm);
    t.after(() => dap.close());
    await dap.request("initialize");
    await assert.rejects(dap.request("launch"), /use an "attach" request/);
    await assert.rejects(dap.request("attach", { pid: "x" }), /"pid" must be a process id/);
    await assert.rejects(dap.request("attach", { process: "cart" }), /one of: \d+ \(telemetry\)/);
    await assert.rejects(dap.request("attach", { pid: 99999 }), /has pid 99999/);
    await dap.request("attach", { process: "telemetry" });

    await assert.rejects(rig.debug(t, vm), /is tracing it already/);
    const { answer } = await holdRequest(vm, dap);
    await dap.request("terminate");
    await dap.event("terminated");
    await assertAnswers(vm, answer);
  });

  it("follows sourceMap, and detaches at the end of input", patient, async (t) => {
    const local = await mkdtemp(join(tmpdir(), 'grapnel "my" sources '));
    t.after(() => rm(local, { recursive: true }));
    const copy = join(local, basename(vm.sample.source));
    await cp(vm.sample.source, copy);
    const sourceMap = { [`${BUILD_PATH}/${vm.sample.name}`]: local };
    const dap = await rig.debug(t, vm, { sourceMap });

    const { answer, frame } = await holdRequest(vm, dap, copy);
    assert.equal(frame.source?.path, copy);
    assert.equal(await dap.close(), 0);
    await assertAnswers(vm, answer);
    await assertAnswers(vm);
  });

  it("says so when gdb is killed, and the function runs on", patient, async (t) => {
    const dap = await rig.debug(t, vm);
    const { answer } = await holdRequest(vm, dap);
    await rig.sh(vm, "kill -KILL $(pidof gdb)");
    await dap.output(/Debugging is over: .* was killed/);
    await dap.event("terminated");
    await assertAnswers(vm, answer);
    await assertAnswers(vm);
  });
});
