import { userInfo } from "node:os";
import * as vscode from "vscode";
import type { Context } from "./context";
import { isNoBackend } from "./errors";

/**
 * Shows and runs its arguments, which the shell never parses. VS Code closes a terminal whose
 * program has ended, so after a failure this waits until the cause has been read.
 */
const SHOW_AND_RUN = 'printf "%s\\n" "$*"; "$@" || { echo "Press Enter to close."; read -r _; }';

/**
 * Starts a backend as root in a terminal, so that the user sees the command and gives any password
 * to sudo alone. The view connects by itself once the socket appears.
 */
export async function startBackend(context: Context): Promise<void> {
  const { backend } = context;
  if (backend.host.kind === "remote") {
    throw new Error(
      `To start a backend, run "sudo grapnel serve" on each host of ${backend.host.address}.`,
    );
  }
  const absent = await backend.api.listVms({}).then(() => false, isNoBackend);
  if (!absent) throw new Error(`Something already listens at ${backend.host.address}.`);

  const serve = ["serve", "--socket", backend.host.address, "--allow", userInfo().username];
  context.backendTerminal?.dispose();
  context.backendTerminal = vscode.window.createTerminal({
    name: "Grapnel Backend",
    iconPath: new vscode.ThemeIcon("server-process"),
    shellPath: "/bin/sh",
    shellArgs: ["-c", SHOW_AND_RUN, "sh", "sudo", backend.program, ...serve],
    // Or else VS Code may run sudo again, unasked, when it next starts.
    isTransient: true,
  });
  context.backendTerminal.show();
}
