import type { IPty } from "node-pty";
import * as vscode from "vscode";
import type { Backend } from "./backend";
import { messageOf } from "./errors";
import type { Vm } from "./generated/grapnel_pb";
import { plain, printable } from "./text";

const CTRL_C = "\x03";
const DIM = 2;
const RED = 31;
const YELLOW = 33;

export function openTerminal(backend: Backend, vm: Vm): void {
  const pty = new VmTerminal(backend, vm);
  const iconPath = new vscode.ThemeIcon("vm");
  vscode.window.createTerminal({ name: plain(vm.name), iconPath, pty }).show();
}

/** One tab that shows the attach, then the shell, then whatever went wrong. */
class VmTerminal implements vscode.Pseudoterminal {
  private readonly output = new vscode.EventEmitter<string>();
  private readonly closed = new vscode.EventEmitter<void>();
  readonly onDidWrite = this.output.event;
  readonly onDidClose = this.closed.event;

  private readonly cancel = new AbortController();
  private size: vscode.TerminalDimensions = { columns: 80, rows: 24 };
  private shell?: IPty;
  private ended = false;

  constructor(
    private readonly backend: Backend,
    private readonly vm: Vm,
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
    if (this.shell) this.shell.write(data);
    else if (this.ended && data === "\r") this.closed.fire();
    else if (data === CTRL_C) this.closed.fire();
  }

  setDimensions(size: vscode.TerminalDimensions): void {
    this.size = size;
    this.shell?.resize(size.columns, size.rows);
  }

  close(): void {
    this.cancel.abort();
    this.shell?.kill();
  }

  /** Returns the shell's exit status. */
  private async run(): Promise<number> {
    const { backend, vm } = this;
    const { signal } = this.cancel;
    // Native code: loaded late, it cannot slow or break the extension's activation.
    const { spawn } = await import("node-pty");

    if (!vm.attached) this.say(DIM, `Attaching to ${vm.name}. Press Ctrl-C to cancel.`);
    const warnings = await backend.attach(vm, (stage) => this.say(DIM, stage), signal);
    for (const warning of warnings) this.say(YELLOW, `Warning: ${warning}.`);
    signal.throwIfAborted();

    const options = { name: "xterm-256color", cols: this.size.columns, rows: this.size.rows };
    const shell = (this.shell = spawn(backend.program, backend.args("shell", vm.id), options));
    shell.onData((text) => this.output.fire(text));
    const status = await new Promise<number>((resolve) => {
      shell.onExit(({ exitCode, signal }) => resolve(signal ? 128 + signal : exitCode));
    });
    this.shell = undefined;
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
