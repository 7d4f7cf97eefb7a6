// Node on AWS's runtime client, in one guest: an ES module, a CommonJS one and a TypeScript bundle.
import assert from "node:assert/strict";
import { cp, mkdtemp, readFile, rename, rm, writeFile } from "node:fs/promises";
import { constants, tmpdir } from "node:os";
import { basename, join } from "node:path";
import { it, type TestContext } from "node:test";
import { pathToFileURL } from "node:url";

import { exitStatus, expectText, functions, markedLine, SAMPLES, type Vm } from "../lab";
import type { DapClient } from "./dap-client";
import { Workbench } from "./editor-page";
import { InspectorClient, type Stop } from "./inspector-client";
import { assertHealthy, patient, Rig } from "./rig";

const sample = SAMPLES.node;
const POSTAGE = join(functions, sample.name);
const QUOTE = pathToFileURL(sample.source).href;
/** Port 9229, listening, in /proc/net/tcp. */
const INSPECTOR = ":240D 00000000:0000 0A";

let vm: Vm;
const rig = new Rig({}, async () => {
  vm = await rig.host.startVm({ name: "postage", function: "node" });
  await assertHealthy(vm);
});

async function attach(
  t: TestContext,
  workspace = functions,
): Promise<[DapClient, InspectorClient]> {
  const dap = await rig.debug(t, vm, { workspaceFolders: [workspace] });
  const { url } = await dap.event<{ url: string }>("grapnel/inspector");
  return [dap, await InspectorClient.connect(url)];
}

async function placeOf(file: string, text: string): Promise<[url: string, line: number]> {
  const lines = (await readFile(join(POSTAGE, file), "utf8")).split("\n");
  return [pathToFileURL(join(POSTAGE, file)).href, 1 + lines.findIndex((l) => l.includes(text))];
}

const at = ({ url, line }: Stop): [string, number] => [url, line];

async function assertClosed(): Promise<void> {
  assert.doesNotMatch(await rig.sh(vm, "cat /proc/net/tcp"), new RegExp(INSPECTOR));
  await assertHealthy(vm);
}

/** For an end that nobody waits for. */
async function untilClosed(): Promise<void> {
  await rig.sh(vm, `while grep -q '${INSPECTOR}' /proc/net/tcp; do sleep 0.2; done`);
  await assertHealthy(vm);
}

it("breaks in each form of module, inspects, steps and detaches", patient, async (t) => {
  const [dap, client] = await attach(t);
  const places: [string, number][] = [
    await placeOf("index.mjs", "zones.zoneOf"),
    await placeOf("zones.cjs", "in ZONES"),
    [QUOTE, markedLine(sample, "entry")],
  ];
  for (const place of places) await client.breakAt(...place);
  const answer = vm.invoke(sample.bad.event);
  assert.deepEqual(at(await client.stopped()), places[0]);
  assert.deepEqual(at(await client.go("resume")), places[1]);
  assert.deepEqual(at(await client.go("resume")), places[2]);
  assert.deepEqual(at(await client.go("stepInto")), [QUOTE, markedLine(sample, "callee")]);
  const stop = await client.go("stepOver");
  assert.equal(String(await client.evaluate(sample.bad.variable, stop)), sample.bad.value);

  const { text } = await dap.request<{ text: string }>("grapnel/invocationEvent");
  assert.deepEqual(JSON.parse(text), sample.bad.event);
  await dap.request("disconnect");
  assert.match(JSON.stringify((await answer).body), sample.bad.error);
  await assertClosed();
});

it("finds that the inspector's port is taken, and sends no signal", patient, async (t) => {
  const log = await vm.console();
  const squat = `import _socket as s
c = s.socket(); c.setsockopt(s.SOL_SOCKET, s.SO_REUSEADDR, 1); c.bind(("127.0.0.1", 9229)); c.listen()
print("up", flush=True); input()`;
  const squatter = rig.spawn("exec", vm.name, "--", "python3", "-I", "-S", "-c", squat);
  t.after(() => exitStatus(squatter));
  try {
    await expectText(squatter.stdout, /up/);
    await assert.rejects(rig.debug(t, vm), /another process listens on port 9229/);
    assert.doesNotMatch(
      (await vm.console()).slice(log.length),
      /Starting inspector|Debugger listening/,
    );
  } finally {
    squatter.stdin.end("\n");
  }
});

