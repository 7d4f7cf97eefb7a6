import { homedir } from "node:os";
import * as vscode from "vscode";
import manifest from "../../package.json";
import type { Context } from "../context";
import type { Process, Vm } from "../generated/grapnel_pb";
import { iconOf } from "../view/rows";
import { icon } from "../view/tree";
import { functionOf, hardware } from "../view/vms";
import { plain } from "./text";

/** The VM that `wanted` names or, without that, the user's pick of those that have the `quality`. */
export async function chooseVm(
  context: Context,
  wanted?: string,
  quality = "is running",
  hasIt: (vm: Vm) => boolean = () => true,
): Promise<Vm> {
  if (wanted !== undefined) return context.backend.api.getVm({ vm: wanted });
  const vms = (await context.vms()).filter(hasIt);
  if (vms.length === 0) throw new Error(`No VM ${quality}.`);
  return pick("Select a VM", vms, (vm) => ({
    label: plain(vm.name),
    description: plain([vm.host, `pid ${vm.pid}`, hardware(vm)].filter(Boolean).join(" · ")),
    iconPath: icon(iconOf(vm)),
  }));
}

export function chooseFailedVm(context: Context, wanted?: string): Promise<Vm> {
  return chooseVm(context, wanted, "has failed lately", (vm) => vm.failures.length > 0);
}

/** One that is scaled to zero has to be typed. */
export async function pickFunction(context: Context): Promise<string> {
  const names = [...new Set((await context.vms()).map(functionOf)), undefined];
  const name =
    (await pick("Select a function", names, (name) => ({ label: plain(name ?? "Another…") }))) ??
    (
      await vscode.window.showInputBox({ prompt: "The function's name, or NAMESPACE/NAME" })
    )?.trim();
  if (!name) throw new vscode.CancellationError();
  return name;
}

export function pickProcess(processes: readonly Process[]): Promise<Process> {
  return pick("Select the process", processes, (process) => ({
    label: plain(process.command.join(" ") || process.name),
    description: `pid ${process.pid}${process.function ? " · function" : ""}`,
  }));
}

/** Keep the guest's words to labels: hovers render descriptions and details as Markdown. */
export async function pick<T>(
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
