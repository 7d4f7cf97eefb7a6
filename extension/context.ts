import * as vscode from "vscode";
import { AttachedStatus } from "./backend/attach";
import { Backend, type BackendState } from "./backend/backend";
import type { Trouble } from "./backend/doctor";
import { isNoBackend, messageOf } from "./backend/errors";
import { parseHost } from "./backend/host";
import { FailureMarks } from "./failures/marks";
import { GuestFiles } from "./files/file-system";
import { FileTree } from "./files/tree";
import type { Vm } from "./generated/grapnel_pb";
import { plain, printable } from "./ui/text";
import type { Port } from "./view/ports";
import { VmTree } from "./view/tree";
import { UsageWatcher } from "./view/usage";

/** Everything that the commands share. */
export class Context implements vscode.Disposable {
  readonly log = vscode.window.createOutputChannel("Grapnel", { log: true });
  /** The open debug sessions of type `grapnel`, which VS Code has no way to list. */
  readonly debugSessions = new Set<vscode.DebugSession>();
  /** The terminal in which this window last started a backend. */
  backendTerminal?: vscode.Terminal;

  ports: readonly Port[] = [];

  readonly tree = new VmTree(() => this.onSight());
  readonly files = new GuestFiles(this);
  readonly fileTree = new FileTree(this);

  private readonly attached = new AttachedStatus();
  private readonly usage = new UsageWatcher(
    () => this.backend,
    () => this.draw(),
  );
  private readonly marks = new FailureMarks(this);
  /** By function. */
  private readonly watches = new Map<string, AbortController>();
  private current?: Backend;
  private state: BackendState = { kind: "connecting" };
  private status = "";
  private isStarted = false;

  constructor(
    private readonly program: string,
    readonly memory: vscode.Memento,
  ) {}

  /** The backend that the settings name. Throws if they name none. */
  get backend(): Backend {
    const setting = vscode.workspace.getConfiguration("grapnel").get<string | string[]>("host", "");
    return (this.current ??= new Backend(this.program, parseHost(setting)));
  }

  /** The functions whose next failure is waited for. */
  get watched(): Set<string> {
    return new Set(this.watches.keys());
  }

  get trouble(): Trouble | undefined {
    return this.state.kind === "failed" ? this.state : undefined;
  }

  /** Those in the view or, if it has no connection, the cause. */
  async vms(): Promise<readonly Vm[]> {
    return (this.state.kind === "connected" ? this.state : await this.backend.api.listVms({})).vms;
  }

  startWatch(name: string): AbortController {
    const watch = new AbortController();
    this.watches.get(name)?.abort();
    this.watches.set(name, watch);
    this.draw();
    return watch;
  }

  endWatch(name: string): void {
    this.watches.get(name)?.abort();
    this.watches.delete(name);
    this.draw();
  }

  setPorts(ports: readonly Port[]): void {
    this.ports = ports;
    this.draw();
  }

  setFilter(filter: string): void {
    this.tree.filter = filter.trim();
    this.draw();
  }

  /** Connects on first use, so that a window that never uses Grapnel logs in nowhere. */
  start(): void {
    if (!this.isStarted) this.connect();
  }

  onSight(): void {
    if (this.tree.isVisible) this.start();
    const { unsaved } = this.files;
    // Looking keeps a VM attached, which a later save needs.
    const isWanted = (id: string): boolean =>
      unsaved.includes(id) || (vscode.window.state.active && this.tree.showsInside(id));
    const vms = this.state.kind === "connected" ? this.state.vms : [];
    this.usage.watch(
      vms.filter(({ id, attached }) => attached && isWanted(id)).map(({ id }) => id),
    );
  }

  /** Drops the connection, if there is one, and fills the view from a new one. */
  connect(): void {
    this.isStarted = true;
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
    for (const port of this.ports) port.forwarding.abort();
    this.usage.watch([]);
    vscode.Disposable.from(this.marks, this.attached, this.fileTree, this.tree, this.log).dispose();
  }

  private show(state: BackendState): void {
    this.state = state;
    const vms = state.kind === "connected" ? state.vms : [];
    this.draw();
    this.onSight();
    this.marks.show(vms);
    this.attached.show(vms);
    if (state.kind === "connected") this.fileTree.keepAttached(vms);
    const status = state.kind === "failed" ? state.reason : state.kind;
    if (status !== this.status) this.log.info(printable(`Backend: ${status}`));
    this.status = status;
  }

  private draw(): void {
    const extras = { watched: this.watched, usage: this.usage.byVm, ports: this.ports };
    this.tree.show(this.state, extras, this.current?.host.kind === "socket");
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
