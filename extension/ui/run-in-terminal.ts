import * as vscode from "vscode";
import { plain } from "./text";

/**
 * Shows and runs its arguments, which the shell never parses. VS Code keeps the terminal through a
 * reload, but after a restart would run it again, unasked: hence the deadline. It also closes a
 * terminal whose program has ended, so this waits until the last lines have been read.
 */
const SCRIPT = `[ "$(date +%s)" -le "$0" ] || exit 0
printf "%s\\n" "$*"; "$@"; echo "Press Enter to close."; read -r _`;
const START_LIMIT_SECONDS = 30;

export function runInTerminal(name: string, icon: string, command: string[]): vscode.Terminal {
  const deadline = Math.round(Date.now() / 1000) + START_LIMIT_SECONDS;
  const terminal = vscode.window.createTerminal({
    name: plain(name),
    iconPath: new vscode.ThemeIcon(icon),
    shellPath: "/bin/sh",
    shellArgs: ["-c", SCRIPT, String(deadline), ...command],
  });
  terminal.show();
  return terminal;
}
