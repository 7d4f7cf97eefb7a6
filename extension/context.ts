import * as vscode from "vscode";
import { Backend, type BackendState } from "./backend";
import { isNoBackend, messageOf } from "./errors";
import { FailureMarks } from "./failure-marks";
import type { Vm } from "./generated/grapnel_pb";
import { parseHost } from "./host";
import { plain, printable } from "./text";
import { VmTree } from "./tree";

/** Everything that the commands share. */
export class Context implements vscode.Disposable {
  readonly log = vscode.window.createOutputChannel("Grapnel", { log: true });
  /** The open debug sessions of type `grapnel`, which VS Code has no way to list. */
  readonly debugSessions = new Set<vscode.DebugSession>();
  /** The terminal in which this window last started a backend. */
  backendTerminal?: vscode.Terminal;

  readonly tree = new VmTree();

  private readonly marks = new FailureMarks(this);
  /** By function. */
  private readonly watches = new Map<string, AbortController>();
  private current?: Backend;
  private state: BackendState = { kind: "connecting" };
  private status = "";

  constructor(private readonly program: string) {}

  /** The backend that the settings name. Throws if they name none. */
  get backend(): Backend {
    const setting = vscode.workspace.getConfiguration("grapnel").get<string | string[]>("host", "");
    return (this.current ??= new Backend(this.program, parseHost(setting)));
  }

  /** The functions whose next failure is waited for. */
  get watched(): Set<string> {
    return new Set(this.watches.keys());
  }

  /** Those in the view or, if it has no connection, the cause. */
  async vms(): Promise<readonly Vm[]> {
    return (this.state.kind === "connected" ? this.state : await this.backend.api.listVms({})).vms;
  }

  startWatch(name: string): AbortController {
    const watch = new AbortController();
    this.watches.get(name)?.abort();
    this.watches.set(name, watch);
    this.show(this.state);
    return watch;
  }

  endWatch(name: string): void {
    this.watches.get(name)?.abort();
    this.watches.delete(name);
    this.show(this.state);
  }

  /** Drops the connection, if there is one, and fills the view from a new one. */
  connect(): void {
    this.current?.dispose();
    this.current = undefined;
    this.show({ kind: "connecting" });
    try {
      void this.backend.watch((state) => this.show(state));
    } catch (error) {
      this.show({ kind: "failed", reason: messageOf(error) });
    }
  }

  /** Does what the user asked for. If that fails or is cancelled, the result is `undefined`. */
  async attempt<T>(action: () => T | Thenable<T>): Promise<T | undefined> {
    try {
      return await action();
    } catch (error) {
      const isCancelled =
        error instanceof vscode.CancellationError || (error as Error).name === "AbortError";
      if (!isCancelled) void this.complain(error);
      return undefined;
    }
  }

  dispose(): void {
    this.current?.dispose();
    for (const watch of this.watches.values()) watch.abort();
    this.marks.dispose();
    this.tree.dispose();
    this.log.dispose();
  }

  private show(state: BackendState): void {
    this.state = state;
    this.tree.show(state, this.watched);
    this.marks.show(state.kind === "connected" ? state.vms : []);
    const status = state.kind === "failed" ? state.reason : state.kind;
    if (status !== this.status) this.log.info(printable(`Backend: ${status}`));
    this.status = status;
  }

  private async complain(error: unknown): Promise<void> {
    const message = messageOf(error);
    this.log.error(printable(message));
    // Without a button, a notification shows only its first line.
    const [button, command] = isNoBackend(error)
      ? ["Start Backend", "grapnel.startBackend"]
      : ["Show Log", "grapnel.showLog"];
    if (await vscode.window.showErrorMessage(plain(message), button)) {
      await vscode.commands.executeCommand(command);
    }
  }
}
