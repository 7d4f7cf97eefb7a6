// The "Guest Files" view in the explorer. A workspace folder would restart every extension, and
// would let a guest give the editor settings and tasks.
import { posix } from "node:path";
import * as vscode from "vscode";
import type { Context } from "../context";
import type { Vm } from "../generated/grapnel_pb";
import { plain } from "../ui/text";
import { rootOf } from "./file-system";

export interface FileNode {
  readonly uri: vscode.Uri;
  readonly isDirectory: boolean;
  readonly isTop?: boolean;
}

export class FileTree implements vscode.TreeDataProvider<FileNode>, vscode.Disposable {
  private tops: FileNode[] = [];
  private attached = new Set<string>();
  private readonly changed = new vscode.EventEmitter<undefined>();
  readonly onDidChangeTreeData = this.changed.event;
  private readonly view = vscode.window.createTreeView("grapnel.files", { treeDataProvider: this });

  constructor(private readonly context: Context) {}

  async open(uri: vscode.Uri): Promise<void> {
    const others = this.tops.filter((top) => top.uri.toString() !== uri.toString());
    await this.show([{ uri, isDirectory: true, isTop: true }, ...others]);
    await vscode.commands.executeCommand("grapnel.files.focus");
  }

  close(node: FileNode): Promise<void> {
    return this.show(this.tops.filter((top) => top !== node));
  }

  /** Drops the folders of the VMs that are no longer attached. */
  keepAttached(vms: readonly Vm[]): void {
    const attached = new Set(vms.filter((vm) => vm.attached).map(({ id }) => id));
    // A folder may be opened before the list shows that its VM is attached.
    const kept = this.tops.filter(
      ({ uri }) => attached.has(rootOf(uri).vm) || !this.attached.has(rootOf(uri).vm),
    );
    this.attached = attached;
    if (kept.length < this.tops.length) void this.show(kept);
  }

  refresh(): void {
    this.changed.fire(undefined);
  }

  async getChildren(parent?: FileNode): Promise<FileNode[]> {
    if (!parent) return this.tops;
    const entries = await this.context.attempt(() => this.context.files.readDirectory(parent.uri));
    const nodes = (entries ?? []).map(([name, type]) => ({
      uri: vscode.Uri.joinPath(parent.uri, name),
      isDirectory: (type & vscode.FileType.Directory) !== 0,
    }));
    return nodes.sort(
      (a, b) =>
        Number(b.isDirectory) - Number(a.isDirectory) || a.uri.path.localeCompare(b.uri.path),
    );
  }

  getTreeItem({ uri, isDirectory, isTop }: FileNode): vscode.TreeItem {
    const { None, Collapsed, Expanded } = vscode.TreeItemCollapsibleState;
    const access = this.context.files.isWritable(uri) ? "writable" : "read-only";
    const label = plain(isTop ? `${rootOf(uri).name}: ${uri.path}` : posix.basename(uri.path));
    const item = new vscode.TreeItem(label, isTop ? Expanded : isDirectory ? Collapsed : None);
    item.resourceUri = uri;
    item.tooltip = plain(uri.path);
    item.description = isTop && access;
    item.accessibilityInformation = { label };
    item.contextValue = [isTop && "top", isDirectory && "directory", access]
      .filter(Boolean)
      .join(" ");
    if (!isDirectory) item.command = { command: "vscode.open", title: "Open", arguments: [uri] };
    return item;
  }

  dispose(): void {
    vscode.Disposable.from(this.view, this.changed).dispose();
  }

  private async show(tops: FileNode[]): Promise<void> {
    this.tops = tops;
    this.refresh();
    await vscode.commands.executeCommand("setContext", "grapnel.browsing", tops.length > 0);
  }
}
