// debugpy in a Python function that was not started for it, behind AWS's runtime client.
import assert from "node:assert/strict";
import { it } from "node:test";

import { markedLine, SAMPLES, type Vm } from "../lab";
import type { DapClient } from "./dap-client";
import { assertAnswers, assertHealthy, holdRequest, patient, Rig } from "./rig";

const sample = SAMPLES.python;

let vm: Vm;
let pid: string;
let untouched: string;

const rig = new Rig({}, async () => {
  vm = await rig.host.startVm({ name: "payroll", function: "python" });
  pid = await rig.functionPid(vm);
  untouched = await traces();
});

/** What a debugger could leave in the process: threads, descriptors, mounts, files, or a tracer. */
function traces(): Promise<string> {
  return rig.sh(
    vm,
    `cd /proc/${pid}; ls task root/tmp; ls fd | wc -l; wc -l mounts; grep TracerPid status`,
  );
}

async function text(dap: DapClient, request: string): Promise<string> {
  return (await dap.request<{ text: string }>(request)).text;
}

it("refuses when memory is short, before it touches the function", patient, async (t) => {
  const fill = `mkdir /tmp/ballast; mount -t tmpfs -o size=100% none /tmp/ballast
    fallocate -l $(awk '/MemAvailable/ { print $2 - 20000 }' /proc/meminfo)K /tmp/ballast/file`;
  await rig.sh(vm, fill);
  t.after(() => rig.sh(vm, "umount /tmp/ballast"));
  await assert.rejects(rig.debug(t, vm), /debugpy needs about \d+ MiB.*give the VM more memory/);
  assert.equal(await traces(), untouched);
});

it("breaks, inspects, steps and detaches", patient, async (t) => {
  const dap = await rig.debug(t, vm);
  await dap.output(/with debugpy/);
  const [breakpoint] = await dap.setBreakpoints(sample.source, {
    line: markedLine(sample, "entry"),
  });
  assert.equal(breakpoint?.verified, true);
  const answer = vm.invoke();
  const { threadId, frame, reason } = await dap.stopped();
  assert.deepEqual(
    [reason, frame.name, frame.source?.path],
    ["breakpoint", "payslip", sample.source],
  );

  const variables = await dap.variables(frame);
  assert.equal(variables.get("rate")?.value, "2400");
  const shifts = await dap.children(variables.get("shifts")?.variablesReference ?? 0);
  assert.ok(shifts.some(({ value }) => value === "Shift(start=540, end=1050, unpaid=60)"));
  assert.equal(await dap.evaluate("__import__('os').getuid()", frame), "993");
  assert.deepEqual(JSON.parse(await text(dap, "grapnel/invocationEvent")), sample.good.event);
  assert.match(
    await text(dap, "grapnel/threadDump"),
    /"MainThread"[^]*in handle\n[^]*in payslip\n.*\n\n$/,
  );

  // The workspace does not have the runtime client.
  const client = (await dap.stack(threadId)).find(({ name }) => name === "handle_event_request");
  const copy = await dap.request<{ content: string }>("source", { source: client?.source });
  assert.match(copy.content, /def handle_event_request/);

  await dap.request("stepIn", { threadId });
  assert.equal((await dap.stopped()).frame.line, markedLine(sample, "callee"));
  await dap.request("stepOut", { threadId });
  assert.equal((await dap.stopped()).frame.name, "payslip");
  await dap.request("next", { threadId });
  const after = (await dap.stopped()).frame;
  assert.equal(after.line, markedLine(sample, "every-request"));
  assert.equal(await dap.evaluate("minutes", after), "930");

  const typed = { frameId: after.id, text: "minu", column: 5 };
  assert.match(JSON.stringify(await dap.request("completions", typed)), /"minutes"/);
  await dap.request("setExpression", { frameId: after.id, expression: "rate", value: "60" });

  await dap.request("disconnect");
  assert.deepEqual((await answer).body, { minutes: 930, pay: 930 });
  await assertHealthy(vm);
  assert.equal(await traces(), untouched);
});

