import type { IPty } from "node-pty";
import * as vscode from "vscode";
import type { Backend } from "../backend/backend";
import { messageOf } from "../backend/errors";
import type { Vm } from "../generated/grapnel_pb";
import { printable } from "../ui/text";

const CTRL_C = "\x03";
const DIM = 2;
const RED = 31;
const YELLOW = 33;

/** Enough to find a shell again at the backend. */
export interface Shell {
  readonly vm: string;
  readonly name: string;
  /** The process whose container it is in. */
  readonly pid?: number;
  readonly session: string;
}

/** One tab that shows the attach, then the shell, then whatever went wrong. */
export class VmTerminal implements vscode.Pseudoterminal {
  private readonly output = new vscode.EventEmitter<string>();
  private readonly closed = new vscode.EventEmitter<void>();
  readonly onDidWrite = this.output.event;
  readonly onDidClose = this.closed.event;

  private readonly cancel = new AbortController();
  private size: vscode.TerminalDimensions = { columns: 80, rows: 24 };
  private client?: IPty;
  private ended = false;

  /** With no `vm` to attach to, it takes up a shell that is running. */
  constructor(
    private readonly backend: Backend,
    readonly shell: Shell,
    private readonly vm?: Vm,
  ) {}

  open(size?: vscode.TerminalDimensions): void {
    this.size = size ?? this.size;
    this.run().then(
      (status) => {
        if (status === 0) this.closed.fire();
        else this.linger(DIM, `The shell ended with status ${status}.`);
      },
      (error: unknown) => this.linger(RED, messageOf(error)),
    );
  }

  handleInput(data: string): void {
    if (this.client) this.client.write(data);
    else if (this.ended && data === "\r") this.closed.fire();
    else if (data === CTRL_C) this.closed.fire();
  }

  setDimensions(size: vscode.TerminalDimensions): void {
    this.size = size;
    this.client?.resize(size.columns, size.rows);
  }

  close(): void {
    // This also comes before a reload, which the shell has to survive.
    this.cancel.abort();
  }

  hangUp(): void {
    this.client?.kill("SIGTERM");
  }

  /** Returns the shell's exit status. */
  private async run(): Promise<number> {
    const { backend, shell, vm } = this;
    const { signal } = this.cancel;
    // Native code: loaded late, it cannot slow or break the extension's activation.
    const { spawn } = await import("node-pty");

    if (vm) {
      if (!vm.attached) this.say(DIM, `Attaching to ${vm.name}. Press Ctrl-C to cancel.`);
      const warnings = await backend.attach(vm, (stage) => this.say(DIM, stage), signal);
      for (const warning of warnings) this.say(YELLOW, `Warning: ${warning}.`);
    }
    signal.throwIfAborted();

    const options = { name: "xterm-256color", cols: this.size.columns, rows: this.size.rows };
    const flags = [
      `--session=${shell.session}`,
      ...(vm ? [] : ["--resume"]),
      ...(shell.pid ? [`--pid=${shell.pid}`] : []),
    ];
    const client = (this.client = spawn(
      backend.program,
      backend.args("shell", ...flags, shell.vm),
      options,
    ));
    client.onData((text) => this.output.fire(text));
    const status = await new Promise<number>((resolve) => {
      client.onExit(({ exitCode, signal }) => resolve(signal ? 128 + signal : exitCode));
    });
    this.client = undefined;
    return status;
  }

  /** Keeps the tab open, since closing it would take the explanation along. */
  private linger(style: number, cause: string): void {
    this.ended = true;
    this.output.fire("\r\n");
    this.say(style, cause);
    this.say(DIM, "Press Enter to close this terminal.");
  }

  private say(style: number, text: string): void {
    this.output.fire(`\x1b[0;${style}m${printable(text)}\x1b[0m\r\n`);
  }
}
