import { existsSync } from "node:fs";
import * as vscode from "vscode";
import { registerCommands } from "./commands";
import { Context } from "./context";
import { registerDebugger } from "./debug/debugger";
import { registerJsDebug } from "./debug/js-debug";
import { registerFailurePages } from "./failures/pages";
import { SCHEME } from "./files/file-system";
import { registerFrameLinks } from "./profile/profile";
import { registerTerminals } from "./terminal/terminals";

export function activate(extension: vscode.ExtensionContext): void {
  const context = new Context(extension.asAbsolutePath("dist/grapnel"), extension.workspaceState);
  extension.subscriptions.push(
    context,
    ...registerCommands(context),
    registerDebugger(context),
    registerJsDebug(context),
    registerFailurePages(),
    registerFrameLinks(context),
    registerTerminals(context),
    vscode.workspace.registerFileSystemProvider(SCHEME, context.files, { isCaseSensitive: true }),
    vscode.workspace.onDidChangeTextDocument(({ document }) => {
      if (document.uri.scheme === SCHEME) context.onSight();
    }),
    vscode.window.onDidChangeWindowState(() => context.onSight()),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (!change.affectsConfiguration("grapnel.host")) return;
      for (const name of context.watched) context.endWatch(name);
      context.connect();
    }),
  );
  void vscode.commands.executeCommand("setContext", "grapnel.lacksKvm", !existsSync("/dev/kvm"));
}
