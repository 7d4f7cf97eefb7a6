import { basename, posix } from "node:path";
import * as vscode from "vscode";
import { attach } from "../backend/attach";
import { runUsher } from "../backend/usher";
import type { Context } from "../context";
import { attachAndChooseProcess } from "../debug/debugger";
import { chooseSavePath, chooseVm } from "../ui/pickers";
import { withProgress } from "../ui/progress";
import { plain } from "../ui/text";
import type { Subject } from "../view/rows";
import { guestUri, INIT, type Root, rootOf, SCHEME } from "./file-system";
import type { FileNode } from "./tree";

/** Opens the function's code, or a process's whole root. */
export async function browseFiles(context: Context, subject: Subject): Promise<void> {
  const vm = await chooseVm(context, subject.vm);
  const pid = await attachAndChooseProcess(context, vm, subject);
  const report = await runUsher(context.backend, vm.id, ["describe", String(pid)]);
  const facts = JSON.parse(report.toString()) as {
    directory: string;
    environment: { LAMBDA_TASK_ROOT?: string };
  };
  const path = subject.pid ? "/" : (facts.environment.LAMBDA_TASK_ROOT ?? facts.directory);
  await context.fileTree.open(
    guestUri({ vm: vm.id, pid, name: `${vm.name}, pid ${pid}` }, posix.resolve("/", path)),
  );
}

export async function browseGuest(context: Context, subject: Subject): Promise<void> {
  const vm = await chooseVm(context, subject.vm);
  await attach(context, vm);
  await context.fileTree.open(guestUri({ vm: vm.id, pid: INIT, name: vm.name }, "/"));
}

/** Opens the path in the first of the roots that has it. */
export async function openInGuest(
  context: Context,
  roots: Root[],
  path: string,
  line = 1,
): Promise<void> {
  for (const uri of roots.map((root) => guestUri(root, posix.resolve("/", path)))) {
    const found = await context.files.stat(uri).catch((error: unknown) => {
      if ((error as vscode.FileSystemError).code !== "FileNotFound") throw error;
    });
    if (!found) continue;
    if (found.type & vscode.FileType.Directory) return context.fileTree.open(uri);
    return openAt(uri, line);
  }
  throw new Error(`Neither your workspace nor the VM has ${path}.`);
}

export async function openAt(uri: vscode.Uri, line: number): Promise<void> {
  const start = new vscode.Position(Math.max(line, 1) - 1, 0);
  await vscode.commands.executeCommand("vscode.open", uri, {
    selection: new vscode.Range(start, start),
  });
}

export async function setWritable(
  context: Context,
  node: FileNode | undefined,
  isWritable: boolean,
): Promise<void> {
  const uri = uriOf(node);
  const question = plain(`Allow writing to the files of ${rootOf(uri).name}?`);
  const detail = "A save changes the running VM at once. This lasts until the window closes.";
  if (
    isWritable &&
    !(await vscode.window.showWarningMessage(question, { modal: true, detail }, "Allow Writing"))
  )
    return;
  context.files.setWritable(uri, isWritable);
  context.fileTree.refresh();
}

export async function download(context: Context, node?: FileNode): Promise<void> {
  const uri = uriOf(node);
  const to = await chooseSavePath("Download", posix.basename(uri.path) || "root");
  await copy(context, uri, inGuest(uri), to.fsPath);
  void vscode.window.showInformationMessage(plain(`Saved ${basename(to.fsPath)}.`));
}

export async function upload(context: Context, node?: FileNode): Promise<void> {
  const uri = uriOf(node);
  context.files.requireWritable(uri);
  const files = await vscode.window.showOpenDialog({ title: "Upload", canSelectMany: true });
  for (const file of files ?? []) await copy(context, uri, file.fsPath, inGuest(uri));
  context.fileTree.refresh();
}

async function copy(
  { backend }: Context,
  uri: vscode.Uri,
  from: string,
  to: string,
): Promise<void> {
  await withProgress(`Copying ${basename(from)}`, (_report, signal) =>
    backend.run(["cp", `--pid=${rootOf(uri).pid}`, "--", from, to], { signal }),
  );
}

function inGuest(uri: vscode.Uri): string {
  return `${rootOf(uri).vm}:${uri.path}`;
}

/** From the palette, it is the file in the editor. */
function uriOf(node?: FileNode): vscode.Uri {
  const uri = node?.uri ?? vscode.window.activeTextEditor?.document.uri;
  if (uri?.scheme !== SCHEME) throw new Error('Open a file of a VM first, with "Browse Files".');
  return uri;
}
