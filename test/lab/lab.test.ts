// The lab's own promises, with no Grapnel involved. When these fail, suspect the lab first.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { after, before, test } from "node:test";

import { type Host, missing, output, PATIENCE_MS, serveSsh, startHost, type Vm } from "./index";

const patient = { timeout: PATIENCE_MS };
let host: Host;

before(async () => {
  host = await startHost();
});

after(() => host.stop());

test("commands on the host are binary-safe, and report their status", patient, async () => {
  const stdin = randomBytes(1 << 20);
  const result = await host.run(["sh", "-c", "cat; id -u >&2; exit 7"], { stdin });
  assert.deepEqual(result, { status: 7, stdout: stdin, stderr: Buffer.from("0\n") });
  assert.equal(await host.output(["id", "-un"], { user: "alice" }), "alice\n");
});

test("the host sees a file of the repository that was just replaced", patient, async () => {
  const file = join(host.logs, "replaced");
  for (const text of ["one", "two", "longer"]) {
    await writeFile(`${file}.new`, text);
    await rename(`${file}.new`, file);
    assert.equal(await host.output(["cat", file]), text);
  }
});

test("the host takes ssh connections", patient, async () => {
  const { url, env } = await serveSsh(host);
  assert.equal(await output(["ssh", url, "ls /run/lab/vms && echo in"], { env }), "in\n");
});

for (const [hypervisor, kernel, language] of [
  ["qemu", "debian", "rust"],
  ["firecracker", "lambda", "c"],
] as const) {
  const options = { ...patient, skip: missing(hypervisor) };
  test(`${hypervisor} runs the ${language} sample under seccomp`, options, async (t) => {
    const vm = await host.startVm({ name: "sample", hypervisor, kernel, function: language });
    t.after(() => vm.stop());
    const modes = await host.sh("grep -h Seccomp: /proc/$1/task/*/status | sort -u", `${vm.pid}`);
    assert.equal(modes, "Seccomp:\t2\n");

    assert.equal((await vm.invoke(vm.sample.bad.event)).status, 500);
    await vm.expectConsole(vm.sample.bad.error);
    await vm.pause();
    await vm.resume();
    assert.deepEqual(await vm.invoke(), { status: 200, body: vm.sample.good.answer });
  });
}

/** The console names each request, so it shows from which point a guest has gone on. */
async function nextRequest(vm: Vm): Promise<string | undefined> {
  assert.equal((await vm.invoke(vm.sample.bad.event)).status, 500);
  return (await vm.console()).match(/request-\d+/g)?.at(-1);
}

test("firecracker restores snapshots", { ...patient, skip: missing("firecracker") }, async (t) => {
  const vm = await host.startVm({
    name: "saved",
    hypervisor: "firecracker",
    function: "c",
    trackDirtyPages: true,
  });
  t.after(() => vm.stop());
  const full = await vm.snapshot();
  assert.equal(await nextRequest(vm), "request-1");
  const diff = await vm.snapshot({ diff: true });
  for (const userfaultfd of [false, true]) {
    assert.equal(await nextRequest(await vm.restore(full, { userfaultfd })), "request-1");
    assert.equal(await nextRequest(await vm.restore(diff, { userfaultfd })), "request-2");
  }
});

test("qemu migrates and resets a guest", patient, async (t) => {
  const vm = await host.startVm({ name: "moved", function: "c", reboots: true });
  t.after(() => vm.stop());
  const { pid } = vm;
  assert.equal(await nextRequest(vm), "request-1");
  assert.equal(await nextRequest(await vm.migrate()), "request-2");
  assert.notEqual(vm.pid, pid);
  await vm.reset();
  assert.equal(await nextRequest(vm), "request-1");
});
