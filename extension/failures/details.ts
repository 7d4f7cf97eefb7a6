import * as vscode from "vscode";
import type { Backend } from "../backend/backend";
import type { Failure, Frame, Vm } from "../generated/grapnel_pb";

export interface Details {
  readonly failure: Failure;
  /** The frames whose files are in the workspace, innermost first. */
  readonly places: readonly { readonly frame: Frame; readonly location: vscode.Location }[];
}

/** The failure with this id or else the newest, with all its lines. */
export async function fetchDetails(backend: Backend, vm: Vm, id?: string): Promise<Details> {
  const { failures } = await backend.api.listFailures({ vm: vm.id });
  const failure = failures.find((failure) => id === undefined || failure.id === id);
  if (!failure) throw new Error(`${vm.name} has no such failure any more.`);

  const files = await locate(
    backend,
    vm,
    failure.frames.map(({ path }) => path),
  );
  const places = failure.frames.flatMap((frame) => {
    const file = files.get(frame.path);
    const start = new vscode.Position(Math.max(frame.line, 1) - 1, 0);
    return file ? [{ frame, location: new vscode.Location(file, start) }] : [];
  });
  return { failure, places };
}

/** The workspace's file for each of the guest's paths that has one. */
export async function locate(
  backend: Backend,
  vm: Vm,
  paths: string[],
): Promise<Map<string, vscode.Uri>> {
  const folders = (vscode.workspace.workspaceFolders ?? []).map(
    ({ uri }) => `--folder=${uri.fsPath}`,
  );
  if (folders.length === 0 || paths.length === 0) return new Map();
  const { output } = await backend.run([
    "locate",
    `--function=${vm.function}`,
    ...folders,
    "--",
    ...paths,
  ]);
  const files = Object.entries(JSON.parse(output) as Record<string, string>);
  return new Map(files.map(([path, file]) => [path, vscode.Uri.file(file)]));
}
