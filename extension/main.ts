import * as vscode from "vscode";
import { registerCommands } from "./commands";
import { Context } from "./context";
import { registerDebugger } from "./debugger";
import { registerJsDebug } from "./js-debug";

export function activate(extension: vscode.ExtensionContext): void {
  const context = new Context(extension.asAbsolutePath("dist/grapnel"));
  extension.subscriptions.push(
    context,
    ...registerCommands(context),
    registerDebugger(context),
    registerJsDebug(context),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("grapnel.host")) context.connect();
    }),
  );
  context.connect();
}
