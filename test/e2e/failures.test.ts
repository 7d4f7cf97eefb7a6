// Logs, failures, watching and holds, on a host with no Kubernetes.
import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import {
  eventually,
  exitStatus,
  expectText,
  grapnel,
  missing,
  run,
  serveSsh,
  type Vm,
} from "../lab";
import { type Listed, Rig } from "./rig";

interface Failure {
  id: string;
  headline: string;
  count: number;
  frames: { path: string }[];
}

const JOURNAL = "/run/lab/holds";
const note = (words: string): string => `echo "${words}" >>${JOURNAL}`;
const SERVE = [
  ...["--pattern", "ledger is \\d+ short", "--max-holds=1"],
  ...["--hold-command", note("hold $GRAPNEL_VM_NAME of $GRAPNEL_FUNCTION")],
  ...["--release-command", note("release $GRAPNEL_VM_NAME")],
  ...["--traffic-command", note("$GRAPNEL_TRAFFIC $GRAPNEL_VM_NAME")],
];

const hypervisor = missing("firecracker") ? "qemu" : "firecracker";
let first: Vm;
let second: Vm;
const rig = new Rig({ args: SERVE }, async () => {
  first = await rig.host.startVm({ name: "checkout-1", hypervisor });
});

const failures = async (vm: string) =>
  JSON.parse(await rig.ok("failures", vm, "--json")) as Failure[];
const journal = async () => (await rig.host.output(["uniq", JOURNAL])).trim().split("\n");

test("a failure is followed, grouped with its repeats, and dismissed", async (t) => {
  const logs = rig.spawn("logs", "checkout", "-f");
  t.after(() => logs.kill());
  await expectText(logs.stdout, /the function is ready/);
  const shown = expectText(logs.stdout, first.sample.bad.error);
  await first.invoke(first.sample.bad.event);
  await shown;
  await first.invoke(first.sample.bad.event);
  await eventually("both are counted", async () => (await failures("checkout"))[0]?.count === 2);
  const [failure, ...others] = await failures("checkout");
  assert.deepEqual(others, []);
  assert.match(failure!.headline, first.sample.bad.error);
  assert.match(await rig.ok("logs", "checkout-1"), first.sample.bad.error);

  await rig.ok("dismiss", "checkout", failure!.id);
  assert.equal((await rig.listed(first))?.state, "running");
});

test("a platform can feed lines and report a failure", async () => {
  const stdin = Buffer.from("0 errors\r\n\xff\x1b[31mthe ledger is 12 short\x1b[0m\r\n", "latin1");
  assert.equal((await rig.backend.cli(["feed", "checkout-1"], { stdin })).status, 0);
  await rig.ok("report", "checkout-1", "it took too long");
  const headlines = (await failures("checkout-1")).map(({ headline }) => headline);
  assert.equal(headlines.length, 2);
  assert.equal(headlines[0], "it took too long");
  assert.match(headlines[1]!, /ledger is 12 short$/);
  await rig.ok("dismiss", "checkout-1");
  await rig.fails(["watch", "checkout", "--pattern", "ab(c"], /position 3/);
});

test("watch catches a replica that starts later, holds it and runs a command in it", async () => {
  const watch = rig.spawn("watch", "checkout", "--", "cat", "/proc/cmdline");
  const printed = text(watch.stdout);
  await expectText(watch.stderr, /It has 1 replica/);
  second = await rig.host.startVm({ name: "checkout-2", hypervisor });
  await second.invoke(second.sample.bad.event);
  assert.equal(await exitStatus(watch), 0);
  assert.ok((await printed).includes(second.address));
  assert.deepEqual(await journal(), ["hold checkout-2 of checkout"]);
});

test("a storm holds no more than the limit", async () => {
  const watch = rig.spawn("watch", "checkout", "--pattern", "cannot charge");
  await expectText(watch.stderr, /It has 2 replicas/);
  const refused = expectText(watch.stderr, /checkout-1 is not held.*release one of \[checkout-2\]/);
  await first.invoke(first.sample.bad.event);
  await refused;
  assert.notEqual(await exitStatus(watch), 0);
  assert.equal((await rig.listed(first))?.attached, false);
});

test("the function's name means the held replica, which takes an event out of traffic", async () => {
  await rig.ok("hold", "checkout", "--traffic", "out");
  assert.equal((await rig.listed(second))?.hold?.in_traffic, false);
  const [event, { good }] = [join(rig.host.state, "my event.json"), second.sample];
  await writeFile(
    event,
    `\ufeff${JSON.stringify(good.event, undefined, 2).replaceAll("\n", "\r\n")}`,
  );
  assert.deepEqual(JSON.parse(await rig.ok("invoke", "checkout", "--event", event)), good.answer);
  await writeFile(event, "{");
  await rig.fails(
    ["invoke", "checkout", "--event", event, "--header=Content-Type: application/json"],
    /not JSON/,
  );

  await rig.ok("release", "checkout");
  assert.deepEqual(
    (await journal()).filter((line) => !line.startsWith("hold")),
    ["out checkout-2", "release checkout-2"],
  );
  assert.equal((await rig.listed(second))?.attached, false);
});

test("a list of ssh hosts is one list, without the host that is dead", async () => {
  const { url, env } = await serveSsh(rig.host);
  const hosts = `--host=${url},${join(rig.host.state, "dead.sock")}`;
  const { stdout, stderr } = await run([grapnel, hosts, "list", "--json"], { env });
  assert.match(stderr.toString(), /dead.sock is left out/);
  const vms = JSON.parse(stdout.toString()) as Listed[];
  assert.deepEqual(vms.map(({ name }) => name).sort(), ["checkout-1", "checkout-2"]);
  const logs = await run([grapnel, hosts, "logs", vms[0]!.id], { env });
  assert.match(logs.stdout.toString(), /the function is ready/);
});

test("a hold is released when its backend is killed", async () => {
  await rig.ok("hold", "checkout-1");
  await rig.backend.stop("SIGKILL");
  await eventually("it is released", async () => (await journal()).at(-1) === "release checkout-1");
});
