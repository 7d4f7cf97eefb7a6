import * as vscode from "vscode";
import type { BackendState } from "./backend";
import { changedIds, layOut, type Row, type Subject } from "./rows";
import { plain } from "./text";
import { isFailing } from "./vms";

const RED = new vscode.ThemeColor("list.errorForeground");

/** Only a file decoration can colour a label, so failing rows pose as this file. */
const FAILING = vscode.Uri.from({ scheme: "grapnel-state", path: "/failing" });

/** The "Lambda VMs" view. Its elements are the ids of rows. */
export class VmTree implements vscode.TreeDataProvider<string>, vscode.Disposable {
  private rows = layOut([], [], new Set());
  private readonly changed = new vscode.EventEmitter<string[] | undefined>();
  readonly onDidChangeTreeData = this.changed.event;

  private readonly view = vscode.window.createTreeView("grapnel.vms", { treeDataProvider: this });
  private readonly colours = vscode.window.registerFileDecorationProvider({
    provideFileDecoration: (uri) =>
      uri.scheme === FAILING.scheme
        ? new vscode.FileDecoration(undefined, undefined, RED)
        : undefined,
  });

  show(state: BackendState, watched: ReadonlySet<string>): void {
    const { vms = [], unreachable = [] } = state.kind === "connected" ? state : {};
    const rows = layOut(vms, unreachable, watched);
    const ids = changedIds(this.rows, rows);
    this.rows = rows;
    if (ids?.length !== 0) this.changed.fire(ids);

    const failing = vms.filter(isFailing).length;
    this.view.badge = failing > 0 ? { value: failing, tooltip: `${failing} failing` } : undefined;
    // Welcome content is fixed in the manifest, so it cannot name a cause.
    this.view.message = state.kind === "failed" ? plain(state.reason) : undefined;
    void vscode.commands.executeCommand("setContext", "grapnel.backend", state.kind);
  }

  /** What a command's argument is about. It is a row's id, or a name from a key binding. */
  subject(argument: string): Subject {
    return this.rows.byId.get(argument)?.subject ?? { vm: argument, function: argument };
  }

  getChildren(parent?: string): string[] {
    return [
      ...(parent === undefined ? this.rows.top : (this.rows.byId.get(parent)?.children ?? [])),
    ];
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

function item(row: Row): vscode.TreeItem {
  const { None, Collapsed, Expanded } = vscode.TreeItemCollapsibleState;
  const folded = row.subject.vm === undefined ? Expanded : Collapsed;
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
  if (row.subject.failure !== undefined) {
    item.command = { command: "grapnel.showFailure", title: "Show Failure", arguments: [row.id] };
  }
  return item;
}
