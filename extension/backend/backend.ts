import { type Client, createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { execFile } from "node:child_process";
import { connect } from "node:net";
import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import manifest from "../../package.json";
import { Grapnel, type Unreachable, type Vm } from "../generated/grapnel_pb";
import { diagnose, examine, type Trouble } from "./doctor";
import { isNoBackend } from "./errors";
import type { Host } from "./host";
import { relay } from "./relay";

export type BackendState =
  | { readonly kind: "connecting" }
  | {
      readonly kind: "connected";
      readonly vms: readonly Vm[];
      readonly unreachable: readonly Unreachable[];
      readonly warnings: readonly string[];
    }
  | { readonly kind: "absent" }
  | ({ readonly kind: "failed" } & Trouble);

interface RunOptions {
  readonly signal?: AbortSignal;
  /** Counts a command that has printed something as a success. */
  readonly outputSuffices?: boolean;
  /** For a command that goes on after it has printed a line. */
  readonly onOutput?: (line: string) => void;
}

const MAX_OUTPUT = 64 << 20;
const PING_MS = 30_000;
const FIRST_RETRY_MS = 1000;
const LAST_RETRY_MS = 60_000;

/** The backend on one host, reached through gRPC or through the CLI. Connects on demand. */
export class Backend {
  readonly api: Client<typeof Grapnel>;
  private readonly lifetime = new AbortController();
  private connection?: Duplex;

  constructor(
    readonly program: string,
    readonly host: Host,
  ) {
    const transport = createGrpcTransport({
      // HTTP/2 wants a URL, though the connection is ours to make.
      baseUrl: "http://localhost",
      nodeOptions: { createConnection: () => (this.connection = this.dial()) },
      // A dropped network is silent, and would leave a stale list on show.
      pingIntervalMs: PING_MS,
      pingTimeoutMs: PING_MS,
      interceptors: [
        (next) => (request) => (
          request.header.set("user-agent", `grapnel/${manifest.version}`),
          next(request)
        ),
      ],
    });
    this.api = createClient(Grapnel, transport);
  }

  /** The arguments that make `program` run a command against this backend. */
  args(...command: string[]): string[] {
    return ["--host", this.host.address, ...command];
  }

  /** Attaches when the VM next runs. Gives what can still end it. */
  async attach(vm: Vm, report: (stage: string) => void, signal: AbortSignal): Promise<string[]> {
    const warnings: string[] = [];
    for await (const { news } of this.api.attach({ vm: vm.id, waitIfPaused: true }, { signal })) {
      if (news.case === "stage") report(news.value);
      if (news.case === "warning") warnings.push(news.value);
    }
    return warnings;
  }

  /** Runs a command of the CLI. If it fails, the error is its last complaint. */
  run(
    command: string[],
    { signal, outputSuffices, onOutput }: RunOptions = {},
  ): Promise<{ output: string; warnings: string[] }> {
    const options = { signal, maxBuffer: MAX_OUTPUT };
    return new Promise((resolve, reject) => {
      execFile(this.program, this.args(...command), options, (error, output, said) => {
        const warnings = said.match(/(?<=^grapnel: warning: ).*/gm) ?? [];
        const complaint = said.match(/(?<=^(grapnel|error): ).*/gm)?.at(-1);
        if (!error || (outputSuffices && output && !signal?.aborted)) resolve({ output, warnings });
        else reject(signal?.aborted ? error : new Error(complaint ?? error.message));
      }).stdout?.once("data", (line: string) => onOutput?.(line));
    });
  }

  /** Reports every change to the VMs, and outlives the backend's restarts, until disposed of. */
  async watch(report: (state: BackendState) => void): Promise<void> {
    const { signal } = this.lifetime;
    let delay = FIRST_RETRY_MS;
    while (this.isOpen()) {
      // A connection that worked and broke says nothing of the cause. The next attempt will.
      let state: BackendState = { kind: "connecting" };
      let worked = false;
      try {
        let lacking: string[] | undefined;
        for await (const { vms, unreachable, warnings } of this.api.watchVms({}, { signal })) {
          worked = true;
          // Among many hosts, each that is missing has a row of its own.
          lacking ??=
            vms.some(({ host }) => host) || unreachable.length > 0
              ? []
              : [(await examine(this))?.reason ?? []].flat();
          report({ kind: "connected", vms, unreachable, warnings: [...warnings, ...lacking] });
        }
      } catch (error) {
        if (isNoBackend(error)) state = { kind: "absent" };
        else if (!worked) state = { kind: "failed", ...(await diagnose(this, error)) };
      }
      if (!this.isOpen()) return;
      report(state);

      // Looking for a socket is free, but each refused login lands in somebody's log.
      delay = state.kind === "failed" ? Math.min(2 * delay, LAST_RETRY_MS) : FIRST_RETRY_MS;
      await sleep(delay, undefined, { signal }).catch(() => undefined);
    }
  }

  dispose(): void {
    this.lifetime.abort();
    this.connection?.destroy();
  }

  private isOpen(): boolean {
    return !this.lifetime.signal.aborted;
  }

  private dial(): Duplex {
    const { kind, address } = this.host;
    if (kind === "remote") return relay(this.program, this.args("connect"));
    return connect(address);
  }
}
