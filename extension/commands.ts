import * as vscode from "vscode";
import { attach, detach } from "./backend/attach";
import { chooseHost } from "./backend/choose-host";
import { copyTrouble, loadKvm, runDoctor, startBackend } from "./backend/mends";
import type { Context } from "./context";
import { attachWith, catchFailure, saveEvent, showThreadDump } from "./debug/actions";
import { openCore, saveCore } from "./debug/cores";
import { startDebugging } from "./debug/sessions";
import { dismissFailure, followLogs } from "./failures/actions";
import { hold, release, sendEvent, setTraffic } from "./failures/holds";
import { showFailure } from "./failures/pages";
import { unwatch, watch, watchForPattern } from "./failures/watch";
import { browseFiles, browseGuest, download, setWritable, upload } from "./files/actions";
import type { FileNode } from "./files/tree";
import { profile } from "./profile/profile";
import { openTerminal } from "./terminal/terminals";
import { chooseVm } from "./ui/pickers";
import { requireTrust } from "./ui/trust";
import { forwardPort, openPort, stopPort } from "./view/ports";
import type { Subject } from "./view/rows";

/** From the palette, the subject is empty. A row of "Guest Files" gives a node instead. */
type Command = (context: Context, subject: Subject, node?: FileNode) => unknown;

const COMMANDS: Record<string, Command> = {
  attachDebugger: (_context, { vm, pid }) => startDebugging({ vm, pid }),
  attachWith: (context, { vm }) => attachWith(context, vm),
  catchFailure: (context, { vm }) => catchFailure(context, vm),
  saveEvent,
  showThreadDump: (context, { vm }) => showThreadDump(context, vm),
  saveCore: (context, { vm }) => saveCore(context, vm),
  openCore,
  profile,
  openTerminal,
  openTerminalHere: openTerminal,
  attach: async (context, { vm }) => attach(context, await chooseVm(context, vm)),
  detach,
  browseFiles,
  browseGuest,
  allowWriting: (context, _subject, node) => setWritable(context, node, true),
  forbidWriting: (context, _subject, node) => setWritable(context, node, false),
  download: (context, _subject, node) => download(context, node),
  upload: (context, _subject, node) => upload(context, node),
  refreshFiles: ({ files, fileTree }) => {
    files.refresh();
    fileTree.refresh();
  },
  closeFolder: ({ fileTree }, _subject, node) => node && fileTree.close(node),
  forwardPort,
  openPort,
  stopPort,
  followLogs,
  showFailure,
  dismissFailure,
  watch: (context, subject) => watch(context, subject),
  watchForPattern,
  unwatch,
  hold,
  holdLonger: hold,
  release,
  leaveTraffic: (context, subject) => setTraffic(context, subject, false),
  joinTraffic: (context, subject) => setTraffic(context, subject, true),
  sendEvent,
  filter,
  clearFilter: (context) => context.setFilter(""),
  startBackend,
  doctor: runDoctor,
  loadKvm,
  copyTrouble,
  reconnect: (context) => context.connect(),
  chooseHost,
  showLog: (context) => context.log.show(),
};

const NEED_NO_TRUST = [
  "showFailure",
  "unwatch",
  "filter",
  "clearFilter",
  "doctor",
  "copyTrouble",
  "reconnect",
  "chooseHost",
  "showLog",
];

export function registerCommands(context: Context): vscode.Disposable[] {
  return Object.entries(COMMANDS).map(([name, run]) =>
    vscode.commands.registerCommand(
      `grapnel.${name}`,
      (argument?: string | FileNode | vscode.Uri) =>
        context.attempt(() => {
          if (!NEED_NO_TRUST.includes(name)) requireTrust();
          context.start();
          if (typeof argument === "string") return run(context, context.tree.subject(argument));
          return run(
            context,
            {},
            argument instanceof vscode.Uri ? { uri: argument, isDirectory: false } : argument,
          );
        }),
    ),
  );
}

/** The view follows each key. */
async function filter(context: Context): Promise<void> {
  const value = context.tree.filter;
  const chosen = await vscode.window.showInputBox({
    value,
    prompt:
      'Show the VMs that fit all these words: a name, host or error, or "failing", "attached" or "held"',
    validateInput: (text) => {
      context.setFilter(text);
      return undefined;
    },
  });
  context.setFilter(chosen ?? value);
}
