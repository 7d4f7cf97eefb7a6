// A failure as a read-only document, whose frames are links.
import * as vscode from "vscode";
import type { Context } from "../context";
import { chooseFailedVm } from "../ui/pickers";
import { printable } from "../ui/text";
import type { Subject } from "../view/rows";
import { times } from "../view/vms";
import { type Details, fetchDetails } from "./details";

const SCHEME = "grapnel-failure";
/** Above the failure's own text. */
const HEADING_LINES = 2;

const pages = new Map<string, Details & { heading: string }>();

export function registerFailurePages(): vscode.Disposable {
  return vscode.Disposable.from(
    vscode.workspace.registerTextDocumentContentProvider(SCHEME, {
      provideTextDocumentContent(uri) {
        const page = pages.get(uri.query);
        // The editor would link these to files of this machine.
        const text = page?.failure.text.replaceAll("file:///", "/") ?? "";
        return page ? `${page.heading}\n\n${text}\n` : "This failure is gone.\n";
      },
    }),
    vscode.languages.registerDocumentLinkProvider({ scheme: SCHEME }, { provideDocumentLinks }),
  );
}

export async function showFailure(context: Context, subject: Subject): Promise<void> {
  const vm = await chooseFailedVm(context, subject.vm);
  const details = await fetchDetails(context.backend, vm, subject.failure);
  const { id, count, lastSeenMs } = details.failure;
  const last = new Date(Number(lastSeenMs)).toLocaleString();
  const heading = printable(`${vm.name} failed like this ${times(count)}, last on ${last}.`);
  const query = [vm.id, id, count].join(" ");
  pages.set(query, { ...details, heading });
  const path = `/${printable(vm.name).replaceAll("/", " ")} failure.log`;
  await vscode.window.showTextDocument(vscode.Uri.from({ scheme: SCHEME, path, query }));
}

function provideDocumentLinks(document: vscode.TextDocument): vscode.DocumentLink[] {
  return (pages.get(document.uri.query)?.places ?? []).flatMap(({ frame, location }) => {
    if (HEADING_LINES + frame.textLine >= document.lineCount) return [];
    const { range, firstNonWhitespaceCharacterIndex } = document.lineAt(
      HEADING_LINES + frame.textLine,
    );
    const words = range.with(range.start.translate(0, firstNonWhitespaceCharacterIndex));
    return new vscode.DocumentLink(words, location.uri.with({ fragment: `L${frame.line}` }));
  });
}
