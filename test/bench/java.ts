// Grapnel's adapter beside jdb, which reaches the same JDWP port through ssh.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";

import { exitStatus, expectText, markedLine } from "../lab";
import { jdk, withJdwp } from "../lab/samples/java";
import type { Contest } from "./contest";

const ADDRESS = "127.0.0.1:5005";

export const java: Contest = {
  debugger: "jdb",

  async vm() {
    await jdk();
    return { function: withJdwp(ADDRESS) };
  },

  async installed({ host, vm }) {
    // As `ssh -L` does, but ssh runs on the lab's host and jdb here, where Grapnel's adapter does.
    const tunnel = createServer({ noDelay: true }, (socket) => {
      const ssh = host.spawn(vm.ssh("-W", ADDRESS));
      ssh.stdout.pipe(socket).pipe(ssh.stdin);
      socket.on("error", () => ssh.stdin.end());
    });
    await once(tunnel.listen(0, "127.0.0.1"), "listening");
    const { port } = tunnel.address() as AddressInfo;

    const jdb = spawn(join(await jdk(), "run"), ["jdb", "-attach", `127.0.0.1:${port}`]);
    jdb.stdin.write(
      `stop at com.example.freight.Tariff:${markedLine(vm.sample, "every-request")}\n`,
    );
    await expectText(jdb.stdout, /Set breakpoint/);
    const answer = vm.invoke();
    await expectText(jdb.stdout, /Breakpoint hit: .*line=/);
    return async () => {
      jdb.stdin.end("quit\n");
      await exitStatus(jdb);
      tunnel.close();
      assert.equal((await answer).status, 200);
    };
  },
};
