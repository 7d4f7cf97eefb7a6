// The lab's own promises, with no Grapnel involved. When these fail, suspect the lab first.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { after, before, test } from "node:test";

import { type Host, missing, output, PATIENCE_MS, serveSsh, startHost } from "./index";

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
