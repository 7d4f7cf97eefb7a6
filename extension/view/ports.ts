// Forwarded ports. `grapnel forward` does the work.
import * as vscode from "vscode";
import type { Context } from "../context";
import { attachAndChooseProcess } from "../debug/debugger";
import { chooseVm, pick } from "../ui/pickers";
import { plain } from "../ui/text";
import type { Subject } from "./rows";

export interface Port {
  readonly vm: string;
  readonly guestPort: number;
  /** On the machine that the extension runs on. */
  readonly address: string;
  readonly forwarding: AbortController;
}

export async function forwardPort(context: Context, subject: Subject): Promise<void> {
  const vm = await chooseVm(context, subject.vm);
  const validateInput = (text: string): string | undefined =>
    /^\s*[1-9]\d*\s*$/.test(text) && Number(text) < 65536
      ? undefined
      : "Give a port from 1 to 65535.";
  const guestPort = Number(
    await vscode.window.showInputBox({
      prompt: "The function's port",
      value: "8080",
      validateInput,
    }),
  );
  if (!guestPort) return;
  const pid = await attachAndChooseProcess(context, vm, subject);

  const forwarding = new AbortController();
  const onOutput = (line: string): void => {
    const address = line.trim();
    context.setPorts([...context.ports, { vm: vm.id, guestPort, address, forwarding }]);
    const news = plain(`Port ${guestPort} of ${vm.name} is at ${address}.`);
    void vscode.window
      .showInformationMessage(news, "Open in Browser")
      .then((chosen) => chosen && openPort(context, { address }));
  };
  try {
    await context.backend.run(["forward", `--pid=${pid}`, vm.id, `0:${guestPort}`], {
      signal: forwarding.signal,
      onOutput,
    });
  } catch (error) {
    if (!String(error).includes("the VM was detached")) throw error;
  } finally {
    context.setPorts(context.ports.filter((port) => port.forwarding !== forwarding));
  }
}

export async function openPort(context: Context, subject: Subject): Promise<void> {
  // Under Remote-SSH, VS Code carries it on to the user's machine.
  await vscode.env.openExternal(
    vscode.Uri.parse(`http://${(await choosePort(context, subject)).address}`),
  );
}

export async function stopPort(context: Context, subject: Subject): Promise<void> {
  (await choosePort(context, subject)).forwarding.abort();
}

async function choosePort({ ports }: Context, { address }: Subject): Promise<Port> {
  if (ports.length === 0) throw new Error("No port is forwarded.");
  const label = (port: Port): vscode.QuickPickItem => ({
    label: `Port ${port.guestPort}`,
    description: port.address,
  });
  return ports.find((port) => port.address === address) ?? pick("Select a port", ports, label);
}
