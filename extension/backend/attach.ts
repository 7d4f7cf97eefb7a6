import * as vscode from "vscode";
import type { Context } from "../context";
import { stopDebugging } from "../debug/sessions";
import { warn } from "../failures/holds";
import type { Vm } from "../generated/grapnel_pb";
import { chooseVm } from "../ui/pickers";
import { withProgress } from "../ui/progress";
import { plain } from "../ui/text";
import type { Subject } from "../view/rows";

export async function attach(context: Context, vm: Vm): Promise<void> {
  if (vm.attached) return;
  await withProgress(`Attaching to ${vm.name}`, async (report, signal) =>
    warn(vm.name, await context.backend.attach(vm, report, signal)),
  );
}

export async function detach(context: Context, subject: Subject): Promise<void> {
  const vm = await chooseVm(context, subject.vm, "is attached", (vm) => vm.attached);
  await withProgress(`Detaching from ${vm.name}`, async (_report, signal) => {
    // Otherwise VS Code would report the end of the debugger as a crash.
    await stopDebugging(context, vm);
    await context.backend.api.detach({ vm: vm.id }, { signal });
  });
}

/** Keeps the attached VMs in sight, and detaches one on a click. */
export class AttachedStatus implements vscode.Disposable {
  private readonly item = vscode.window.createStatusBarItem(
    "grapnel.attached",
    vscode.StatusBarAlignment.Left,
  );

  show(vms: readonly Vm[]): void {
    const names = vms.filter(({ attached }) => attached).map(({ name }) => plain(name));
    this.item.name = "Attached VMs";
    this.item.text = `$(plug) ${names.length > 1 ? `${names.length} VMs` : names.join()} attached`;
    this.item.tooltip = `Click to detach from one of: ${names.join(", ")}`;
    this.item.command = "grapnel.detach";
    this.item[names.length > 0 ? "show" : "hide"]();
  }

  dispose(): void {
    this.item.dispose();
  }
}
