// Opens terminals in VMs, and takes them up again after a reload.
import { Code, ConnectError } from "@connectrpc/connect";
import { randomUUID } from "node:crypto";
import * as vscode from "vscode";
import { isNoBackend } from "../backend/errors";
import type { Context } from "../context";
import { openInGuest } from "../files/actions";
import { INIT } from "../files/file-system";
import { chooseVm } from "../ui/pickers";
import { plain } from "../ui/text";
import { requireTrust } from "../ui/trust";
import type { Subject } from "../view/rows";
import { findPaths, type PrintedPath } from "./paths";
import { type Shell, VmTerminal } from "./pseudoterminal";

const KEY = "terminals";

type Link = PrintedPath & vscode.TerminalLink & { readonly shell: Shell };

export async function openTerminal(context: Context, subject: Subject): Promise<void> {
  vscode.window.createTerminal(await newTerminal(context, subject));
}

export function registerTerminals(context: Context): vscode.Disposable {
  void resume(context);
  return vscode.Disposable.from(
    vscode.window.registerTerminalProfileProvider("grapnel.shell", {
      provideTerminalProfile: async () => {
        requireTrust();
        context.start();
        return new vscode.TerminalProfile(await newTerminal(context, {}));
      },
    }),
    vscode.window.registerTerminalLinkProvider({
      provideTerminalLinks({ terminal, line }) {
        const shell = ours(terminal)?.shell;
        if (!shell) return [];
        return findPaths(line, shell.pid ?? INIT).map((path) =>
          Object.assign(
            new vscode.TerminalLink(path.startIndex, path.length, "Open in the VM"),
            path,
            { shell },
          ),
        );
      },
      handleTerminalLink: (link: Link) => context.attempt(() => follow(context, link)),
    }),
    // VS Code leaves one that a profile has made in the background.
    vscode.window.onDidOpenTerminal((terminal) => {
      if (ours(terminal)) terminal.show();
    }),
    vscode.window.onDidCloseTerminal((terminal) => {
      const pty = ours(terminal);
      if (!pty || terminal.exitStatus?.reason === vscode.TerminalExitReason.Shutdown) return;
      pty.hangUp();
      forget(context, pty.shell);
    }),
  );
}

async function newTerminal(
  context: Context,
  { vm: wanted, pid }: Subject,
): Promise<vscode.ExtensionTerminalOptions> {
  const vm = await chooseVm(context, wanted);
  const shell = { vm: vm.id, name: vm.name, pid, session: randomUUID() };
  await context.memory.update(KEY, [...remembered(context), shell]);
  return options(new VmTerminal(context.backend, shell, vm));
}

async function resume(context: Context): Promise<void> {
  if (!vscode.workspace.isTrusted) return;
  for (const shell of remembered(context)) {
    context.start();
    const isOver = await context.backend.api.getVm({ vm: shell.vm }).then(
      ({ attached }) => !attached,
      (error: unknown) => isNoBackend(error) || ConnectError.from(error).code === Code.NotFound,
    );
    if (isOver) forget(context, shell);
    else vscode.window.createTerminal(options(new VmTerminal(context.backend, shell)));
  }
}

/** A path that names no root was most likely printed by the function. */
async function follow(context: Context, { shell, pid, path, line }: Link): Promise<void> {
  const { processes } = await context.backend.api.listProcesses({
    vm: shell.vm,
    onlyIfAttached: true,
  });
  const functions = processes.filter((process) => process.function).map((process) => process.pid);
  const pids = pid ? [pid] : [...new Set([shell.pid ?? [], functions, INIT].flat())];
  await openInGuest(
    context,
    pids.map((pid) => ({ vm: shell.vm, pid, name: shell.name })),
    path,
    line,
  );
}

function options(pty: VmTerminal): vscode.ExtensionTerminalOptions {
  const { name, pid } = pty.shell;
  return {
    name: plain(pid ? `${name}, pid ${pid}` : name),
    iconPath: new vscode.ThemeIcon("vm"),
    pty,
  };
}

function ours({ creationOptions }: vscode.Terminal): VmTerminal | undefined {
  return "pty" in creationOptions && creationOptions.pty instanceof VmTerminal
    ? creationOptions.pty
    : undefined;
}

function remembered({ memory }: Context): Shell[] {
  return memory.get<Shell[]>(KEY, []);
}

function forget(context: Context, { session }: Shell): void {
  void context.memory.update(
    KEY,
    remembered(context).filter((shell) => shell.session !== session),
  );
}
