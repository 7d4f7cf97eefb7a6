import * as vscode from "vscode";
import type { Context } from "./context";
import { openCore, saveCore } from "./cores";
import { attachWith, catchFailure, saveEvent, showThreadDump } from "./debug-actions";
import { startDebugging, stopDebugging } from "./debug-sessions";
import { chooseVm } from "./pickers";
import { withProgress } from "./progress";
import { startBackend } from "./serve";
import { openTerminal } from "./terminal";
import { requireTrust } from "./trust";

interface Command {
  readonly needsTrust: boolean;
  /** `vm` is the row's id, or a name from a key binding. The palette gives none. */
  readonly run: (context: Context, vm?: string) => unknown;
}

const COMMANDS: Record<string, Command> = {
  attachDebugger: { needsTrust: true, run: (_context, vm) => startDebugging({ vm }) },
  attachWith: { needsTrust: true, run: attachWith },
  catchFailure: { needsTrust: true, run: catchFailure },
  saveEvent: { needsTrust: true, run: saveEvent },
  showThreadDump: { needsTrust: true, run: showThreadDump },
  saveCore: { needsTrust: true, run: saveCore },
  openCore: { needsTrust: true, run: openCore },
  openTerminal: { needsTrust: true, run: openShell },
  detach: { needsTrust: true, run: detach },
  startBackend: { needsTrust: true, run: startBackend },
  reconnect: { needsTrust: false, run: (context) => context.connect() },
  chooseHost: { needsTrust: false, run: chooseHost },
  showLog: { needsTrust: false, run: (context) => context.log.show() },
};

export function registerCommands(context: Context): vscode.Disposable[] {
  return Object.entries(COMMANDS).map(([name, { needsTrust, run }]) =>
    vscode.commands.registerCommand(`grapnel.${name}`, (argument: unknown) =>
      context.attempt(() => {
        if (needsTrust) requireTrust();
        return run(context, typeof argument === "string" ? argument : undefined);
      }),
    ),
  );
}

async function openShell({ backend }: Context, wanted?: string): Promise<void> {
  const { vms } = await backend.api.listVms({});
  openTerminal(backend, await chooseVm(vms, wanted));
}

async function detach(context: Context, wanted?: string): Promise<void> {
  const { api } = context.backend;
  const { vms } = await api.listVms({});
  const attached = vms.filter((vm) => vm.attached);
  if (attached.length === 0) throw new Error("Grapnel is attached to no VM.");
  const vm = await chooseVm(wanted === undefined ? attached : vms, wanted);
  await withProgress(`Detaching from ${vm.name}`, async (_report, signal) => {
    // Otherwise VS Code would report the end of the debugger as a crash.
    await stopDebugging(context, vm);
    await api.detach({ vm: vm.id }, { signal });
  });
}

function chooseHost(): Thenable<unknown> {
  return vscode.commands.executeCommand("workbench.action.openSettings", "grapnel.host");
}
