// What a session does beyond the Debug Adapter Protocol.
import { basename } from "node:path";
import * as vscode from "vscode";
import type { Context } from "../context";
import { chooseSavePath, pickRuntime } from "../ui/pickers";
import { plain } from "../ui/text";
import { activeSession, sessionOn, startDebugging, vmInQuestion } from "./sessions";

export async function attachWith(context: Context, wanted?: string): Promise<void> {
  const vm = await vmInQuestion(context, wanted);
  await startDebugging({ vm: vm.id, runtime: await pickRuntime() });
}

export async function catchFailure(context: Context, wanted?: string): Promise<void> {
  await (await sessionOn(context, wanted)).customRequest("grapnel/catchFailure");
}

export async function saveEvent(): Promise<void> {
  const session = activeSession();
  if (!session) throw new Error("Stop an invocation in the debugger first.");
  const event = await textFrom(session, "grapnel/invocationEvent");
  const file = await chooseSavePath("Save Invocation Event", "event.json", session.workspaceFolder);
  await vscode.workspace.fs.writeFile(file, Buffer.from(event));
  // Opened as JSON, a `$schema` in the guest's text would make the editor fetch that address.
  void vscode.window.showInformationMessage(plain(`Saved ${basename(file.fsPath)}.`));
}

export async function showThreadDump(context: Context, wanted?: string): Promise<void> {
  const content = await textFrom(await sessionOn(context, wanted), "grapnel/threadDump");
  const document = await vscode.workspace.openTextDocument({ content, language: "plaintext" });
  await vscode.window.showTextDocument(document);
}

async function textFrom(session: vscode.DebugSession, request: string): Promise<string> {
  const { text } = (await session.customRequest(request)) as { text: unknown };
  if (typeof text !== "string") throw new Error("The debugger's answer is no text.");
  return text;
}
