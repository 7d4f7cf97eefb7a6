// Bad input gets a message that names the cause, and the VM is untouched.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { it } from "node:test";

import { exitStatus, expectText, grapnel, run, serveSsh, type Vm } from "../lab";
import { assertHealthy, type Listed, patient, Rig } from "./rig";

let vm: Vm;
let untouched: string;
const rig: Rig = new Rig({ allow: ["alice"] }, async () => {
  vm = await rig.host.startVm({ name: "thumbnails", function: "c" });
  untouched = await rig.footprint(vm);
});

async function assertUntouched(): Promise<void> {
  assert.equal(await rig.footprint(vm), untouched);
  assert.doesNotMatch(await vm.console(), /grapnel/);
  await assertHealthy(vm);
}

const attach = (name: string, ...options: string[]): string[] => [
  "exec",
  name,
  ...options,
  "--",
  "true",
];

it("names the VMs that there are, for an unknown one", patient, async () => {
  await rig.fails(attach("thumbnail"), /there is no VM "thumbnail"; there are thumbnails/);
});

it("refuses a pid that is no VM", patient, async () => {
  await rig.fails(attach("1"), /process 1 is not a KVM VM/);
});

it("lists the ids behind an ambiguous name", patient, async (t) => {
  const twin = await rig.vm(t, { name: "thumbnails", function: "c" });
  await rig.fails(
    attach("thumbnails"),
    new RegExp(`fits 2 VMs; give one of their ids: ${vm.pid}-\\w+, ${twin.pid}-`),
  );
  await assertUntouched();
});

it("refuses a paused VM", patient, async () => {
  await vm.pause();
  assert.equal((await rig.listed(vm))?.state, "paused");
  await rig.fails(attach(vm.name), /the VM is paused; resume it/);
  await vm.resume();
  await assertUntouched();
});

it("refuses a hypervisor that is already traced", patient, async () => {
  const seize =
    "import ctypes,sys; print(ctypes.CDLL(None).ptrace(0x4206, int(sys.argv[1]), 0, 0), flush=True); sys.stdin.read()";
  const tracer = rig.host.spawn(["/usr/bin/python3", "-c", seize, String(vm.pid)]);
  await expectText(tracer.stdout, /^0/);
  await rig.fails(attach(vm.name), /already traced by python3 \(pid \d+\)/);
  tracer.stdin.end();
  await exitStatus(tracer);
  await assertUntouched();
});

it("refuses a guest that is not Linux", patient, async (t) => {
  const firmware =
    "qemu-system-x86_64 -accel kvm -name firmware -m 16 -nodefaults -display none -daemonize -pidfile /run/firmware.pid";
  const pid = Number(await rig.host.sh(`${firmware}; cat /run/firmware.pid`));
  t.after(() => rig.host.end(pid, "SIGKILL"));
  await rig.fails(attach("firmware"), /firmware: the guest is not in 64-bit mode/);
  assert.doesNotMatch(await rig.host.sh("ls -l /proc/$1/fd", String(pid)), /grapnel/);
  const { status, stdout } = await rig.backend.cli(["doctor", "firmware"]);
  assert.equal(status, 1);
  assert.match(stdout.toString(), /kvm +ok[^]*vm +FAILED +the guest is not in 64-bit mode/);
});

it("checks a VM without changing it", patient, async () => {
  assert.match(await rig.ok("doctor", vm.name), /vm +ok/);
  await assertUntouched();
});

it("refuses an image that is none, or that the client may not read", patient, async () => {
  await rig.fails(attach(vm.name, "--image", "/etc/hostname"), /not an ext4 file system/);
  await rig.fails(
    attach(vm.name, "--image", "/no such"),
    /cannot open the image \/no such: No such file/,
  );
  await rig.host.sh("install -m 600 /run/lab/bin/tools.ext4 /run/private.ext4");
  const { stderr } = await rig.host.run(
    ["grapnel", ...attach(vm.name, "--image", "/run/private.ext4")],
    { user: "alice" },
  );
  assert.match(stderr.toString(), /cannot open the image \/run\/private.ext4: Permission denied/);
  await assertUntouched();
});

