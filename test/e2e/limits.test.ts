// What bounds a guest that misbehaves, and a wait that does not end.
import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { expectText, markedLine } from "../lab";
import { assertHealthy, patient, Rig } from "./rig";

// Makes a copy of the tools that answers its first read and no other, as on a file server that hangs.
const STALL_READS = `
import ctypes, os, shutil, struct, sys
path = shutil.copy("/run/lab/bin/tools.ext4", sys.argv[1]).encode()
libc, FAN_CLASS_CONTENT, FAN_ACCESS_PERM, FAN_ALLOW = ctypes.CDLL(None), 4, 0x20000, 1
group = libc.fanotify_init(FAN_CLASS_CONTENT, 0)
assert libc.fanotify_mark(group, 1, ctypes.c_uint64(FAN_ACCESS_PERM), -100, path) == 0
print("stalling", flush=True)
os.write(group, os.read(group, 24)[16:20] + struct.pack("I", FAN_ALLOW))
sys.stdin.read()`;

const rig = new Rig({ args: ["--idle", "30s"] });

it("reads guest data only in processes with no rights, under seccomp", patient, async (t) => {
  const vm = await rig.vm(t, { name: "confined", function: "c" });
  await rig.ok("attach", vm.name);
  const status =
    "for p in $(pgrep -P $(pgrep -P $1)); do grep -E '^(Name|Uid|CapEff|NoNewPrivs|Seccomp):' /proc/$p/status | cut -f2 | xargs; done";
  const workers = await rig.host.sh(status, String(rig.backend.pid));
  // The one capability is CAP_SYS_PTRACE, which the filter limits to reading this hypervisor.
  assert.deepEqual(workers.trim().split("\n"), [
    "grapnel-disk 65534 0000000000080000 1 2",
    "grapnel-channel 65534 0000000000000000 1 2",
  ]);
});

it("ends an attachment whose guest corrupts the channel, and no other", patient, async (t) => {
  const [liar, bystander] = [
    await rig.vm(t, { name: "liar", function: "c" }),
    await rig.vm(t, { name: "bystander", function: "c" }),
  ];
  const calm = rig.spawn("exec", bystander.name, "--", "cat");
  t.after(() => calm.kill());
  for (const noise of [String.raw`\377\377\377\377`, String.raw`\001\000\000\000\177`]) {
    await rig.fails(
      ["exec", liar.name, "--", "sh", "-c", `printf '${noise}' >/proc/$PPID/fd/1; sleep 999`],
      /the guest has corrupted the channel/,
    );
  }
  calm.stdin.write("unmoved\n");
  await expectText(calm.stdout, /unmoved/);
  await assertHealthy(liar);
});

it("holds a flood in the guest, and serves other VMs meanwhile", patient, async (t) => {
  const [loud, quiet] = [
    await rig.vm(t, { name: "loud", function: "c" }),
    await rig.vm(t, { name: "quiet", function: "c" }),
  ];
  const residentKib = async () =>
    Number(
      await rig.host.sh("awk '/RssAnon/ { print $2 }' /proc/$1/status", String(rig.backend.pid)),
    );
  const before = await residentKib();
  const [read, unread] = [1, 2].map(() => rig.spawn("exec", loud.name, "--", "cat", "/dev/zero"));
  t.after(() => [read, unread].forEach((flood) => flood?.kill()));
  let received = 0;
  read?.stdout.on("data", (bytes: Buffer) => (received += bytes.length));
  while (received < 48 << 20) assert.equal(await rig.sh(quiet, "echo served"), "served");
  assert.ok((await residentKib()) - before < 16 << 10);
});

// Side by side, since each is mostly a wait.
describe("over a minute", { concurrency: true }, () => {
  it("holds a breakpoint for longer than any of our time limits", patient, async (t) => {
    const vm = await rig.vm(t, { name: "held", function: "c" });
    const dap = await rig.debug(t, vm);
    await dap.setBreakpoints(vm.sample.source, { line: markedLine(vm.sample, "every-request") });
    const answer = vm.invoke();
    const { threadId, frame } = await dap.stopped();
    await sleep(75_000);
    assert.equal((await dap.stack(threadId))[0]?.line, frame.line);
    await dap.request("disconnect");
    assert.equal((await answer).status, 200);
  });

  it("resumes a function whose client's connection has dropped in silence", patient, async (t) => {
    const vm = await rig.vm(t, { name: "dropped", function: "c" });
    const dap = await rig.debug(t, vm);
    await dap.setBreakpoints(vm.sample.source, { line: markedLine(vm.sample, "every-request") });
    const answer = vm.invoke();
    await dap.stopped();
    dap.freeze();
    assert.equal((await answer.finally(() => dap.kill())).status, 200);
    await assertHealthy(vm);
  });

  it("gives up on an attach that hangs, rolls it back, and takes the next", patient, async (t) => {
    const vm = await rig.vm(t, { name: "hung", function: "c" });
    const untouched = await rig.footprint(vm);
    const stall = rig.host.spawn(["/usr/bin/python3", "-c", STALL_READS, "/run/hanging.ext4"]);
    t.after(() => stall.stdin.end());
    await expectText(stall.stdout, /stalling/);
    await rig.fails(
      ["exec", vm.name, "--image", "/run/hanging.ext4", "--", "true"],
      /did not start the agent within/,
    );
    await rig.unplugged(vm);
    assert.equal(await rig.footprint(vm), untouched);
    assert.equal(await rig.sh(vm, "echo next"), "next");
    await assertHealthy(vm);
  });
});
