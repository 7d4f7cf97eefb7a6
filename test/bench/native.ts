// The baselines are the tools image's own gdb and delve, on the guest's disk, speaking DAP over ssh.
import assert from "node:assert/strict";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";

import { DapClient } from "../e2e/dap-client";
import { BUILD_PATH, expectText, markedLine, repository, type Vm } from "../lab";
import { cached, sources } from "../lab/cache";
import { step } from "../lab/process";
import type { Contest, Entrant } from "./contest";

const LIBRARIES = "/opt/usr/lib/x86_64-linux-gnu";
const GDB = `PYTHONHOME=/opt/usr exec ${LIBRARIES}/ld-linux-x86-64.so.2 --library-path ${LIBRARIES} \
  /opt/usr/bin/gdb --data-directory /opt/usr/share/gdb --quiet --nx --interpreter=dap`;
const DELVE = `exec 3<&0; /opt/usr/bin/dlv dap --listen 127.0.0.1:4040 |
  { read listening; exec busybox nc 127.0.0.1 4040 <&3; }`;

/** A guest's files, with that part of the tools image in /opt. */
function withPart(name: string): Promise<string> {
  const part = join(repository, "guest/tools/parts", name);
  return cached(`installed-${name}`, sources(part), async (into) => {
    await mkdir(join(into, "opt"));
    await step([join(part, "build"), join(into, "opt")]);
  });
}

/** `attach` gives that request's arguments, and `path` is how the debugger knows the source. */
function overSsh(command: string, path: string, attach: (pid: number) => object): Entrant {
  return async ({ host, vm }) => {
    // The guest has no pgrep.
    const find = `for p in /proc/[0-9]*; do read name <$p/comm
      [ "$name" = ${vm.sample.name} ] && echo \${p#/proc/} >&2; done`;
    const ssh = host.spawn([...vm.ssh(), `${find}; ${command}`]);
    const dap = new DapClient(ssh);
    const [pid] = await expectText(ssh.stderr, /^\d+(?=\n)/);
    await dap.request("initialize", {
      adapterID: "bench",
      pathFormat: "path",
      linesStartAt1: true,
      columnsStartAt1: true,
    });
    // gdb answers this only after configurationDone.
    const attached = dap.request("attach", attach(Number(pid)));
    await dap.event("initialized");
    await dap.setBreakpoints(path, { line: markedLine(vm.sample, "every-request") });
    await Promise.all([dap.request("configurationDone"), attached]);
    const answer = vm.invoke();
    await untilBreakpoint(dap, vm);
    return async () => {
      await dap.request("disconnect");
      await dap.close();
      assert.equal((await answer).status, 200);
    };
  };
}

/** gdb leaves the process stopped when it attaches. */
async function untilBreakpoint(dap: DapClient, vm: Vm): Promise<void> {
  for (;;) {
    const { threadId, frame } = await dap.stopped();
    if (frame.line === markedLine(vm.sample, "every-request")) return;
    await dap.request("continue", { threadId });
  }
}

export const native: Contest = {
  debugger: "gdb",
  vm: async () => ({ function: "rust", memoryMib: 256, files: await withPart("base") }),
  installed: overSsh(GDB, `${BUILD_PATH}/checkout/src/pricing.rs`, (pid) => ({
    pid,
    program: `/proc/${pid}/exe`,
  })),
};

export const go: Contest = {
  debugger: "delve",
  vm: async () => ({ function: "go", files: await withPart("go") }),
  installed: overSsh(DELVE, "example.com/shipping/main.go", (processId) => ({ processId })),
};
