// `grapnel profile` takes the samples.
import { randomUUID } from "node:crypto";
import * as vscode from "vscode";
import type { Context } from "../context";
import { attachAndChooseProcess } from "../debug/debugger";
import { locate } from "../failures/details";
import { openAt, openInGuest } from "../files/actions";
import { chooseVm } from "../ui/pickers";
import { withProgress } from "../ui/progress";
import { plain } from "../ui/text";
import type { Subject } from "../view/rows";
import { drawPage, type Frame, hottestLine, parseStacks } from "./flame-graph";

const LINK_COMMAND = "grapnel.followFrame";

/** What the links on the open pages do, by page and link. */
const pages = new Map<string, (() => unknown)[]>();

export function registerFrameLinks(context: Context): vscode.Disposable {
  return vscode.commands.registerCommand(LINK_COMMAND, (page: string, link: number) =>
    context.attempt(() => pages.get(page)?.[link]?.()),
  );
}

export async function profile(context: Context, subject: Subject): Promise<void> {
  const vm = await chooseVm(context, subject.vm);
  const pid = await attachAndChooseProcess(context, vm, subject);
  const { output } = await withProgress(`Profiling ${vm.name} for 10 seconds`, (_report, signal) =>
    context.backend.run(["profile", `--pid=${pid}`, vm.id], { signal }),
  );
  const [top, title, page] = [parseStacks(output), plain(`Profile of ${vm.name}`), randomUUID()];
  const options = {
    enableCommandUris: [LINK_COMMAND],
    enableFindWidget: true,
    localResourceRoots: [],
  };
  const panel = vscode.window.createWebviewPanel(
    "grapnel.profile",
    title,
    vscode.ViewColumn.Active,
    options,
  );
  panel.onDidDispose(() => pages.delete(page));

  const open = async (frame: Frame): Promise<void> => {
    const [path, line] = [frame.path ?? "", hottestLine(frame)];
    const local = (await locate(context.backend, vm, [path])).get(path);
    if (local) await openAt(local, line);
    else await openInGuest(context, [{ vm: vm.id, pid, name: vm.name }], path, line);
  };
  const zoom = (shown: Frame): void => {
    const links: (() => unknown)[] = [];
    pages.set(page, links);
    panel.webview.html = drawPage(title, top, shown, (action, frame) => {
      const index = links.push(() => ({ open, zoom })[action](frame)) - 1;
      return `command:${LINK_COMMAND}?${encodeURIComponent(JSON.stringify([page, index]))}`;
    });
  };
  zoom(top);
}
