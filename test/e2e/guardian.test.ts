// However a debug session ends, the function runs on with its own code.
import assert from "node:assert/strict";
import { it, type TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { expectText, markedLine, type Vm } from "../lab";
import type { DapClient } from "./dap-client";
import { seeded, underLoad } from "./load";
import { assertHealthy, patient, Rig } from "./rig";

let vm: Vm;
const rig: Rig = new Rig({}, async () => {
  vm = await rig.host.startVm({ name: "guarded", function: "c", vcpus: 2 });
});

/** Holds a request at a breakpoint while `fault` happens, and expects it to be answered. */
async function assertResumes(
  t: TestContext,
  fault: (dap: DapClient) => Promise<unknown>,
): Promise<void> {
  const dap = await rig.debug(t, vm);
  await dap.setBreakpoints(vm.sample.source, { line: markedLine(vm.sample, "every-request") });
  const answer = vm.invoke();
  await dap.stopped();
  await fault(dap);
  assert.deepEqual(await answer, { status: 200, body: vm.sample.good.answer });
  await assertHealthy(vm);
  assert.match(
    await rig.sh(vm, `cat /proc/${await rig.functionPid(vm)}/status`),
    /State:\t[SR][^]*TracerPid:\t0/,
  );
}

const injector = async (): Promise<string> =>
  (await rig.host.sh("pgrep -P $1", String(rig.backend.pid))).trim();

it("resumes when the client is killed", patient, (t) => assertResumes(t, (dap) => dap.kill()));

it("resumes when the agent is killed", patient, (t) =>
  assertResumes(t, () => rig.backend.cli(["exec", vm.name, "--", "sh", "-c", "kill -9 $PPID"])),
);

it("resumes when the disk's worker is killed", patient, (t) =>
  assertResumes(t, async () =>
    rig.host.sh("kill -9 $(pgrep -P $1 grapnel-disk)", await injector()),
  ),
);

it("resumes when all of the backend is killed, with nobody left to tell the guest", patient, (t) =>
  assertResumes(t, async () => {
    await rig.host.sh("kill -9 $1 $2", String(rig.backend.pid), await injector());
    rig.backend = await rig.host.startBackend();
  }),
);

it(
  "lets a new backend wait for the old one's injector, however slowly it detaches",
  patient,
  async () => {
    await rig.sh(vm, "true");
    const slow = await injector();
    await rig.host.sh("kill -STOP $2; kill -9 $1", String(rig.backend.pid), slow);
    rig.backend = await rig.host.startBackend();
    const next = rig.sh(vm, "echo in");
    // Longer than it takes to turn a second backend away.
    await Promise.race([next, sleep(6000)]).finally(() => rig.host.sh("kill -CONT $1", slow));
    assert.equal(await next, "in");
  },
);

it("resumes when memory runs out, which takes our tools and not the function", patient, (t) =>
  assertResumes(t, async () => {
    // Small hogs, so that gdb is the largest of our tools.
    const hogs =
      "while gdb=$(pidof gdb); do (dd if=/dev/zero bs=10M count=1 | sleep 999) & sleep 0.3; done; kill 0";
    const hogging = rig.backend.cli(["exec", vm.name, "--", "sh", "-c", hogs]);
    await vm.expectConsole(/Killed process \d+ \(gdb\)/);
    await hogging;
  }),
);

it("resumes when gdb is killed inside a call that it made", patient, (t) =>
  assertResumes(t, async (dap) => {
    dap
      .request("evaluate", { expression: "(int)sleep(8)", context: "repl" })
      .catch(() => "gdb is gone");
    const pid = await rig.functionPid(vm);
    await rig.sh(
      vm,
      `until grep -q nanosleep /proc/${pid}/task/*/wchan; do sleep 0.1; done; kill -9 $(pidof gdb)`,
    );
  }),
);

it(
  "loses no request when gdb is killed at any moment of a busy breakpoint",
  { timeout: 3 * patient.timeout },
  async (t) => {
    const random = seeded(7);
    await underLoad(vm, async () => {
      for (let round = 0; round < Number(process.env.GRAPNEL_GDB_KILLS ?? 3); round++) {
        const dap = await rig.debug(t, vm);
        await dap.setBreakpoints(vm.sample.source, {
          line: markedLine(vm.sample, "every-request"),
          condition: "0",
        });
        await sleep(random() * 300);
        // Stopped first, gdb leaves the next trap waiting for it.
        await rig.sh(
          vm,
          `gdb=$(pidof gdb); ${round % 2 ? "" : "kill -STOP $gdb; sleep 0.5;"} kill -9 $gdb`,
        );
        await dap.event("terminated");
      }
    });
    await assertHealthy(vm);
  },
);

it("guards a gdb that the user starts by hand", patient, async () => {
  const line = markedLine(vm.sample, "every-request");
  const pid = await rig.functionPid(vm);
  const gdb = rig.spawn(
    "exec",
    vm.name,
    "--",
    "gdb",
    "-q",
    "-p",
    pid,
    "-ex",
    `break main.c:${line}`,
    "-ex",
    "continue",
  );
  await expectText(gdb.stdout, /Breakpoint 1 at/);
  const [answer, hit] = [vm.invoke(), expectText(gdb.stdout, /hit Breakpoint 1/)];
  await hit;
  await rig.sh(vm, "kill -9 $(ps -o pid= -C gdb)");
  assert.equal((await answer).status, 200);
  await assertHealthy(vm);
});

it("resumes at the operator's limit, and says why", patient, async (t) => {
  await rig.backend.stop();
  rig.backend = await rig.host.startBackend({ args: ["--max-stop", "20s"] });
  await assertResumes(t, (dap) => dap.output(/stopped for 20s, the operator's limit/));
});
