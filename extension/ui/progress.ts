import * as vscode from "vscode";
import { plain } from "./text";

/** Runs `work` under a notification that shows its stage and can cancel it. */
export async function withProgress<T>(
  title: string,
  work: (report: (stage: string) => void, signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const location = vscode.ProgressLocation.Notification;
  const options = { location, title: plain(title), cancellable: true };
  return vscode.window.withProgress(options, async (progress, token) => {
    const cancel = new AbortController();
    token.onCancellationRequested(() => cancel.abort());
    try {
      return await work((stage) => progress.report({ message: plain(stage) }), cancel.signal);
    } catch (error) {
      throw token.isCancellationRequested ? new vscode.CancellationError() : error;
    }
  });
}
