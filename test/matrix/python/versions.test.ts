// The usher and debugpy of the tools image, on each CPython of Debian and conda-forge, with no VM.
import assert from "node:assert/strict";
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, before, it, type TestContext } from "node:test";

import { DapClient } from "../../e2e/dap-client";
import { cached } from "../../lab/cache";
import { condaPrefix } from "../../lab/conda";
import { unpack } from "../../lab/debian";
import { dist } from "../../lab/paths";
import { type Argv, exitStatus, output, run, which } from "../../lab/process";

const SUBJECT = join(__dirname, "subject.py");
const USHER = "usr/bin/grapnel-usher";
const CONDA = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15"];
const DEBIAN = ["bullseye", "bookworm", "trixie", "forky"];

const asRoot = { timeout: 600_000, skip: process.getuid?.() !== 0 && "it takes root" };
const withConda = { ...asRoot, skip: asRoot.skip || (!which("micromamba") && "no micromamba") };

let tools: string;
before(async () => {
  tools = await mkdtemp(join(tmpdir(), "grapnel-tools-"));
  await output(["mkdir", "-p", join(tools, "usr/bin"), join(tools, "usr/share/grapnel")]);
  const stdin = `rdump ${USHER} ${tools}/usr/bin\nrdump usr/share/grapnel/python ${tools}/usr/share/grapnel\n`;
  await output([which("debugfs") ?? "debugfs", "-f-", join(dist, "tools.ext4")], { stdin });
});
after(() => rm(tools, { recursive: true }));

async function conda(spec: string): Promise<Argv> {
  return [join(await condaPrefix("python", spec), "bin/python"), "-B", SUBJECT];
}

/** As a user without rights, in a read-only root that holds only Debian's package. */
async function debian(suite: string, name = "python3"): Promise<Argv> {
  const tree = await cached("debian-python", [suite, name], async (into) => {
    await unpack(suite, into, [name]);
    if (!name.startsWith("lib")) return;
    // Debian's own program holds the interpreter, so this one is made to load the library.
    const library = join(into, `usr/lib/x86_64-linux-gnu/${name}.so.1.0`);
    const link = [
      "-xnone",
      library,
      "-Wl,--allow-shlib-undefined",
      "-o",
      join(into, "usr/bin/python3"),
    ];
    const stdin =
      "int Py_BytesMain(int, char **); int main(int n, char **words) { return Py_BytesMain(n, words); }";
    await output(["cc", "-xc", "-", ...link], { stdin });
  });
  const enter = `chmod 755 $0; mkdir -p $0/proc $0/dev $0$1; mount --bind -o ro $0 $0
    for place in /proc /dev $1; do mount --rbind $place $0$place; done
    exec chroot --userspec=993:990 $0 /usr/bin/python3 $2`;
  return ["unshare", "--mount", "sh", "-ec", enter, tree, __dirname, SUBJECT];
}

class Subject {
  readonly child: ChildProcessWithoutNullStreams;
  private readonly lines: AsyncIterator<string, undefined>;
  private stderr = "";

  private constructor([program, ...args]: Argv) {
    this.child = spawn(program, args);
    this.child.stderr.on("data", (data: Buffer) => (this.stderr += data.toString()));
    this.lines = createInterface(this.child.stdout)[Symbol.asyncIterator]();
  }

  static async start(t: TestContext, argv: Argv): Promise<Subject> {
    const subject = new Subject(argv);
    t.after(() => subject.child.kill("SIGKILL"));
    assert.equal(await subject.line(), "ready", subject.stderr);
    return subject;
  }

  async line(): Promise<string | undefined> {
    return (await this.lines.next()).value;
  }

  call(name: string): Promise<string | undefined> {
    this.child.stdin.write(`${name}\n`);
    return this.line();
  }

  usher(verb: string): Argv {
    return [join(tools, USHER), verb, String(this.child.pid)];
  }

  async attach(options: object = {}): Promise<DapClient> {
    await output(this.usher("seccomp"));
    const dap = this.connect();
    await dap.attach({ justMyCode: false, ...options });
    return dap;
  }

