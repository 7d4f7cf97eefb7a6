import { basename } from "node:path";
import * as vscode from "vscode";
import type { Context } from "../context";
import { warn } from "../failures/holds";
import type { Vm } from "../generated/grapnel_pb";
import { chooseVm, pickProcess } from "../ui/pickers";
import { withProgress } from "../ui/progress";
import { plain } from "../ui/text";
import { requireTrust } from "../ui/trust";
import { parseTarget, type Target } from "./configuration";
import { findDebuggee } from "./processes";
import { activeSession, configuration, DEBUG_TYPE, sessionsOn } from "./sessions";

export function registerDebugger(context: Context): vscode.Disposable {
  return vscode.Disposable.from(
    vscode.debug.registerDebugConfigurationProvider(DEBUG_TYPE, {
      // F5 without a launch.json gives an empty configuration.
      resolveDebugConfiguration: (_folder, given) => (given.type ? given : configuration()),
      resolveDebugConfigurationWithSubstitutedVariables: (_folder, given) =>
        context.attempt(() => prepare(context, given)),
    }),
    vscode.debug.registerDebugAdapterDescriptorFactory(DEBUG_TYPE, {
      createDebugAdapterDescriptor: (session) => adapter(context, session),
    }),
    vscode.debug.registerDebugAdapterTrackerFactory(DEBUG_TYPE, {
      createDebugAdapterTracker: (session) => track(context, session),
    }),
    // `debugType` would miss js-debug's sessions under ours.
    vscode.debug.onDidChangeActiveDebugSession(() => {
      const isLive = activeSession()?.configuration.vm !== undefined;
      void vscode.commands.executeCommand("setContext", "grapnel.debugging", isLive);
    }),
  );
}

/** Knows a session from before its debugger has attached, which takes a while, and shows that wait. */
function track(context: Context, session: vscode.DebugSession): vscode.DebugAdapterTracker {
  context.debugSessions.add(session);
  let finish = (): void => undefined;
  const attached = new Promise<void>((resolve) => (finish = resolve));
  void withProgress(`Debugging ${session.name}`, (report, signal) => {
    report("Starting the debugger");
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

/** Does all that is slow or needs the user, so that the adapter only has to start the debugger. */
async function prepare(
  context: Context,
  given: vscode.DebugConfiguration,
): Promise<vscode.DebugConfiguration | undefined> {
  requireTrust();
  context.start();
  const target = parseTarget(given);
  const workspaceFolders = vscode.workspace.workspaceFolders?.map(({ uri }) => uri.fsPath) ?? [];
  if (target.core !== undefined) {
    return {
      ...given,
      name: given.name || plain(basename(target.core)),
      vm: undefined,
      workspaceFolders,
    };
  }
  const vm = await chooseVm(context, target.vm);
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
    workspaceFolders,
  };
}

export async function attachAndChooseProcess(
  context: Context,
  vm: Vm,
  target: Target,
): Promise<number> {
  const { api } = context.backend;
  const debuggee = await withProgress(`Attaching to ${vm.name}`, async (report, signal) => {
    warn(vm.name, await context.backend.attach(vm, report, signal));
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
  const { core, vm } = parseTarget(session.configuration);
  const args = backend.args("dap", core === undefined ? String(vm) : `--core=${core}`);
  const cwd = session.workspaceFolder?.uri.fsPath;
  return new vscode.DebugAdapterExecutable(backend.program, args, { cwd });
}
