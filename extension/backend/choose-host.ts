import * as vscode from "vscode";

const CHOICES = [
  { label: "$(device-desktop) This Machine", description: "its backend's socket", host: "" },
  {
    label: "$(cloud) Kubernetes",
    description: "the current context of your kubeconfig",
    host: "k8s://",
  },
  { label: "$(remote) SSH Hosts…", description: "one or several" },
];

export async function chooseHost(): Promise<void> {
  const choice = await vscode.window.showQuickPick(CHOICES, { placeHolder: "Where are your VMs?" });
  const host = choice && (choice.host ?? (await askForSshHosts()));
  if (host === undefined) return;
  await vscode.workspace
    .getConfiguration("grapnel")
    .update("host", host, vscode.ConfigurationTarget.Global);
}

async function askForSshHosts(): Promise<string[] | undefined> {
  const prompt = "Give each as [user@]host[:port]. ssh must log in without a prompt.";
  const text = await vscode.window.showInputBox({ prompt, placeHolder: "kvm-1, me@kvm-2:2222" });
  return text?.match(/[^\s,]+/g)?.map((host) => (host.includes("://") ? host : `ssh://${host}`));
}
