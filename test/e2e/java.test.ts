// Java functions under AWS's runtime client: one JVM with JDWP, and one that was never prepared.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { after, before, describe, it } from "node:test";

import { markedLine, type Vm } from "../lab";
import { java, withJdwp } from "../lab/samples/java";
import type { Breakpoint, DapClient, Variable } from "./dap-client";
import { assertAnswers, assertHealthy, holdRequest, patient, Rig } from "./rig";

const rig = new Rig();
const { source, bad } = java;
const beside = (name: string): string => join(dirname(source), name);

function lineOf(path: string, text: string): number {
  const lines = readFileSync(path, "utf8").split("\n");
  return lines.findIndex((line) => line.includes(text)) + 1;
}

const IN_LAMBDA = lineOf(source, "side > LONGEST_SIDE");

/** The variable that is reached from a list of them by these names. */
async function descend(dap: DapClient, reference: number, ...names: string[]): Promise<Variable> {
  let found: Variable | undefined;
  for (const name of names) {
    const children = await dap.children(found?.variablesReference ?? reference);
    found = children.find((child) => child.name === name);
    assert.ok(found, `no ${name} in ${JSON.stringify(children)}`);
  }
  assert.ok(found);
  return found;
}

async function text(dap: DapClient, command: string): Promise<string> {
  return (await dap.request<{ text: string }>(command)).text;
}

async function assertFails(answer: ReturnType<Vm["invoke"]>): Promise<void> {
  const { status, body } = await answer;
  assert.equal(status, 500);
  assert.match(JSON.stringify(body), bad.error);
}

async function killUsher(vm: Vm, dap: DapClient): Promise<void> {
  await rig.sh(vm, "kill -KILL $(pidof grapnel-usher)");
  await dap.output(/Debugging is over: .* was killed/);
}

/** Leaves a mark in a class that has no names of locals. */
async function assertExplainsMissingDebugInformation(dap: DapClient): Promise<void> {
  const [zones, handler] = [beside("Zones.java"), beside("Handler.java")];
  const [refused] = await dap.setBreakpoints(zones, { line: lineOf(zones, "return") });
  assert.equal(refused?.verified, false);
  assert.match(refused.message ?? "", /no line numbers.*javac -g/);
  const [set] = await dap.setBreakpoints(handler, { line: lineOf(handler, "return") });
  assert.equal(set?.verified, true);
  await dap.output(/Handler.java was compiled without the names of its locals/);
}

describe("a JVM with JDWP", () => {
  let vm: Vm;

  before(async () => {
    vm = await rig.host.startVm({ name: "jdwp", function: withJdwp("127.0.0.1:0") });
  }, patient);
  after(() => vm.stop());

  it("breaks, shows values, steps, and detaches at a stop", patient, async (t) => {
    const dap = await rig.debug(t, vm);
    await dap.setBreakpoints(source, { line: markedLine(java, "entry") });
    const answer = vm.invoke();
    const { frame, threadId } = await dap.stopped();
    assert.deepEqual(
      [frame.name, frame.source?.path, frame.line],
      ["Tariff.quote", source, markedLine(java, "entry")],
    );

    const locals = await dap.variables(frame);
    assert.deepEqual([...locals.keys()], ["this", "shipment", "zone"]);
    assert.equal(locals.get("zone")?.value, '"home"');
    const self = locals.get("this")?.variablesReference ?? 0;
    assert.equal((await descend(dap, self, "baseCents", '["abroad"]')).value, "900");
    assert.equal(await dap.evaluate("shipment.parcels", frame), "ArrayList (size 2)");
    assert.equal(await dap.evaluate("shipment.parcels[1].millimetres[2]", frame), "100");
    assert.equal(await dap.evaluate("LONGEST_SIDE", frame), "1200");
    await assert.rejects(dap.evaluate("zone.length()", frame), /methods are never called/);
    assert.match(await text(dap, "grapnel/threadDump"), /"main" RUNNABLE\n\tat \S+Tariff.quote/);

    for (const [command, line] of [
      ["stepIn", markedLine(java, "callee")],
      ["next", markedLine(java, "callee") + 1],
      ["stepOut", markedLine(java, "entry")],
    ] as const) {
      await dap.request(command, { threadId });
      assert.equal((await dap.stopped()).frame.line, line, command);
    }
    await dap.request("disconnect");
    await assertAnswers(vm, answer);
    await assertAnswers(vm);
  });

  it("attaches again, for conditions, later classes and a failure", patient, async (t) => {
    const dap = await rig.debug(t, vm);
    const [, , later] = await dap.setBreakpoints(
      source,
      { line: IN_LAMBDA, condition: "side < 300", hitCondition: "4" },
      { line: markedLine(java, "every-request"), logMessage: "{shipment.id} pays {cents}" },
      { line: markedLine(java, "bad-value") },
    );
    assert.equal(later?.verified, false);
    let answer = vm.invoke();
    let stop = await dap.stopped();
    assert.equal(await dap.evaluate("side", stop.frame), "100");
    await dap.request("continue");
    await dap.output(/^7001 pays 600$/m);
    await assertAnswers(vm, answer);

    await dap.request("grapnel/catchFailure");
    answer = vm.invoke(bad.event);
    const { breakpoint } = await dap.event<{ breakpoint: Breakpoint }>("breakpoint");
    assert.deepEqual([breakpoint.id, breakpoint.verified], [later.id, true]);
    assert.equal(await dap.evaluate(bad.variable, (await dap.stopped()).frame), bad.value);
    await dap.request("continue");
    stop = await dap.stopped();
    assert.deepEqual([stop.reason, stop.frame.line], ["exception", markedLine(java, "fails")]);
    assert.match(stop.text ?? "", bad.error);
    assert.deepEqual(JSON.parse(await text(dap, "grapnel/invocationEvent")), bad.event);
    await dap.setBreakpoints(source);
    await dap.request("continue");
    await assertFails(answer);
    await assertFails(vm.invoke(bad.event));

    await assertExplainsMissingDebugInformation(dap);
    answer = vm.invoke();
    const unnamed = await dap.variables((await dap.stopped()).frame);
    assert.equal(unnamed.get("slot1")?.value, "Shipment");
    await dap.close();
    await assertAnswers(vm, answer);
  });

  it("pauses, refuses a second debugger, and survives a kill", patient, async (t) => {
    const dap = await rig.debug(t, vm);
    const { threads } = await dap.request<{ threads: { id: number; name: string }[] }>("threads");
    await dap.request("pause", { threadId: threads.find(({ name }) => name === "main")?.id });
    const paused = await dap.stopped();
    assert.equal((await dap.stack(paused.threadId)).at(-1)?.name, "AWSLambda.main");
    await dap.request("continue");

    const { answer } = await holdRequest(vm, dap);
    await assert.rejects(rig.debug(t, vm), /another debugger is attached/);
    await killUsher(vm, dap);
    await assertAnswers(vm, answer);
    await assertHealthy(vm);
  });
});

