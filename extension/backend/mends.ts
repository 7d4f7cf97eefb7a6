// The buttons of a view that is empty or broken.
import { userInfo } from "node:os";
import * as vscode from "vscode";
import type { Context } from "../context";
import { runInTerminal } from "../ui/run-in-terminal";
import type { Subject } from "../view/rows";
import { isNoBackend } from "./errors";

/**
 * Starts a backend as root in a terminal, so that the user sees the command and gives any password
 * to sudo alone. The view connects by itself once the socket appears.
 */
export async function startBackend(context: Context): Promise<void> {
  const { backend } = context;
  if (backend.host.kind === "remote") {
    throw new Error(
      `To start a backend, run "sudo grapnel serve" on each host of ${backend.host.address}.`,
    );
  }
  const absent = await backend.api.listVms({}).then(() => false, isNoBackend);
  if (!absent) throw new Error(`Something already listens at ${backend.host.address}.`);

  const serve = ["serve", "--socket", backend.host.address, "--allow", userInfo().username];
  context.backendTerminal?.dispose();
  context.backendTerminal = runInTerminal("Grapnel Backend", "server-process", [
    "sudo",
    backend.program,
    ...serve,
  ]);
}

export function runDoctor({ backend }: Context, { vm }: Subject): void {
  runInTerminal("Grapnel Doctor", "checklist", [
    backend.program,
    ...backend.args("doctor", ...(vm ? [vm] : [])),
  ]);
}

export function loadKvm(): void {
  runInTerminal("Load KVM", "vm", ["sudo", "sh", "-c", "modprobe kvm_intel || modprobe kvm_amd"]);
}

export async function copyTrouble({ trouble, backend }: Context): Promise<void> {
  await vscode.env.clipboard.writeText(
    `Grapnel at ${backend.host.address} says: ${trouble?.reason ?? ""}`,
  );
  vscode.window.setStatusBarMessage("Copied. Send it to whoever runs the backend.", 5000);
}
