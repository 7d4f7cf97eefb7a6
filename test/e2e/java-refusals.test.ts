// JVMs that we must not attach to. A guest for each would take minutes, so the usher runs here.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { it, type TestContext } from "node:test";

import { exitStatus, expectText, repository, run } from "../lab";
import { jdk } from "../lab/samples/java";

const target = process.env.CARGO_TARGET_DIR ?? join(repository, "target");
const usher = join(target, "x86_64-unknown-linux-gnu/usher/grapnel-usher");

/** Any Java program will do that waits for input, and jdb is at hand. */
async function startJvm(t: TestContext, options: string[], env: NodeJS.ProcessEnv = {}) {
  const args = ["java", ...options, "-m", "jdk.jdi/com.sun.tools.example.debug.tty.TTY"];
  const jvm = spawn(join(await jdk(), "run"), args, { env: { ...process.env, ...env } });
  t.after(() => jvm.kill("SIGKILL"));
  let printed = "";
  jvm.stdout.on("data", (data: Buffer) => (printed += data.toString()));
  await expectText(jvm.stdout, /> $/);
  return {
    pid: String(jvm.pid),
    /** A stray SIGQUIT would have ended it, or made it print its threads. */
    async assertRefuses(verb: string, cause: RegExp): Promise<void> {
      const before = printed;
      const { status, stderr } = await run([usher, verb, String(jvm.pid)]);
      assert.match(stderr.toString(), cause);
      assert.equal(status, 1);
      jvm.stdin.end("quit\n");
      assert.equal(await exitStatus(jvm), 0);
      assert.equal(printed, before);
    },
  };
}

it("refuses a JVM whose attach API is disabled, also in a file of options", async (t) => {
  const directory = await mkdtemp(join(tmpdir(), "grapnel-java-"));
  t.after(() => rm(directory, { recursive: true }));
  await writeFile(join(directory, "options"), "-XX:+DisableAttachMechanism\n");
  const jvm = await startJvm(t, [`-XX:VMOptionsFile=${directory}/options`]);
  await jvm.assertRefuses("java-threads", /started with -XX:\+DisableAttachMechanism/);
});

it("refuses a JVM that takes no agents", async (t) => {
  const jvm = await startJvm(t, [], { JAVA_TOOL_OPTIONS: "-XX:-EnableDynamicAgentLoading" });
  await jvm.assertRefuses("java-snapshots", /started with -XX:-EnableDynamicAgentLoading/);
});

it("sends no SIGQUIT to a JVM that it would end", async (t) => {
  const jvm = await startJvm(t, ["-Xrs"]);
  await rm(`/tmp/.java_pid${jvm.pid}`, { force: true });
  await jvm.assertRefuses("java-threads", /does not handle SIGQUIT/);
});
