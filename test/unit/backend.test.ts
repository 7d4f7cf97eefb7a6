import { Code, ConnectError, type ServiceImpl } from "@connectrpc/connect";
import { connectNodeAdapter } from "@connectrpc/connect-node";
import assert from "node:assert/strict";
import { EventEmitter, on, once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http2";
import type { Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test, type TestContext } from "node:test";
import { Backend, type BackendState } from "../../extension/backend/backend";
import { isNoBackend, messageOf } from "../../extension/backend/errors";
import { Grapnel } from "../../extension/generated/grapnel_pb";
import { parseHost } from "../../extension/backend/host";

type WatchVms = ServiceImpl<typeof Grapnel>["watchVms"];

function scratchPath(t: TestContext, name: string): string {
  const directory = mkdtempSync(join(tmpdir(), "grapnel-unit-"));
  t.after(() => rmSync(directory, { recursive: true }));
  return join(directory, name);
}

/** Serves gRPC on `socket`, and returns a function that ends it as a crash would. */
async function serve(t: TestContext, socket: string, watchVms: WatchVms): Promise<() => void> {
  const server = createServer(
    connectNodeAdapter({ routes: (router) => router.service(Grapnel, { watchVms }) }),
  );
  const connections: Socket[] = [];
  server.on("connection", (connection: Socket) => connections.push(connection));
  const crash = (): void => {
    server.close();
    for (const connection of connections) connection.destroy();
  };
  t.after(crash);
  await once(server.listen(socket), "listening");
  return crash;
}

function listing(name: string): WatchVms {
  return async function* (_request, { signal }) {
    yield { vms: [{ name }] };
    await once(signal, "abort");
  };
}

/** Watches a backend, and returns a function that gives each state that it reports in turn. */
function watch(t: TestContext, program: string, host: string): () => Promise<BackendState> {
  const backend = new Backend(program, parseHost(host));
  const reports = new EventEmitter();
  const states = on(reports, "state");
  const watching = backend.watch((state) => reports.emit("state", state));
  t.after(() => {
    backend.dispose();
    return watching;
  });
  return async () => (await states.next()).value[0];
}

function names(state: BackendState): string[] {
  assert.equal(state.kind, "connected");
  return state.vms.map((vm) => vm.name);
}

/** A program that stands in for the CLI. */
function cli(t: TestContext, source: string): string {
  const path = scratchPath(t, "grapnel");
  writeFileSync(path, `#!${process.execPath}\n${source}`, { mode: 0o755 });
  return path;
}

test("a backend is found when it starts, and again after it crashes", async (t) => {
  const socket = scratchPath(t, "grapnel.sock");
  const next = watch(t, "grapnel", socket);
  assert.deepEqual(await next(), { kind: "absent" });

  const crash = await serve(t, socket, listing("first"));
  assert.deepEqual(names(await next()), ["first"]);

  crash();
  assert.deepEqual(await next(), { kind: "connecting" });
  await serve(t, socket, listing("second"));
  assert.deepEqual(names(await next()), ["second"]);
});

test("a call without a backend names the socket", async (t) => {
  const socket = scratchPath(t, "grapnel.sock");
  const backend = new Backend("grapnel", parseHost(socket));
  await assert.rejects(backend.api.listVms({}), (error) => {
    assert.equal(messageOf(error), `No Grapnel backend is running at ${socket}.`);
    return isNoBackend(error);
  });
});

test("a refusal is reported in the backend's words", async (t) => {
  const socket = scratchPath(t, "grapnel.sock");
  const reason = "This backend does not admit uid 1000.";
  await serve(t, socket, () => {
    throw new ConnectError(reason, Code.PermissionDenied);
  });
  assert.deepEqual(await watch(t, "grapnel", socket)(), {
    kind: "failed",
    reason,
    lacks: "privilege",
  });
});

test("an ssh host is reached through the CLI's relay", async (t) => {
  const socket = scratchPath(t, "remote.sock");
  // Larger than the pipes and the HTTP/2 window, so that the relay has to push back.
  const name = "é".repeat(500_000);
  const crash = await serve(t, socket, listing(name));
  const program = cli(
    t,
    `require("assert").deepEqual(process.argv.slice(2), ["--host", "ssh://kvm.test", "connect"]);
     const remote = require("net").connect(${JSON.stringify(socket)});
     process.stdin.pipe(remote).pipe(process.stdout);`,
  );
  const next = watch(t, program, "ssh://kvm.test");
  assert.deepEqual(names(await next()), [name]);

  crash();
  assert.deepEqual(await next(), { kind: "connecting" });
});

test("a relay that fails is reported by its stderr", async (t) => {
  const reason = "Permission denied (publickey).";
  const program = cli(t, `console.error(${JSON.stringify(reason)}); process.exitCode = 255;`);
  assert.deepEqual(await watch(t, program, "ssh://kvm.test")(), { kind: "failed", reason });
});

test("a missing CLI is not taken for a missing backend", async (t) => {
  const program = scratchPath(t, "grapnel");
  const state = await watch(t, program, "ssh://kvm.test")();
  assert.deepEqual(state, { kind: "failed", reason: `spawn ${program} ENOENT` });
});

test("a backend that is disposed of while it connects reports nothing", async (t) => {
  const program = cli(t, "process.stdin.resume();");
  for (const host of ["ssh://kvm.test", scratchPath(t, "grapnel.sock")]) {
    const backend = new Backend(program, parseHost(host));
    const states: BackendState[] = [];
    const watching = backend.watch((state) => states.push(state));
    backend.dispose();
    await watching;
    assert.deepEqual(states, []);
  }
});