  connect(): DapClient {
    const [program, ...args] = this.usher("python");
    return new DapClient(spawn(program, args));
  }

  async status(field: string): Promise<number> {
    const status = await readFile(`/proc/${this.child.pid}/status`, "utf8");
    return Number(new RegExp(`${field}:\\s*(\\d+)`).exec(status)?.[1]);
  }

  /** It ends as usual, and has had nothing to complain of. */
  async finish(): Promise<void> {
    this.child.stdin.end();
    assert.deepEqual([await exitStatus(this.child), this.stderr], [0, ""]);
  }
}

function lineOf(marker: string): number {
  return (
    readFileSync(SUBJECT, "utf8")
      .split("\n")
      .findIndex((line) => line.endsWith(`marker: ${marker}`)) + 1
  );
}

async function breakAndStep(subject: Subject, dap: DapClient, name: string): Promise<void> {
  const answer = subject.call(name);
  const { threadId, frame } = await dap.stopped();
  assert.equal(frame.line, lineOf("entry"));
  await dap.request("next", { threadId });
  assert.equal((await dap.variables((await dap.stopped()).frame)).get("total")?.value, "40");
  await dap.request("continue", { threadId });
  assert.equal(await answer, "42");
}

async function serves(t: TestContext, argv: Argv): Promise<void> {
  const subject = await Subject.start(t, argv);
  const [fast, small] = [Number(await subject.call("calls_per_ms")), await subject.status("VmRSS")];
  let dap = await subject.attach();
  await dap.setBreakpoints(SUBJECT, { line: lineOf("entry") });
  await breakAndStep(subject, dap, "add");
  const names = await output(["sh", "-c", `sort -r /proc/${subject.child.pid}/task/*/comm`]);
  assert.match(names, /^python.*\n(grapnel-python\n)+$/);
  const peak = await subject.status("VmHWM");
  const slow = Number(await subject.call("calls_per_ms"));
  assert.equal(await dap.close(), 0);
  const mib = (kib: number): string => ((kib - small) / 1024).toFixed(0);
  t.diagnostic(
    `peak +${mib(peak)} MiB, stays +${mib(await subject.status("VmRSS"))} MiB, calls ${(fast / slow).toFixed(1)}x slower`,
  );
  assert.equal(await subject.call("main_thread"), "True");

  // New threads stop, and children do not.
  const untouched = await subject.call("traces");
  dap = await subject.attach();
  await dap.setBreakpoints(SUBJECT, { line: lineOf("entry") });
  await breakAndStep(subject, dap, "in_thread");
  assert.equal(await subject.call("in_child"), "42");

  await dap.request("grapnel/catchFailure");
  const failed = subject.call("fail");
  const failure = await dap.stopped();
  assert.deepEqual([failure.reason, failure.frame.line], ["exception", lineOf("fails")]);
  assert.equal(await dap.evaluate("divisor", failure.frame), "0");
  await dap.request("continue", failure);
  assert.equal(await failed, "failed");
  await dap.request("grapnel/catchFailure");

  // A detach ends an expression that would never end.
  const held = subject.call("add");
  const endless = dap.evaluate("while True: pass", (await dap.stopped()).frame, "repl");
  const outcome = assert.rejects(endless);
  await dap.request("threads");
  assert.equal(await dap.close(), 0);
  await outcome;
  assert.equal(await held, "42");
  assert.equal(await subject.call("traces"), untouched);

  // A busy process makes no system call.
  assert.equal(await subject.call("spin"), "spinning");
  dap = await subject.attach();
  const { threads } = await dap.request<{ threads: { id: number }[] }>("threads");
  await dap.request("pause", { threadId: threads[0]?.id });
  const { frame } = await dap.stopped();
  assert.equal(frame.name, "spin");
  await dap.evaluate("builtins.enough = True", frame, "repl");
  await dap.kill();
  assert.equal(await subject.line(), "spun");

  dap = await subject.attach();
  await dap.setBreakpoints(SUBJECT, { line: lineOf("entry") });
  await subject.finish();
  await dap.exited;
}

