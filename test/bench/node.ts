// The baseline is Node's own way: SIGUSR1 and a tunnel to the inspector's port, both over ssh.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

import { DapClient } from "../e2e/dap-client";
import { InspectorClient } from "../e2e/inspector-client";
import { expectText, functions, grapnel, markedLine, SAMPLES, type Vm } from "../lab";
import { call } from "../lab/http";
import type { Contest } from "./contest";

// The guest has no pgrep. 240D is port 9229, and 0A is listening.
const OPEN_INSPECTOR = `
  for p in /proc/[0-9]*; do read name <$p/comm; [ "$name" = node ] && kill -USR1 \${p#/proc/}; done
  until busybox grep -q ':240D 00000000:0000 0A' /proc/net/tcp; do busybox usleep 10000; done
  echo open; exec cat`;

async function breakOnRequest(client: InspectorClient, vm: Vm, detach: () => Promise<unknown>) {
  const line = markedLine(vm.sample, "every-request");
  await client.breakAt(pathToFileURL(vm.sample.source).href, line);
  const answer = vm.invoke();
  assert.equal((await client.stopped()).line, line);
  return async (): Promise<void> => {
    await detach();
    assert.equal((await answer).status, 200);
  };
}

export const node: Contest = {
  debugger: "Node's inspector",
  vm: () => Promise.resolve({ function: "node" }),

  async grapnel({ backend, vm }) {
    const dap = new DapClient(spawn(grapnel, ["--host", backend.address, "dap", String(vm.pid)]));
    await dap.attach({ workspaceFolders: [functions] });
    const { url } = await dap.event<{ url: string }>("grapnel/inspector");
    return breakOnRequest(await InspectorClient.connect(url), vm, () => dap.close());
  },

  async installed({ host, vm }) {
    const tunnel = `/run/lab/inspector-${vm.pid}.sock`;
    const ssh = host.spawn([...vm.ssh("-L", `${tunnel}:127.0.0.1:9229`), OPEN_INSPECTOR]);
    const [socket, root] = await Promise.all([
      host.forward(tunnel),
      SAMPLES.node.root(),
      expectText(ssh.stdout, /open/),
    ]);
    const [{ id }] = (await call(socket, "GET", "/json/list", undefined)).body as [{ id: string }];
    // This user has the build at hand.
    const readMap = (name: string) => readFileSync(join(root, "var/task/dist", name), "utf8");
    const client = await InspectorClient.connect(`ws+unix:${socket}:/${id}`, readMap);
    return breakOnRequest(client, vm, () => client.close().finally(() => ssh.stdin.end()));
  },
};