describe("a JVM without JDWP", () => {
  let vm: Vm;

  interface Snapshot {
    output: string;
    variablesReference: number;
    source: { path: string };
    line: number;
  }

  async function snapshot(dap: DapClient) {
    for (;;) {
      const event = await dap.event<Snapshot>("output");
      if (!event.variablesReference) continue;
      const value = async (...names: string[]): Promise<string> =>
        (await descend(dap, event.variablesReference, "snapshot", ...names)).value;
      return { ...event, value };
    }
  }

  /** Each session redefines the class twice: with its probes, and back. */
  async function assertNothingIsLeft(sessions: number): Promise<void> {
    await vm.expectConsole(new RegExp(`redefined name=\\S+\\.Tariff, count=${2 * sessions} `));
    const script = `cd /proc/${await rig.functionPid(vm)}
      while grep -qs grapnel task/*/comm; do sleep 0.1; done
      ls -A root/tmp; ! ls -l fd | cat - maps | grep grapnel | grep -v entry.jar`;
    assert.equal(await rig.sh(vm, script), ".java_pid1");
  }

  before(async () => {
    const env = { JAVA_TOOL_OPTIONS: "-Xlog:redefine+class+load" };
    vm = await rig.host.startVm({ name: "plain", function: { ...java, env } });
  }, patient);
  after(() => vm.stop());

  it("takes snapshots without stopping, and puts the classes back", patient, async (t) => {
    const dap = await rig.debug(t, vm);
    const [loaded, later] = await dap.setBreakpoints(
      source,
      { line: markedLine(java, "every-request") },
      { line: markedLine(java, "bad-value") },
    );
    assert.deepEqual([loaded?.verified, later?.verified], [true, false]);

    await assertAnswers(vm);
    const good = await snapshot(dap);
    assert.deepEqual([good.source.path, good.line], [source, markedLine(java, "every-request")]);
    assert.equal(await good.value("cents"), "600");
    assert.equal(await good.value("shipment", "parcels", "[1]", "millimetres", "[2]"), "100");
    assert.equal(await good.value("this", "baseCents", '["abroad"]'), "900");
    assert.match(await good.value("[stack]", "1"), /^Handler.handleRequest\(Handler.java:\d+\)$/);

    await dap.request("grapnel/catchFailure");
    await assertFails(vm.invoke(bad.event));
    assert.equal(await (await snapshot(dap)).value(bad.variable), bad.value);
    const failure = await snapshot(dap);
    assert.match(failure.output, bad.error);
    assert.equal(failure.line, markedLine(java, "fails"));
    assert.deepEqual(JSON.parse(await text(dap, "grapnel/invocationEvent")), bad.event);

    assert.match(await text(dap, "grapnel/threadDump"), /"main".*\n(.+\n)+.*AWSLambda.main/);
    await assert.rejects(dap.request("pause"), /never stop the function/);
    await assert.rejects(rig.debug(t, vm), /another debug session has snapshot points/);

    await dap.request("disconnect");
    await assertNothingIsLeft(1);
    await assertAnswers(vm);
  });

  it("attaches again, and puts the classes back when killed", patient, async (t) => {
    const dap = await rig.debug(t, vm);
    await assertExplainsMissingDebugInformation(dap);
    await dap.setBreakpoints(source, { line: IN_LAMBDA, condition: "side == 200" });
    await assertAnswers(vm);
    assert.equal(await (await snapshot(dap)).value("slot1", "id"), "7001");
    assert.equal(await (await snapshot(dap)).value("side"), "200");

    await killUsher(vm, dap);
    await assertNothingIsLeft(2);
    await rig.ok("detach", String(vm.pid));
    await assertAnswers(vm);
    // Java 21 warns of each agent that is loaded late.
    const log = (await vm.console()).replace(/^WARNING: .*(agent|serviceability).*$/gm, "");
    assert.doesNotMatch(log, /WARNING|BUG|Oops|function ended/);
  });
});