it("attaches again, for conditions, logpoints and a pause", patient, async (t) => {
  const dap = await rig.debug(t, vm);
  await dap.setBreakpoints(
    sample.source,
    { line: markedLine(sample, "bad-value") + 1, condition: "length < 0" },
    { line: markedLine(sample, "every-request"), logMessage: "worked {minutes}" },
  );
  await assertHealthy(vm);
  await dap.output(/^worked 930\n/);
  const failed = vm.invoke(sample.bad.event);
  const stop = await dap.stopped();
  assert.equal(await dap.evaluate("shift.start", stop.frame), "1320");
  await dap.request("continue", { threadId: stop.threadId });
  assert.equal((await failed).status, 500);

  await dap.request("pause", { threadId: stop.threadId });
  const pause = await dap.stopped();
  assert.equal(pause.reason, "pause");
  assert.ok((await dap.stack(pause.threadId)).some(({ name }) => name === "run"));
  await dap.request("next", { threadId: pause.threadId });
  const answer = vm.invoke();
  assert.ok((await dap.variables((await dap.stopped()).frame)).has("self"));
  await dap.request("continue", { threadId: pause.threadId });
  await assertAnswers(vm, answer);

  await dap.setBreakpoints(sample.source, {
    line: markedLine(sample, "entry"),
    condition: "rtae > 0",
  });
  await assertHealthy(vm);
  await dap.output(/name 'rtae' is not defined/);

  await assert.rejects(rig.debug(t, vm), /another session is debugging it/);
});

it("catches the next failure where it was raised, once", patient, async (t) => {
  const dap = await rig.debug(t, vm);
  await dap.request("grapnel/catchFailure");
  // This raises and catches a KeyError.
  await assertHealthy(vm);
  const failed = vm.invoke(sample.bad.event);
  const { reason, text: cause, frame, threadId } = await dap.stopped();
  assert.deepEqual([reason, frame.line], ["exception", markedLine(sample, "fails")]);
  assert.match(cause ?? "", sample.bad.error);
  const { exceptionId } = await dap.request<{ exceptionId: string }>("exceptionInfo", { threadId });
  assert.match(exceptionId, /^ValueError/);
  assert.equal((await dap.variables(frame)).get("minutes")?.value, "-750");
  assert.deepEqual(JSON.parse(await text(dap, "grapnel/invocationEvent")), sample.bad.event);
  await dap.request("continue", { threadId });
  assert.match(JSON.stringify((await failed).body), sample.bad.error);
  assert.equal((await vm.invoke(sample.bad.event)).status, 500);
});

it("lets the function go when the usher is killed at a breakpoint", patient, async (t) => {
  const dap = await rig.debug(t, vm);
  const { answer } = await holdRequest(vm, dap);
  await rig.sh(vm, "kill -KILL $(pidof grapnel-usher)");
  await assertAnswers(vm, answer);
  await dap.event("terminated");
  await assertHealthy(vm);
});

it("lets the function go when the VM is detached at a breakpoint", patient, async (t) => {
  const { answer } = await holdRequest(vm, await rig.debug(t, vm));
  await rig.ok("detach", vm.name);
  await assertAnswers(vm, answer);
  await assertHealthy(vm);
});

it("gives gdb to those who ask for it", patient, async (t) => {
  const dap = await rig.debug(t, vm, { runtime: "native" });
  await dap.output(/with gdb/);
  await dap.request("setFunctionBreakpoints", { breakpoints: [{ name: "PyEval_RestoreThread" }] });
  const answer = vm.invoke();
  assert.equal((await dap.stopped()).frame.name, "PyEval_RestoreThread");
  await dap.request("disconnect");
  await assertAnswers(vm, answer);
  assert.equal(await traces(), untouched);
});
