import { basename } from "node:path";
import * as vscode from "vscode";
import type { Context } from "../context";
import { chooseSavePath } from "../ui/pickers";
import { withProgress } from "../ui/progress";
import { plain } from "../ui/text";
import { attachAndChooseProcess } from "./debugger";
import { sessionOf, startDebugging, vmInQuestion } from "./sessions";

export async function saveCore(context: Context, wanted?: string): Promise<void> {
  const vm = await vmInQuestion(context, wanted);
  const name = `${vm.name.replace(/[^\p{L}\p{N}_-]/gu, "_")}.core`;
  // Not in the workspace, where the function's secrets could be committed.
  const path = (await chooseSavePath("Save Core Dump", name)).fsPath;
  // A process has one tracer, so while it is under debug only its debugger can stop it.
  const session = sessionOf(context, vm);
  const pid = session ? undefined : await attachAndChooseProcess(context, vm, {});
  await withProgress(`Saving a core dump of ${vm.name}`, async (_report, signal) => {
    if (session) await session.customRequest("grapnel/saveCore", { path });
    else await context.backend.run(["core", `--pid=${pid}`, "--", vm.id, path], { signal });
  });
  if (await vscode.window.showInformationMessage(plain(`Saved ${basename(path)}.`), "Open")) {
    await startDebugging({ core: path });
  }
}

export async function openCore(): Promise<void> {
  const [folder] =
    (await vscode.window.showOpenDialog({
      title: "Open Core Dump",
      canSelectFiles: false,
      canSelectFolders: true,
    })) ?? [];
  if (folder) await startDebugging({ core: folder.fsPath });
}
