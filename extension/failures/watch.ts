// Attach on failure. `grapnel watch` does the work.
import * as vscode from "vscode";
import type { Context } from "../context";
import { pickFunction } from "../ui/pickers";
import { plain } from "../ui/text";
import type { Subject } from "../view/rows";
import { warn } from "./holds";

interface Catch {
  readonly vm: { readonly id: string; readonly name: string; readonly hold: object | null };
  readonly failure: { readonly headline: string };
}

const ACTIONS = new Map([
  ["Attach Debugger", "grapnel.attachDebugger"],
  ["Show Failure", "grapnel.showFailure"],
  ["Release", "grapnel.release"],
]);

export async function watch(context: Context, subject: Subject, pattern = ""): Promise<void> {
  const name = subject.function ?? (await pickFunction(context));
  const { signal } = context.startWatch(name);
  // The space keeps a name that begins with a dash from being an option.
  const command = ["watch", "--json", ...(pattern ? [`--pattern=${pattern}`] : []), ` ${name}`];
  const running = context.backend.run(command, { signal });
  const { output, warnings } = await running.finally(
    () => signal.aborted || context.endWatch(name),
  );

  const { vm, failure } = JSON.parse(output) as Catch;
  warn(vm.name, warnings);
  const state = vm.hold ? "is held and attached" : "is attached";
  const message = plain(`${vm.name} has failed, and ${state}: ${failure.headline}`);
  const buttons = [...ACTIONS.keys()].filter((button) => button !== "Release" || vm.hold);
  const chosen = ACTIONS.get((await vscode.window.showErrorMessage(message, ...buttons)) ?? "");
  if (chosen) await vscode.commands.executeCommand(chosen, vm.id);
}

export async function watchForPattern(context: Context, subject: Subject): Promise<void> {
  const name = subject.function ?? (await pickFunction(context));
  const prompt =
    "Attach to the next replica that logs a line which matches this regular expression";
  const pattern = await vscode.window.showInputBox({ prompt, placeHolder: "timed? ?out" });
  if (pattern) await watch(context, { function: name }, pattern);
}

export function unwatch(context: Context, subject: Subject): void {
  for (const name of subject.function ? [subject.function] : context.watched)
    context.endWatch(name);
}
