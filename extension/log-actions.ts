import * as vscode from "vscode";
import type { Context } from "./context";
import { chooseVm } from "./pickers";
import type { Subject } from "./rows";
import { plain } from "./text";

/** VS Code closes a terminal whose program has ended, and a dead VM's last lines matter most. */
const RUN_AND_LINGER = '"$@"; echo "The log has ended. Press Enter to close."; read -r _';

export async function followLogs(context: Context, subject: Subject): Promise<void> {
  const [{ backend }, vm] = [context, await chooseVm(context, subject.vm)];
  const logs = [backend.program, ...backend.args("logs", "--follow", vm.id)];
  const terminal = vscode.window.createTerminal({
    name: plain(`${vm.name} logs`),
    iconPath: new vscode.ThemeIcon("output"),
    shellPath: "/bin/sh",
    shellArgs: ["-c", RUN_AND_LINGER, "sh", ...logs],
    isTransient: true,
  });
  terminal.show();
}

export async function dismissFailure(context: Context, subject: Subject): Promise<void> {
  const vm = await chooseVm(
    context,
    subject.vm,
    "has failed lately",
    (vm) => vm.failures.length > 0,
  );
  await context.backend.api.dismissFailure({ vm: vm.id, id: subject.failure });
}
