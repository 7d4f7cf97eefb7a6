import * as vscode from "vscode";
import type { BackendState } from "./backend";
import { type Vm, VmState } from "./generated/grapnel_pb";
import { plain } from "./text";
import { changedIds, hardware, isFailing, summary } from "./vms";

const RED = new vscode.ThemeColor("list.errorForeground");

/** Only a file decoration can colour a label, so failing rows pose as this file. */
const FAILING = vscode.Uri.from({ scheme: "grapnel-state", path: "/failing" });

/** The "Lambda VMs" view. Its elements are VM ids, which is what its buttons pass to commands. */
export class VmTree implements vscode.TreeDataProvider<string>, vscode.Disposable {
  private vms = new Map<string, Vm>();
  private readonly changed = new vscode.EventEmitter<string[] | undefined>();
  readonly onDidChangeTreeData = this.changed.event;

  private readonly view = vscode.window.createTreeView("grapnel.vms", { treeDataProvider: this });
  private readonly colours = vscode.window.registerFileDecorationProvider({
    provideFileDecoration: (uri) =>
      uri.scheme === FAILING.scheme
        ? new vscode.FileDecoration(undefined, undefined, RED)
        : undefined,
  });

  show(state: BackendState): void {
    const vms = state.kind === "connected" ? state.vms : [];
    const ids = changedIds([...this.vms.values()], vms);
    this.vms = new Map(vms.map((vm) => [vm.id, vm]));
    if (ids?.length !== 0) this.changed.fire(ids);

    const failing = vms.filter(isFailing).length;
    this.view.badge = failing > 0 ? { value: failing, tooltip: `${failing} failing` } : undefined;
    // Welcome content is fixed in the manifest, so it cannot name a cause.
    this.view.message = state.kind === "failed" ? plain(state.reason) : undefined;
    void vscode.commands.executeCommand("setContext", "grapnel.backend", state.kind);
  }

  getChildren(parent?: string): string[] {
    return parent === undefined ? [...this.vms.keys()] : [];
  }

  getTreeItem(id: string): vscode.TreeItem {
    const vm = this.vms.get(id);
    // A VM can end between `getChildren` and this call; another refresh is then on its way.
    return vm ? row(vm) : new vscode.TreeItem("");
  }

  dispose(): void {
    vscode.Disposable.from(this.colours, this.view, this.changed).dispose();
  }
}

export function icon(vm: Vm): vscode.ThemeIcon {
  if (isFailing(vm)) return new vscode.ThemeIcon("error", RED);
  return new vscode.ThemeIcon(vm.state === VmState.PAUSED ? "debug-pause" : "vm-running");
}

function row(vm: Vm): vscode.TreeItem {
  const state = VmState[vm.state].toLowerCase();
  const tooltip = [`${vm.name} is ${state}`, `${hardware(vm)}, pid ${vm.pid}`];
  if (vm.lastError) tooltip.push(`Last error: ${vm.lastError}`);

  const item = new vscode.TreeItem(plain(vm.name));
  item.id = vm.id;
  item.description = plain(summary(vm));
  item.tooltip = tooltip.map(plain).join("\n");
  item.iconPath = icon(vm);
  item.resourceUri = isFailing(vm) ? FAILING : undefined;
  item.contextValue = vm.attached ? "vm.attached" : "vm";
  item.accessibilityInformation = { label: plain(`${vm.name}, ${state}, ${summary(vm)}`) };
  return item;
}
