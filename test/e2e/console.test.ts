// `grapnel shell` on a real pty, and `grapnel exec` on pipes.
import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { PassThrough } from "node:stream";
import { it, type TestContext } from "node:test";

import { spawn } from "node-pty";

import { exitStatus, expectText, grapnel, type Vm } from "../lab";
import { patient, Rig } from "./rig";

let vm: Vm;
const rig: Rig = new Rig({}, async () => {
  vm = await rig.host.startVm({ name: "console", function: "c" });
});

async function openShell(t: TestContext, ...options: string[]) {
  const pty = spawn(grapnel, ["--host", rig.backend.address, "shell", vm.name, ...options], {
    name: "xterm-256color",
    rows: 30,
    cols: 100,
  });
  t.after(() => pty.kill());
  const screen = new PassThrough();
  pty.onData((data) => screen.write(data));
  const exited = new Promise<number>((resolve) => pty.onExit(({ exitCode }) => resolve(exitCode)));
  await expectText(screen, /# $/);
  const type = (keys: string, expected: RegExp): Promise<RegExpExecArray> => {
    const seen = expectText(screen, expected);
    pty.write(keys);
    return seen;
  };
  return { pty, type, exited };
}

it("gives the shell the terminal's type and size, and follows a resize", patient, async (t) => {
  const { pty, type } = await openShell(t);
  await type("echo $TERM $(stty size)\r", /xterm-256color 30 100/);
  await type(
    `sh -c 'trap "stty size; exit" WINCH; echo "wait"ing; while sleep 0.1; do :; done'\r`,
    /waiting/,
  );
  const resized = type("", /50 132/);
  pty.resize(132, 50);
  await resized;
});

it("has Ctrl-C and job control", patient, async (t) => {
  const { type, exited } = await openShell(t);
  await type(`sh -c 'echo "sleep"ing; exec sleep 9999'\r`, /sleeping/);
  await type("\x1a", /Stopped[^]*# $/);
  await type("bg; jobs\r", /Running[^]*# $/);
  await type("fg\r", /exec sleep 9999/);
  await rig.sh(vm, "until ps -o stat -C sleep | grep -q +; do sleep 0.1; done");
  await type("\x03", /# $/);
  await type("echo status=$?\r", /status=130/);
  await type("exit 7\r", /logout/);
  assert.equal(await exited, 7);
});

it("edits UTF-8 by the letter", patient, async (t) => {
  const { type } = await openShell(t);
  await type(`echo "read"ing; read word; echo "<$word>" \${#word}\r`, /reading/);
  await type("naïve日本é\x7f\r", /<naïve日本> 7/);
});

it("runs several shells at once, each on its own pty", patient, async (t) => {
  const shells = await Promise.all([1, 2, 3].map(() => openShell(t)));
  const ttys = await Promise.all(shells.map(({ type }) => type("tty\r", /pts\/\d+\r/)));
  assert.equal(new Set(ttys.map(([name]) => name)).size, 3);
});

it("keeps a named shell running while nobody looks at it", patient, async (t) => {
  const first = await openShell(t, "--session=kept");
  await first.type(
    'echo "be"gun; until [ -e /tmp/go ]; do sleep 0.1; done; seq 300000; touch /tmp/done\r',
    /begun/,
  );
  first.pty.kill("SIGKILL");
  await rig.sh(vm, "touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.1; done");
  const { type, exited } = await openShell(t, "--session=kept", "--resume");
  await type("history 2; exit 3\r", /seq 300000/);
  assert.equal(await exited, 3);
});

it("keeps exec's streams apart and binary-safe", patient, async () => {
  const stdin = randomBytes(3 << 20);
  const { status, stdout, stderr } = await rig.backend.cli(
    [
      "exec",
      vm.name,
      "--",
      "sh",
      "-c",
      "tee /tmp/copy; sha256sum </tmp/copy >&2; rm /tmp/copy; exit 42",
    ],
    { stdin },
  );
  assert.equal(status, 42);
  assert.ok(stdout.equals(stdin));
  assert.equal(stderr.toString(), `${createHash("sha256").update(stdin).digest("hex")}  -\n`);
});

it("passes arguments as they are", patient, async () => {
  const words = ["two words", "$(id) `id`; *", "--json", "", "é\n"];
  assert.equal(
    await rig.ok("exec", vm.name, "--", "printf", "[%s]", ...words),
    words.map((word) => `[${word}]`).join(""),
  );
});

it("exits as a shell would", patient, async () => {
  const status = async (...command: string[]) =>
    (await rig.backend.cli(["exec", vm.name, "--", ...command])).status;
  assert.deepEqual(
    [await status("absent"), await status("/etc/passwd"), await status("sh", "-c", "kill -9 $$")],
    [127, 126, 137],
  );
  await rig.fails(["exec", vm.name, "--", "absent"], /cannot run absent: No such file/);
  const { stdout } = await rig.backend.cli(["shell", vm.name], { stdin: "echo $((6 * 7))\n" });
  assert.equal(stdout.toString(), "42\n");
});

it("holds up no command for one whose output nobody reads", patient, async (t) => {
  const flood = rig.spawn("exec", vm.name, "--", "sh", "-c", "echo up >&2; exec cat /dev/zero");
  t.after(() => flood.kill());
  await expectText(flood.stderr, /up/);
  const blocked = "until grep -q pipe_w /proc/$(pidof cat)/wchan; do sleep 0.1; done; echo served";
  assert.equal(await rig.sh(vm, blocked), "served");
});

it("hangs a command up when its client is killed", patient, async () => {
  const client = await rig.running(vm);
  client.kill("SIGKILL");
  await exitStatus(client);
  assert.equal(
    await rig.sh(vm, "while ps -eo args | grep -q '^sleep 9999'; do sleep 0.1; done; echo gone"),
    "gone",
  );
});

it("joins the function's container with --pid", patient, async () => {
  const script =
    "id -u; hostname; cat /proc/1/comm; ls /var/lib/vmsh/var/task; echo $LAMBDA_TASK_ROOT";
  const seen = await rig.sh(vm, script, "--pid", await rig.functionPid(vm));
  assert.deepEqual(seen.split("\n"), ["993", "sandbox", "telemetry", "telemetry", "/var/task"]);
  await rig.fails(
    ["exec", vm.name, "--pid", "99999", "--", "true"],
    /no process 99999; see `grapnel ps`/,
  );
});
