// The baseline is `python -m debugpy --listen 5678 --pid PID` in the guest, and a tunnel to that port.
import assert from "node:assert/strict";
import { join } from "node:path";

import { DapClient } from "../e2e/dap-client";
import { markedLine, SAMPLES } from "../lab";
import { cached, sources } from "../lab/cache";
import { SUITE, unpack } from "../lab/debian";
import { output } from "../lab/process";
import { installWheels } from "../lab/samples/python";
import type { Contest } from "./contest";

const REQUIREMENTS = join(__dirname, "python-requirements.txt");

// The guest has no pgrep. 162E is port 5678, and 0A is listening.
const ATTACH = `
  for p in /proc/[0-9]*; do read name <$p/comm; case $name in python3*) pid=\${p#/proc/};; esac; done
  python3 -m debugpy --listen 127.0.0.1:5678 --pid $pid </dev/null >&2 || exit
  until busybox grep -q ':162E 00000000:0000 0A' /proc/net/tcp; do busybox usleep 10000; done
  exec busybox nc 127.0.0.1 5678`;

/** The function must find debugpy at the same path as the command that attaches. */
async function rootWithDebugpy(): Promise<string> {
  const root = await SAMPLES.python.root();
  return cached("payroll-debugpy", [root, sources(REQUIREMENTS)], async (into) => {
    await output(["cp", "-R", `${root}/.`, into]);
    await installWheels(REQUIREMENTS, into);
  });
}

/** debugpy gets into a process with gdb. */
async function guestFiles(): Promise<string> {
  const root = await rootWithDebugpy();
  return cached("installed-debugpy", [root], async (into) => {
    await unpack(SUITE, into, ["gdb", "python3"]);
    await output(["sh", "-c", 'cp -R "$0"/usr/lib/python3* "$1"/usr/lib', root, into]);
  });
}

export const python: Contest = {
  debugger: "debugpy",
  vm: async () => ({
    function: { ...SAMPLES.python, root: rootWithDebugpy },
    files: await guestFiles(),
  }),

  async installed({ host, vm }) {
    const dap = new DapClient(host.spawn([...vm.ssh(), ATTACH]));
    await dap.request("initialize", { adapterID: "bench", pathFormat: "path" });
    // debugpy answers this only after configurationDone.
    const attached = dap.request("attach", { justMyCode: false });
    await dap.event("initialized");
    await dap.setBreakpoints("/var/task/wages.py", {
      line: markedLine(vm.sample, "every-request"),
    });
    await Promise.all([dap.request("configurationDone"), attached]);
    const answer = vm.invoke();
    await dap.stopped();
    return async () => {
      await dap.request("disconnect");
      await dap.close();
      assert.equal((await answer).status, 200);
    };
  },
};