async function refuses(t: TestContext, argv: Argv, cause: RegExp): Promise<void> {
  const subject = await Subject.start(t, argv);
  assert.match((await run(subject.usher("python"))).stderr.toString(), cause);
  await subject.finish();
}

for (const version of CONDA) {
  it(`serves conda-forge's ${version}`, withConda, async (t) =>
    serves(t, await conda(`python=${version}`)),
  );
}
for (const suite of DEBIAN) {
  it(`serves Debian ${suite}'s`, asRoot, async (t) => serves(t, await debian(suite)));
}

it("serves a shared libpython", asRoot, async (t) =>
  serves(t, await debian("trixie", "libpython3.13")),
);

it("refuses 3.8", withConda, async (t) => refuses(t, await conda("python=3.8"), /older than 3.9/));

it("refuses a free-threaded build", withConda, async (t) =>
  refuses(t, await conda("python-freethreading=3.14"), /free-threaded/),
);

it("names a standard module that is missing", asRoot, async (t) => {
  const subject = await Subject.start(t, await debian("trixie", "python3-minimal"));
  await assert.rejects(subject.connect().attach(), /lacks the standard module \w+/);
  assert.equal(await subject.call("add"), "42");
  await subject.finish();
});

it("gives up on a GIL that is held, and does nothing when it is free", asRoot, async (t) => {
  const subject = await Subject.start(t, await debian("trixie"));
  assert.equal(await subject.call("hold_gil"), "holding");
  await assert.rejects(subject.connect().attach(), /has held the GIL/);
  assert.equal(await subject.call(""), "released");
  while ((await subject.status("Threads")) > 1);
  assert.equal(await subject.call("has_debugger"), "False");
  await subject.finish();
});

it("cuts no sleep short, and attaches amid signals", asRoot, async (t) => {
  const subject = await Subject.start(t, await debian("trixie"));
  assert.equal(await subject.call("sleep_in_c"), "sleeping");
  await (await subject.attach()).close();
  assert.equal(await subject.line(), "0");
  assert.equal(await subject.call("take_signals"), "ticking");
  for (let round = 0; round < 20; round++) {
    const dap = await subject.attach();
    await dap.setBreakpoints(SUBJECT, { line: lineOf("entry") });
    await breakAndStep(subject, dap, "add");
    await dap.kill();
  }
  assert.equal(await subject.call("add"), "42");
});

it("keeps the operator's limit on a stop by itself", asRoot, async (t) => {
  const subject = await Subject.start(t, await debian("trixie"));
  const dap = await subject.attach({ stopLimit: 1 });
  await dap.setBreakpoints(SUBJECT, { line: lineOf("entry") });
  const answer = subject.call("add");
  await dap.event("stopped");
  assert.equal(await answer, "42");
  await dap.exited;
  await subject.finish();
});

it("refuses only a seccomp filter that could end the process", asRoot, async (t) => {
  const subject = await Subject.start(t, await debian("trixie"));
  assert.equal(await subject.call("die_for_mount"), "0");
  await (await subject.attach()).close();
  assert.equal(await subject.call("die_for_socket"), "0");
  await assert.rejects(subject.attach(), /could end it for system call 41/);
  await subject.finish();
});

it("refuses a program on musl", asRoot, async (t) => {
  const tree = await cached("musl", ["trixie"], async (into) => {
    await unpack("trixie", into, ["musl-dev"]);
    const libc = join(into, "usr/lib/x86_64-linux-musl");
    const link = [
      "-nostdlib",
      "-xnone",
      `${libc}/Scrt1.o`,
      `-L${libc}`,
      "-lc",
      "-o",
      join(into, "python3"),
    ];
    const stdin =
      'int puts(), fflush(), getchar(); int main() { puts("ready"); fflush(0); return !getchar(); }';
    await output(["cc", "-w", "-xc", "-", ...link], { stdin });
  });
  await refuses(
    t,
    [join(tree, "usr/lib/x86_64-linux-musl/libc.so"), join(tree, "python3")],
    /built on musl/,
  );
});
