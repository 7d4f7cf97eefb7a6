import * as vscode from "vscode";
import type { Context } from "./context";
import { parseTarget, type Target } from "./debug-configuration";
import type { Vm } from "./generated/grapnel_pb";
import { chooseVm, pickProcess } from "./pickers";
import { findDebuggee } from "./processes";
import { withProgress } from "./progress";
import { plain } from "./text";
import { requireTrust } from "./trust";

const TYPE = "grapnel";

export function registerDebugger(context: Context): vscode.Disposable {
  return vscode.Disposable.from(
    vscode.debug.registerDebugConfigurationProvider(TYPE, {
      // F5 without a launch.json gives an empty configuration.
      resolveDebugConfiguration: (_folder, given) => (given.type ? given : configuration()),
      resolveDebugConfigurationWithSubstitutedVariables: (_folder, given) =>
        context.attempt(() => prepare(context, given)),
    }),
    vscode.debug.registerDebugAdapterDescriptorFactory(TYPE, {
      createDebugAdapterDescriptor: (session) => adapter(context, session),
    }),
    vscode.debug.registerDebugAdapterTrackerFactory(TYPE, {
      createDebugAdapterTracker: (session) => track(context, session),
    }),
  );
}

export async function startDebugging(vm?: string): Promise<void> {
  await vscode.debug.startDebugging(vscode.workspace.workspaceFolders?.[0], configuration(vm));
}

/** Disconnects every debugger from the VM. They were attached, so their processes run on. */
export async function stopDebugging(context: Context, vm: Vm): Promise<void> {
  await Promise.all(
    sessionsOn(context, vm).map(async (session) => vscode.debug.stopDebugging(session)),
  );
}

function sessionsOn(context: Context, vm: Vm): vscode.DebugSession[] {
  return [...context.debugSessions].filter(({ configuration }) => configuration.vm === vm.id);
}

/** Knows a session from before gdb has attached, which takes a while, and shows that wait. */
function track(context: Context, session: vscode.DebugSession): vscode.DebugAdapterTracker {
  context.debugSessions.add(session);
  let finish = (): void => undefined;
  const attached = new Promise<void>((resolve) => (finish = resolve));
  void withProgress(`Debugging ${session.name}`, (report, signal) => {
    report("Starting gdb and reading symbols");
    signal.addEventListener("abort", () => void vscode.debug.stopDebugging(session));
    return attached;
  });
  const end = (): void => {
    finish();
    context.debugSessions.delete(session);
  };
  return {
    onDidSendMessage: ({ command }: { command?: string }) => {
      if (command === "attach") finish();
    },
    onWillStopSession: end,
    onError: end,
  };
}

/** What stands in for a launch.json. `prepare` names it after its VM. */
function configuration(vm?: string): vscode.DebugConfiguration {
  return { type: TYPE, request: "attach", name: "", vm };
}

/** Does all that is slow or needs the user, so that the adapter only has to start gdb. */
async function prepare(
  context: Context,
  given: vscode.DebugConfiguration,
): Promise<vscode.DebugConfiguration | undefined> {
  requireTrust();
  const target = parseTarget(given);
  const { vms } = await context.backend.api.listVms({});
  const vm = await chooseVm(vms, target.vm);
  const pid = await attachAndChooseProcess(context, vm, target);
  if (sessionsOn(context, vm).some(({ configuration }) => configuration.pid === pid)) {
    void vscode.window.showInformationMessage(`You are already debugging ${plain(vm.name)}.`);
    await vscode.commands.executeCommand("workbench.view.debug");
    return undefined;
  }
  return {
    ...given,
    name: given.name || plain(vm.name),
    vm: vm.id,
    pid,
    process: undefined,
    workspaceFolders: vscode.workspace.workspaceFolders?.map((folder) => folder.uri.fsPath) ?? [],
  };
}

async function attachAndChooseProcess(context: Context, vm: Vm, target: Target): Promise<number> {
  const { api } = context.backend;
  const debuggee = await withProgress(`Attaching to ${vm.name}`, async (report, signal) => {
    for await (const { stage } of api.attach({ vm: vm.id, waitIfPaused: true }, { signal }))
      report(stage);
    if (target.pid !== undefined) return { pid: target.pid };
    report("Finding the function");
    const { processes } = await api.listProcesses({ vm: vm.id }, { signal });
    return findDebuggee(processes, target.process);
  });
  return "pid" in debuggee ? debuggee.pid : (await pickProcess(debuggee.choices)).pid;
}

function adapter(
  { backend }: Context,
  session: vscode.DebugSession,
): vscode.DebugAdapterDescriptor {
  const args = backend.args("dap", String(session.configuration.vm));
  const cwd = session.workspaceFolder?.uri.fsPath;
  return new vscode.DebugAdapterExecutable(backend.program, args, { cwd });
}
