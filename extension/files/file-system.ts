// The files in a guest process's root, as a file system.
import * as vscode from "vscode";
import { messageOf } from "../backend/errors";
import { runUsher } from "../backend/usher";
import type { Context } from "../context";
import { plain } from "../ui/text";
import { requireTrust } from "../ui/trust";

export const SCHEME = "grapnel";
/** The process whose root is the guest's own. */
export const INIT = 1;
const NEW_FILE_MODE = 0o644;
const ERRORS = new Map([
  ["2", "FileNotFound"],
  ["17", "FileExists"],
  ["20", "FileNotADirectory"],
] as const);

/** Whose files. It is a URI's query, where the manifest's formatter finds the name. */
export interface Root {
  readonly vm: string;
  readonly pid: number;
  readonly name: string;
}

interface Entry {
  readonly name: string;
  readonly kind: "file" | "directory" | "other";
  readonly size: number;
  readonly modified_ms: number;
}

export function guestUri({ vm, pid, name }: Root, path: string): vscode.Uri {
  return vscode.Uri.from({ scheme: SCHEME, path, query: JSON.stringify({ vm, pid, name }) });
}

export function rootOf(uri: vscode.Uri): Root {
  return JSON.parse(uri.query) as Root;
}

export class GuestFiles implements vscode.FileSystemProvider {
  /** The ids of VMs. It is not stored, so each window begins read-only. */
  private readonly writable = new Set<string>();
  private readonly changed = new vscode.EventEmitter<vscode.FileChangeEvent[]>();
  readonly onDidChangeFile = this.changed.event;

  constructor(private readonly context: Context) {}

  isWritable(uri: vscode.Uri): boolean {
    return this.writable.has(rootOf(uri).vm);
  }

  setWritable(uri: vscode.Uri, isWritable: boolean): void {
    this.writable[isWritable ? "add" : "delete"](rootOf(uri).vm);
    this.refresh();
  }

  /** The VMs that have a file with unsaved changes. */
  get unsaved(): string[] {
    const edited = vscode.workspace.textDocuments.filter(
      ({ uri, isDirty }) => isDirty && uri.scheme === SCHEME,
    );
    return edited.map(({ uri }) => rootOf(uri).vm);
  }

  /** The guest announces no change, so this makes the open editors look again. */
  refresh(): void {
    const open = vscode.workspace.textDocuments.filter(({ uri }) => uri.scheme === SCHEME);
    this.changed.fire(open.map(({ uri }) => ({ type: vscode.FileChangeType.Changed, uri })));
  }

  async stat(uri: vscode.Uri): Promise<vscode.FileStat> {
    const entry = JSON.parse((await this.ask("stat", uri)).toString()) as Entry;
    const permissions = this.isWritable(uri) ? undefined : vscode.FilePermission.Readonly;
    return {
      type: typeOf(entry),
      size: entry.size,
      mtime: entry.modified_ms,
      ctime: 0,
      permissions,
    };
  }

  async readDirectory(uri: vscode.Uri): Promise<[string, vscode.FileType][]> {
    const entries = JSON.parse((await this.ask("list", uri)).toString()) as Entry[];
    return entries.map((entry) => [entry.name, typeOf(entry)]);
  }

  readFile(uri: vscode.Uri): Promise<Uint8Array> {
    return this.ask("read", uri);
  }

  async writeFile(uri: vscode.Uri, content: Uint8Array): Promise<void> {
    this.requireWritable(uri);
    await this.ask("write", uri, [content.length, NEW_FILE_MODE], content);
  }

  async createDirectory(uri: vscode.Uri): Promise<void> {
    this.requireWritable(uri);
    await this.ask("mkdir", uri);
  }

  delete(): never {
    throw vscode.FileSystemError.NoPermissions(
      "Use a terminal in the VM to remove or rename files.",
    );
  }

  rename(): never {
    return this.delete();
  }

  watch(): vscode.Disposable {
    return vscode.Disposable.from();
  }

  requireWritable(uri: vscode.Uri): void {
    if (this.isWritable(uri)) return;
    throw vscode.FileSystemError.NoPermissions(
      'The VM\'s files are read-only until you run "Allow Writing".',
    );
  }

  private async ask(
    verb: string,
    uri: vscode.Uri,
    numbers: number[] = [],
    input?: Uint8Array,
  ): Promise<Buffer> {
    const [{ backend }, { vm, pid }] = [this.context, rootOf(uri)];
    try {
      requireTrust();
      return await runUsher(backend, vm, [verb, pid, uri.path, ...numbers].map(String), input);
    } catch (error) {
      const number = /\(os error (\d+)\)$/.exec(messageOf(error))?.[1];
      throw vscode.FileSystemError[ERRORS.get(number as "2") ?? "Unavailable"](
        plain(messageOf(error)),
      );
    }
  }
}

function typeOf({ kind }: Entry): vscode.FileType {
  const { File, Directory, Unknown } = vscode.FileType;
  return { file: File, directory: Directory, other: Unknown }[kind];
}