it("keeps the guest and a second debugger from the inspector", patient, async (t) => {
  const [dap, client] = await attach(t);
  const knock = `python3 -I -S -c "import _socket as s
for port in 9001, 9229: c = s.socket(); c.settimeout(2); print(c.connect_ex(('127.0.0.1', port)))"`;
  // The runtime API answers, and the inspector's port times out.
  assert.equal(await rig.sh(vm, knock), `0\n${constants.errno.EAGAIN}`);
  await assert.rejects(rig.debug(t, vm), /another session is debugging it/);
  await assert.rejects(client.call("NodeWorker.enable"), /does not pass on/);

  await client.close();
  await dap.event("terminated");
  await assertClosed();
});

it(
  "catches one failure where it is thrown, and none that the handler catches",
  patient,
  async (t) => {
    const [dap, client] = await attach(t);
    await dap.request("grapnel/catchFailure");
    // Each event's country makes zones.cjs throw and catch.
    await assertHealthy(vm);
    const answer = vm.invoke(sample.bad.event);
    const stop = await client.stopped();
    assert.deepEqual(at(stop), [QUOTE, markedLine(sample, "fails")]);
    assert.equal(String(await client.evaluate(sample.bad.variable, stop)), sample.bad.value);
    await dap.output(sample.bad.error);

    await client.call("Debugger.resume");
    assert.match(JSON.stringify((await answer).body), sample.bad.error);
    assert.equal((await vm.invoke(sample.bad.event)).status, 500);
  },
);

it("shows the guest's copy of a missing file, and warns of changed ones", patient, async (t) => {
  const workspace = await mkdtemp(join(tmpdir(), "grapnel node "));
  t.after(() => rm(workspace, { recursive: true }));
  await cp(POSTAGE, workspace, { recursive: true });
  await rename(join(workspace, "zones.cjs"), join(workspace, "zones.txt"));
  for (const file of ["index.mjs", "src/units.ts"]) await writeFile(join(workspace, file), "\n//");

  const [dap, client] = await attach(t, workspace);
  await dap.output(/units\.ts differs from the deployed file/);
  await client.breakAt(pathToFileURL(join(workspace, "index.mjs")).href, 1);
  await dap.output(/index\.mjs differs from the deployed file/);
  const zones = client.scripts.find(({ url }) => url === "file:///proc/guest/var/task/zones.cjs");
  assert.deepEqual(await client.call("Debugger.getScriptSource", { scriptId: zones?.scriptId }), {
    scriptSource: await readFile(join(POSTAGE, "zones.cjs"), "utf8"),
  });
});

it(
  "resumes and closes the inspector when the usher is killed at a breakpoint",
  patient,
  async (t) => {
    const [dap, client] = await attach(t);
    await client.breakAt(QUOTE, markedLine(sample, "every-request"));
    const answer = vm.invoke();
    await client.stopped();
    await rig.sh(vm, "kill -KILL $(pidof grapnel-usher)");
    assert.equal((await answer).status, 200);
    await dap.output(/was killed/);
    await untilClosed();
  },
);

it("is debugged in VS Code at a click, in its TypeScript source", patient, async (t) => {
  const ui = await Workbench.start(t, rig.backend.address);
  const [file, line] = [basename(sample.source), markedLine(sample, "bad-value")];
  await ui.moveViewAside();
  await ui.openFile(file, line);
  await ui.setBreakpoint();
  await ui.clickRowButton(vm.name, "Attach Debugger");
  await ui.debugConsole("Attached to node").waitFor();

  let isStopped = false;
  const requests = (async () => {
    while (!isStopped) assert.equal((await vm.invoke(sample.bad.event)).status, 500);
  })();
  await Promise.race([ui.frameAt(file, line).waitFor(), requests]);
  isStopped = true;
  assert.equal(await ui.variable(sample.bad.variable, "Local"), sample.bad.value);
  await ui.screenshot("node-breakpoint");
  await ui.debugToolBar.getByRole("button", { name: "Step Over" }).click();
  await ui.frameAt(file, markedLine(sample, "fails")).waitFor();

  await ui.debugToolBar.getByRole("button", { name: "Disconnect" }).first().click();
  await ui.debugToolBar.waitFor({ state: "hidden" });
  await requests;
  await untilClosed();
});

it("resumes at the operator's limit, and says why", patient, async (t) => {
  await rig.backend.stop();
  rig.backend = await rig.host.startBackend({ args: ["--max-stop", "2s"] });
  const [dap, client] = await attach(t);
  await client.breakAt(QUOTE, markedLine(sample, "every-request"));
  await assertHealthy(vm);
  await dap.output(/stopped for 2s, the operator's limit/);
  await assertClosed();
});
