import * as vscode from "vscode";

/** Guards whatever gives root in a VM or on the host. Listing VMs needs no trust. */
export function requireTrust(): void {
  if (!vscode.workspace.isTrusted) {
    throw new Error('Grapnel needs a trusted workspace. Run "Manage Workspace Trust" to trust it.');
  }
}
