// What can be done to one instance of a function, apart from debugging it.
import { basename } from "node:path";
import * as vscode from "vscode";
import type { Context } from "../context";
import { stopDebugging } from "../debug/sessions";
import type { Vm } from "../generated/grapnel_pb";
import { chooseVm } from "../ui/pickers";
import { withProgress } from "../ui/progress";
import { plain } from "../ui/text";
import type { Subject } from "../view/rows";

const STEP_SECONDS = 30 * 60;

export async function hold(context: Context, subject: Subject): Promise<void> {
  const vm = await chooseVm(context, subject.vm, "can be held", (vm) => vm.canHold);
  const left = Math.max(0, Number(vm.hold?.untilMs ?? 0) - Date.now()) / 1000;
  const seconds = Math.round(left) + STEP_SECONDS;
  const { warnings } = await context.backend.api.hold({ vm: vm.id, seconds });
  if (!vm.hold) warn(vm.name, warnings);
}

export async function setTraffic(
  context: Context,
  subject: Subject,
  inTraffic: boolean,
): Promise<void> {
  const fits = (vm: Vm): boolean =>
    vm.canLeaveTraffic && (vm.hold?.inTraffic ?? true) !== inTraffic;
  const vm = await chooseVm(
    context,
    subject.vm,
    inTraffic ? "is out of traffic" : "can leave traffic",
    fits,
  );
  const { warnings } = await context.backend.api.hold({ vm: vm.id, inTraffic });
  if (!vm.hold) warn(vm.name, warnings);
}

export async function release(context: Context, subject: Subject): Promise<void> {
  const vm = await chooseVm(context, subject.vm, "is held", (vm) => vm.hold !== undefined);
  await withProgress(`Releasing ${vm.name}`, async (_report, signal) => {
    await stopDebugging(context, vm);
    await context.backend.api.release({ vm: vm.id }, { signal });
  });
}

export async function sendEvent(context: Context, subject: Subject): Promise<void> {
  const vm = await chooseVm(context, subject.vm);
  const defaultUri = vscode.workspace.workspaceFolders?.[0]?.uri;
  const [event] = (await vscode.window.showOpenDialog({ title: "Send Event", defaultUri })) ?? [];
  if (!event) return;
  const title = `Waiting for ${vm.name} to answer ${basename(event.fsPath)}`;
  const { output } = await withProgress(title, (_report, signal) =>
    // An error that the function answers with is an answer like any other.
    context.backend.run(["invoke", vm.id, `--event=${event.fsPath}`], {
      signal,
      outputSuffices: true,
    }),
  );
  const answer = await vscode.workspace.openTextDocument({
    content: output,
    language: "plaintext",
  });
  await vscode.window.showTextDocument(answer);
}

/** Says what can still end a VM that is held or attached. */
export function warn(name: string, warnings: readonly string[]): void {
  if (warnings.length === 0) return;
  void vscode.window.showWarningMessage(
    plain(`${name} can still end: ${warnings.join("; ")}.`),
    "OK",
  );
}
