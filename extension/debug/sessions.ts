import * as vscode from "vscode";
import type { Context } from "../context";
import type { Vm } from "../generated/grapnel_pb";
import { chooseVm } from "../ui/pickers";

export const DEBUG_TYPE = "grapnel";

/** Starts a session with what stands in for a launch.json, and says whether it has attached. */
export async function startDebugging(attributes: object): Promise<boolean> {
  const folder = vscode.workspace.workspaceFolders?.[0];
  return vscode.debug.startDebugging(folder, configuration(attributes));
}

/** The session gets its name when its VM is known. */
export function configuration(attributes: object = {}): vscode.DebugConfiguration {
  return { type: DEBUG_TYPE, request: "attach", name: "", ...attributes };
}

/** Disconnects every debugger from the VM. They were attached, so their processes run on. */
export async function stopDebugging(context: Context, vm: Vm): Promise<void> {
  await Promise.all(
    sessionsOn(context, vm).map(async (session) => vscode.debug.stopDebugging(session)),
  );
}

export function sessionsOn(context: Context, vm: Vm): vscode.DebugSession[] {
  return [...context.debugSessions].filter(({ configuration }) => configuration.vm === vm.id);
}

/** The session in front, or the one of ours that started it, as with js-debug's. */
export function activeSession(): vscode.DebugSession | undefined {
  let session = vscode.debug.activeDebugSession;
  while (session && session.type !== DEBUG_TYPE) session = session.parentSession;
  return session;
}

/** Of the VM's sessions, the one in front. */
export function sessionOf(context: Context, vm: Vm): vscode.DebugSession | undefined {
  const sessions = sessionsOn(context, vm);
  return sessions.find((own) => own === activeSession()) ?? sessions[0];
}

/** The VM that `wanted` names; without that, the one under debug, or else the user's pick. */
export function vmInQuestion(context: Context, wanted?: string): Promise<Vm> {
  const debugged = activeSession()?.configuration.vm as string | undefined;
  return chooseVm(context, wanted ?? debugged);
}

/** A session on that VM, which is started if there is none. */
export async function sessionOn(context: Context, wanted?: string): Promise<vscode.DebugSession> {
  const vm = await vmInQuestion(context, wanted);
  if (sessionsOn(context, vm).length === 0) await startDebugging({ vm: vm.id });
  const session = sessionOf(context, vm);
  // The user has been told why it did not start.
  if (!session) throw new vscode.CancellationError();
  return session;
}
