import * as vscode from "vscode";
import type { BackendState } from "../backend/backend";
import { plain } from "../ui/text";
import { actionRow } from "./guest-rows";
import { changedIds, type Extras, layOut, type Row, rowsOf, type Subject } from "./rows";
import { isFailing, matches } from "./vms";

const RED = new vscode.ThemeColor("list.errorForeground");

/** Only a file decoration can colour a label, so failing rows pose as this file. */
const FAILING = vscode.Uri.from({ scheme: "grapnel-state", path: "/failing" });

/** The "Lambda VMs" view. Its elements are the ids of rows. */
export class VmTree implements vscode.TreeDataProvider<string>, vscode.Disposable {
  filter = "";
  private rows = rowsOf([]);
  private readonly unfolded = new Set<string>();
  private readonly changed = new vscode.EventEmitter<string[] | undefined>();
  readonly onDidChangeTreeData = this.changed.event;

  private readonly view = vscode.window.createTreeView("grapnel.vms", {
    treeDataProvider: this,
    showCollapseAll: true,
  });
  private readonly colours = vscode.window.registerFileDecorationProvider({
    provideFileDecoration: (uri) =>
      uri.scheme === FAILING.scheme
        ? new vscode.FileDecoration(undefined, undefined, RED)
        : undefined,
  });

  /** `onSight` is called when the user has come to see more of the view, or less. */
  constructor(private readonly onSight: () => void) {
    this.view.onDidChangeVisibility(onSight);
    this.view.onDidExpandElement(({ element }) => {
      this.unfolded.add(element);
      onSight();
    });
    this.view.onDidCollapseElement(({ element }) => {
      this.unfolded.delete(element);
      onSight();
    });
  }

  get isVisible(): boolean {
    return this.view.visible;
  }

  showsInside(vm: string): boolean {
    return this.isVisible && this.unfolded.has(vm);
  }

  show(state: BackendState, extras: Extras, isLocal: boolean): void {
    const { vms = [], unreachable = [], warnings = [] } = state.kind === "connected" ? state : {};
    const shown = vms.filter((vm) => matches(vm, this.filter));
    const isFilteredOut = shown.length === 0 && vms.length > 0;
    const rows =
      state.kind === "failed"
        ? rowsOf(mends(state.lacks, isLocal))
        : isFilteredOut
          ? rowsOf([actionRow("Clear Filter", "clear-all", "clearFilter")])
          : layOut(shown, unreachable, extras);
    const ids = changedIds(this.rows, rows);
    this.rows = rows;
    if (ids?.length !== 0) this.changed.fire(ids);

    const failing = vms.filter(isFailing).length;
    this.view.badge = failing > 0 ? { value: failing, tooltip: `${failing} failing` } : undefined;
    // Welcome content is fixed in the manifest, so it cannot name a cause.
    const messages = [
      ...(state.kind === "failed" ? [state.reason] : warnings),
      ...(this.filter ? [`${shown.length} of ${vms.length} VMs fit "${this.filter}"`] : []),
    ];
    this.view.message = plain(messages.map(sentence).join(" ")) || undefined;
    void vscode.commands.executeCommand("setContext", "grapnel.backend", state.kind);
    void vscode.commands.executeCommand("setContext", "grapnel.filtered", this.filter !== "");
  }

  /** What a command's argument is about. It is a row's id, or a name from a key binding. */
  subject(argument: string): Subject {
    return this.rows.byId.get(argument)?.subject ?? { vm: argument, function: argument };
  }

  getChildren(parent?: string): string[] {
    if (parent !== undefined) return [...(this.rows.byId.get(parent)?.children ?? [])];
    setImmediate(this.onSight);
    return [...this.rows.top];
  }

  getTreeItem(id: string): vscode.TreeItem {
    const row = this.rows.byId.get(id);
    // A VM can end between `getChildren` and this call; another refresh is then on its way.
    return row ? item(row) : new vscode.TreeItem("");
  }

  dispose(): void {
    vscode.Disposable.from(this.colours, this.view, this.changed).dispose();
  }
}

export function icon(name: string): vscode.ThemeIcon {
  return new vscode.ThemeIcon(name, name === "error" ? RED : undefined);
}

function sentence(text: string): string {
  return `${text.charAt(0).toUpperCase()}${text.slice(1).replace(/\.$/, "")}.`;
}

function mends(lacks: string | undefined, isLocal: boolean): Row[] {
  return [
    ...(lacks === "kvm" && isLocal ? [actionRow("Load KVM", "vm", "loadKvm")] : []),
    ...(lacks ? [actionRow("Copy This for the Operator", "copy", "copyTrouble")] : []),
    actionRow("Try Again", "refresh", "reconnect"),
    actionRow("Run Doctor", "checklist", "doctor"),
    actionRow("Choose Another Host", "gear", "chooseHost"),
  ];
}

function item(row: Row): vscode.TreeItem {
  const { None, Collapsed, Expanded } = vscode.TreeItemCollapsibleState;
  const folded = row.traits.includes("vm") ? Collapsed : Expanded;
  const item = new vscode.TreeItem(plain(row.label), row.children.length > 0 ? folded : None);
  item.id = row.id;
  item.description = plain(row.description);
  item.tooltip = row.tooltip.map(plain).join("\n");
  item.iconPath = icon(row.icon);
  item.resourceUri = row.isRed ? FAILING : undefined;
  item.contextValue = row.traits.filter(Boolean).join(" ");
  item.accessibilityInformation = {
    label: plain(`${row.label}, ${row.state}, ${row.description}`),
  };
  if (row.command)
    item.command = { command: `grapnel.${row.command}`, title: "", arguments: [row.id] };
  return item;
}