it("admits root and the users that the operator named, and no one else", patient, async () => {
  assert.match(await rig.host.output(["grapnel", "list"], { user: "alice" }), /thumbnails/);
  for (const command of [["list"], attach(vm.name), ["detach", vm.name]]) {
    const { stdout, stderr } = await rig.host.run(["grapnel", ...command], { user: "bob" });
    assert.equal(stdout.length, 0);
    assert.match(stderr.toString(), /does not admit user bob; .*--allow bob/);
  }
  await assertUntouched();
});

it(
  "shows a user only the VMs that the operator gave them, and records what they do",
  patient,
  async (t) => {
    const own = await rig.vm(t, { name: "shop-1", function: "c" });
    const backend = await rig.host.startBackend({
      socket: "/run/limited.sock",
      allow: ["bob=shop-*"],
    });
    t.after(() => backend.stop());
    const asBob = async (...args: string[]) => {
      const { stdout, stderr } = await rig.host.run(
        ["grapnel", "--host", "/run/limited.sock", ...args],
        { user: "bob" },
      );
      return stdout.toString() + stderr.toString();
    };
    assert.deepEqual(
      (JSON.parse(await asBob("list", "--json")) as Listed[]).map(({ name }) => name),
      [own.name],
    );
    assert.match(
      await asBob(...attach(vm.name)),
      /there is no VM "thumbnails"; there are shop-1\n/,
    );
    assert.match(await asBob("detach", String(vm.pid)), /not a KVM VM that you can use/);
    assert.equal(await asBob("exec", own.name, "--", "echo", "mine\nforged"), "mine\nforged\n");
    await asBob("detach", own.name);
    const records = await readFile(join(rig.host.logs, "backend.log"), "utf8");
    assert.match(
      records,
      /attach user=bob vm="shop-1".*\n.*exec user=bob vm="shop-1" .*"mine\\nforged"/,
    );
    await assertUntouched();
  },
);

it("says what privilege is missing", patient, async () => {
  const asBob = async (...args: string[]) =>
    (await rig.host.run(["grapnel", ...args], { user: "bob" })).stderr.toString();
  assert.match(
    await asBob("serve", "--socket", "/tmp/bob.sock"),
    /must be root .*`sudo grapnel serve/,
  );
  assert.match(
    await asBob("list", "--host", "/tmp/bob.sock"),
    /no backend is running at \/tmp\/bob.sock; start one/,
  );

  const weak = await rig.host.startBackend({
    socket: "/run/weak.sock",
    wrapper: ["setpriv", "--bounding-set", "-sys_ptrace"],
  });
  assert.match((await weak.cli(attach(vm.name))).stderr.toString(), /lacks CAP_SYS_PTRACE/);
  await weak.stop();
  await assertUntouched();
});

it("reaches the backend over ssh, and says when it cannot", patient, async () => {
  const { url, env } = await serveSsh(rig.host);
  const reached = await run([grapnel, "--host", url, "exec", vm.name, "--", "cat"], {
    env,
    stdin: "over ssh",
  });
  assert.equal(reached.stdout.toString(), "over ssh", reached.stderr.toString());
  const refused = await run([grapnel, "--host", url.replace("root", "bob"), "list"], { env });
  assert.match(
    refused.stderr.toString(),
    /cannot reach a backend at ssh:\/\/bob@|does not admit user bob/,
  );
});

it("takes another image only after a detach", patient, async () => {
  await rig.sh(vm, "true");
  await rig.fails(
    attach(vm.name, "--image", "/run/private.ext4"),
    /attached with the tools of .*; detach it first/,
  );
  await rig.ok("detach", vm.name);
  await rig.host.sh("debugfs -w -R 'mkdir mine' /run/private.ext4");
  assert.equal(await rig.sh(vm, "ls -d /mine", "--image", "/run/private.ext4"), "/mine");
});

it("starts a backend for root when none runs", patient, async () => {
  await rig.backend.stop();
  assert.equal(await rig.footprint(vm), untouched);
  assert.equal(
    await rig.host.output(["grapnel", "exec", vm.name, "--", "echo", "started"]),
    "started\n",
  );
});
