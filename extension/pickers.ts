import { homedir } from "node:os";
import * as vscode from "vscode";
import manifest from "../package.json";
import type { Process, Vm } from "./generated/grapnel_pb";
import { plain } from "./text";
import { icon } from "./tree";
import { findVm, hardware } from "./vms";

/** The VM that `wanted` names or, without that, the one that the user picks. */
export async function chooseVm(vms: readonly Vm[], wanted?: string): Promise<Vm> {
  if (wanted !== undefined) return findVm(vms, wanted);
  if (vms.length === 0) throw new Error("No VMs are running on this host.");
  return pick("Select a VM", vms, (vm) => ({
    label: plain(vm.name),
    description: plain(`pid ${vm.pid} · ${hardware(vm)}`),
    iconPath: icon(vm),
  }));
}

export function pickProcess(processes: readonly Process[]): Promise<Process> {
  return pick("Select the process to debug", processes, (process) => ({
    label: plain(process.command.join(" ") || process.name),
    description: `pid ${process.pid}${process.function ? " · function" : ""}`,
  }));
}

/** Keep the guest's words to labels: hovers render descriptions and details as Markdown. */
async function pick<T>(
  placeHolder: string,
  values: readonly T[],
  describe: (value: T) => vscode.QuickPickItem,
): Promise<T> {
  const items = values.map((value) => ({ ...describe(value), value }));
  // A picker can follow a slow attach, and a stray click should not throw that wait away.
  const options = { placeHolder, matchOnDescription: true, ignoreFocusOut: true };
  const picked = await vscode.window.showQuickPick(items, options);
  if (!picked) throw new vscode.CancellationError();
  return picked.value;
}

/** The manifest lists them, for launch.json. */
export function pickRuntime(): Promise<string> {
  const { runtime } =
    manifest.contributes.debuggers[0]?.configurationAttributes.attach.properties ?? {};
  return pick("Select the debugger", runtime?.enum ?? [], (name) => ({
    label: name,
    description: runtime?.enumDescriptions[runtime.enum.indexOf(name)],
  }));
}

/** Suggests `folder`, or else the home directory. */
export async function chooseSavePath(
  title: string,
  name: string,
  folder?: vscode.WorkspaceFolder,
): Promise<vscode.Uri> {
  const defaultUri = vscode.Uri.joinPath(folder?.uri ?? vscode.Uri.file(homedir()), name);
  const path = await vscode.window.showSaveDialog({ title, defaultUri });
  if (!path) throw new vscode.CancellationError();
  return path;
}
