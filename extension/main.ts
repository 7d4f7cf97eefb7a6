import * as vscode from "vscode";
import { registerCommands } from "./commands";
import { Context } from "./context";
import { registerDebugger } from "./debugger";
import { registerFailurePages } from "./failure-pages";
import { registerJsDebug } from "./js-debug";

export function activate(extension: vscode.ExtensionContext): void {
  const context = new Context(extension.asAbsolutePath("dist/grapnel"));
  extension.subscriptions.push(
    context,
    ...registerCommands(context),
    registerDebugger(context),
    registerJsDebug(context),
    registerFailurePages(),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (!change.affectsConfiguration("grapnel.host")) return;
      for (const name of context.watched) context.endWatch(name);
      context.connect();
    }),
  );
  context.connect();
}
