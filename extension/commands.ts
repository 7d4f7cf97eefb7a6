import * as vscode from "vscode";
import { chooseHost } from "./choose-host";
import type { Context } from "./context";
import { openCore, saveCore } from "./cores";
import { attachWith, catchFailure, saveEvent, showThreadDump } from "./debug-actions";
import { startDebugging, stopDebugging } from "./debug-sessions";
import { showFailure } from "./failure-pages";
import { hold, release, sendEvent, setTraffic } from "./holds";
import { dismissFailure, followLogs } from "./log-actions";
import { chooseVm } from "./pickers";
import { withProgress } from "./progress";
import type { Subject } from "./rows";
import { startBackend } from "./serve";
import { openTerminal } from "./terminal";
import { requireTrust } from "./trust";
import { unwatch, watch, watchForPattern } from "./watch";

/** From the palette, the subject is empty. */
type Command = (context: Context, subject: Subject) => unknown;

const COMMANDS: Record<string, Command> = {
  attachDebugger: (_context, { vm }) => startDebugging({ vm }),
  attachWith: (context, { vm }) => attachWith(context, vm),
  catchFailure: (context, { vm }) => catchFailure(context, vm),
  saveEvent,
  showThreadDump: (context, { vm }) => showThreadDump(context, vm),
  saveCore: (context, { vm }) => saveCore(context, vm),
  openCore,
  openTerminal: async (context, { vm }) =>
    openTerminal(context.backend, await chooseVm(context, vm)),
  detach,
  followLogs,
  showFailure,
  dismissFailure,
  watch,
  watchForPattern,
  unwatch,
  hold,
  holdLonger: hold,
  release,
  leaveTraffic: (context, subject) => setTraffic(context, subject, false),
  joinTraffic: (context, subject) => setTraffic(context, subject, true),
  sendEvent,
  startBackend,
  reconnect: (context) => context.connect(),
  chooseHost,
  showLog: (context) => context.log.show(),
};

const NEED_NO_TRUST = ["showFailure", "unwatch", "reconnect", "chooseHost", "showLog"];

export function registerCommands(context: Context): vscode.Disposable[] {
  return Object.entries(COMMANDS).map(([name, run]) =>
    vscode.commands.registerCommand(`grapnel.${name}`, (argument: unknown) =>
      context.attempt(() => {
        if (!NEED_NO_TRUST.includes(name)) requireTrust();
        return run(context, typeof argument === "string" ? context.tree.subject(argument) : {});
      }),
    ),
  );
}

async function detach(context: Context, subject: Subject): Promise<void> {
  const vm = await chooseVm(context, subject.vm, "is attached", (vm) => vm.attached);
  await withProgress(`Detaching from ${vm.name}`, async (_report, signal) => {
    // Otherwise VS Code would report the end of the debugger as a crash.
    await stopDebugging(context, vm);
    await context.backend.api.detach({ vm: vm.id }, { signal });
  });
}
