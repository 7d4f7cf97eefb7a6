// Node is debugged by VS Code's own JavaScript debugger, as a child of the `grapnel` session.
import * as vscode from "vscode";
import type { Context } from "../context";
import { DEBUG_TYPE } from "./sessions";

export function registerJsDebug(context: Context): vscode.Disposable {
  return vscode.debug.onDidReceiveDebugSessionCustomEvent(({ session, event, body }) => {
    if (session.type !== DEBUG_TYPE || event !== "grapnel/inspector") return;
    void context.attempt(() => startChild(session, (body as { url: string }).url));
  });
}

/** Each session ends with the other, since the socket between them closes. */
async function startChild(parent: vscode.DebugSession, url: string): Promise<void> {
  let started = false;
  try {
    started = await vscode.debug.startDebugging(parent.workspaceFolder, attach(parent.name, url), {
      parentSession: parent,
      compact: true,
      consoleMode: vscode.DebugConsoleMode.MergeWithParent,
      lifecycleManagedByParent: true,
      suppressSaveBeforeStart: true,
    });
  } finally {
    if (!started) await vscode.debug.stopDebugging(parent);
  }
  if (!started) {
    throw new Error("Node needs the built-in extension JavaScript Debugger. Enable it, and retry.");
  }
}

/** The bridge gives local paths and inline maps, so js-debug has nothing to look for. */
function attach(name: string, websocketAddress: string): vscode.DebugConfiguration {
  return {
    type: "pwa-node",
    request: "attach",
    name,
    websocketAddress,
    autoAttachChildProcesses: false,
    attachExistingChildren: false,
    outFiles: [],
    resolveSourceMapLocations: null,
    sourceMapPathOverrides: {},
    pauseForSourceMap: true,
    // A local file that differs gets our warning, and keeps its breakpoints.
    enableContentValidation: false,
    skipFiles: ["<node_internals>/**"],
  };
}
