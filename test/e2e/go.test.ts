// Delve on a Go function that uses AWS's runtime client.
import assert from "node:assert/strict";
import { it } from "node:test";

import { markedLine, SAMPLES, type Vm } from "../lab";
import { goBuiltWith } from "../lab/samples/go";
import { assertAnswers, assertHealthy, holdRequest, patient, Rig } from "./rig";

const { source, bad } = SAMPLES.go;
let vm: Vm;
const rig: Rig = new Rig({}, async () => {
  vm = await rig.host.startVm({ name: "shipping", function: "go", vcpus: 2 });
});

it("breaks, inspects, steps and detaches", patient, async (t) => {
  const dap = await rig.debug(t, vm);
  await dap.output(/^Attached to shipping .* with delve/);
  await assertAnswers(vm);

  const entry = markedLine(vm.sample, "entry");
  const [set] = await dap.setBreakpoints(source, {
    line: entry,
    condition: "parcel.Grams > 30000",
  });
  assert.deepEqual([set?.verified, set?.source?.path], [true, source]);
  await assertAnswers(vm);
  const answer = vm.invoke(bad.event);
  const { threadId, frame } = await dap.stopped();
  assert.deepEqual([frame.name, frame.source?.path, frame.line], ["main.quote", source, entry]);
  const { threads } = await dap.request<{ threads: { name: string }[] }>("threads");
  const goroutines = threads.map(({ name }) => name).join("\n");
  assert.match(goroutines, /\[Go 1\] main\.quote[^]*\[Go \d+\]/);

  const step = async (command: string) => {
    await dap.request(command, { threadId });
    return (await dap.stopped()).frame;
  };
  assert.equal((await step("stepIn")).name, "main.band");
  assert.equal((await step("next")).line, markedLine(vm.sample, "callee"));
  await step("stepOut");
  const after = await step("next");
  assert.equal((await dap.variables(after)).get(bad.variable)?.value, bad.value);
  await assert.rejects(dap.evaluate("call band(1)", after, "repl"), /calls, .* are refused/);

  const line = markedLine(vm.sample, "every-request");
  await dap.setBreakpoints(source, { line, logMessage: "index={index}" });
  await dap.request("continue", { threadId });
  await dap.output(/index=3/);
  assert.equal((await answer).status, 500);

  const held = await holdRequest(vm, dap);
  await dap.request("disconnect");
  await assertAnswers(vm, held.answer);
  await assertHealthy(vm);
});

it("resumes when delve is killed, also with its interrupt on the way", patient, async (t) => {
  const dap = await rig.debug(t, vm);
  const { answer } = await holdRequest(vm, dap);
  await rig.sh(vm, `kill -TRAP ${await rig.functionPid(vm)}; kill -KILL $(pidof dlv)`);
  await dap.event("terminated");
  await assertAnswers(vm, answer);
  await assertHealthy(vm);
});

it(
  "explains a stripped program, and too little memory, and touches neither",
  patient,
  async (t) => {
    const stripped = await rig.vm(t, { name: "stripped", function: goBuiltWith("-ldflags=-s -w") });
    await assert.rejects(rig.debug(t, stripped), /is stripped.* without -ldflags/);
    await assertHealthy(stripped);

    await rig.sh(vm, "mount -o remount,size=90% /tmp; fallocate -l 170M /tmp/hog");
    await assert.rejects(rig.debug(t, vm), /delve needs about \d+ MiB.*more memory/);
    await rig.sh(vm, "rm /tmp/hog");
    await assertHealthy(vm);
  },
);

it(
  "catches the next error once, and then a panic with its frames and event",
  patient,
  async (t) => {
    const dap = await rig.debug(t, vm);
    await dap.request("grapnel/catchFailure");
    await assertAnswers(vm);
    const failing = vm.invoke(bad.event);
    const error = await dap.stopped();
    assert.equal(error.reason, "exception");
    assert.match(error.text ?? "", bad.error);
    await dap.request("continue", { threadId: error.threadId });
    assert.equal((await failing).status, 500);
    assert.equal((await vm.invoke(bad.event)).status, 500);

    await dap.request("grapnel/catchFailure");
    const event = { grams: 100, payers: 0, note: "größe ".repeat(2000) };
    const panicking = vm.invoke(event);
    const panic = await dap.stopped();
    assert.match(panic.text ?? "", /divide by zero/);
    const own = (await dap.stack(panic.threadId)).find((frame) => frame.source);
    assert.deepEqual([own?.source?.path, own?.line], [source, markedLine(vm.sample, "fails")]);
    assert.equal(await dap.evaluate("parcel.Payers", own), "0");
    const { text } = await dap.request<{ text: string }>("grapnel/invocationEvent");
    assert.deepEqual(JSON.parse(text), event);
    await dap.close();
    assert.equal((await panicking).status, 500);
  },
);
