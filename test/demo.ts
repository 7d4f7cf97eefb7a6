// Sample VMs under a stream of requests, some of which hit a bug, with VS Code open on them.
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import { functions, markedLine, missing, startHost, type Vm, type VmOptions } from "./lab";
import { exitOnSignals, untilInterrupted } from "./lab/command-line";
import { type Editor, startDesktopEditor, startEditor } from "./lab/editor";
import { which } from "./lab/process";

// Debian's own kernel is a download, where the lab's other one is minutes of compiling.
const kernel = "debian";
const hypervisor = missing("firecracker") ? "qemu" : "firecracker";

/** Every `failEvery`th request hits the function's bug. */
const VMS: (VmOptions & { failEvery: number })[] = [
  { name: "checkout", function: "rust", hypervisor, kernel, failEvery: 4 },
  { name: "payroll", function: "python", hypervisor, kernel, failEvery: 5 },
  { name: "postage", function: "node", hypervisor, kernel, failEvery: 6 },
  { name: "telemetry", function: "c", kernel, failEvery: Infinity },
];

const PAUSE_MS = 2000;
/** Some hours' worth, so that a forgotten demo does not fill its logs for ever. */
const REQUESTS = 10_000;

/** One request at a time, so that none pile up behind a breakpoint. */
async function sendRequests(vm: Vm, failEvery: number, signal: AbortSignal): Promise<void> {
  try {
    for (let count = 1; count <= REQUESTS; count++) {
      await vm.invoke(vm.sample[count % failEvery === 0 ? "bad" : "good"].event);
      await sleep(PAUSE_MS, undefined, { signal });
    }
  } catch (error) {
    if (!signal.aborted) console.error(`${vm.name} no longer answers: ${String(error)}`);
  }
}

async function openEditor(backend: string): Promise<Editor> {
  const options = { workspace: functions, settings: { "grapnel.host": backend } };
  const hasDisplay = Boolean(process.env.DISPLAY || process.env.WAYLAND_DISPLAY);
  const code = which("code");
  // The desktop editor refuses to run as root, and under Remote-SSH `code` is only a relay.
  if (code && hasDisplay && process.getuid?.() !== 0 && !code.includes("remote-cli")) {
    return startDesktopEditor(code, options);
  }

  const password = randomBytes(8).toString("hex");
  const editor = await startEditor({ ...options, password });
  console.log(`\nOpen ${editor.url}\nThe password is ${password}`);
  if (hasDisplay && which("xdg-open")) {
    spawn("xdg-open", [editor.url], { stdio: "ignore", detached: true }).unref();
  }
  return editor;
}

function explain({ name, sample }: Vm, backend: string): void {
  console.log(`
1. Open the Grapnel view in the activity bar, and see "${name}" turn red.
2. Set a breakpoint at ${sample.source}:${markedLine(sample, "bad-value")}
3. Click Attach Debugger on its row, and look at "${sample.bad.variable}" when it stops.
4. On any other red row, click Catch Next Failure.

From a shell: dist/grapnel --host ${backend} shell ${name}
Ctrl-C ends the demo.`);
}

async function main(): Promise<void> {
  exitOnSignals();
  const ending = new AbortController();
  const host = await startHost();
  let editor: Editor | undefined;
  try {
    const vms: Vm[] = [];
    for (const options of VMS) {
      console.log(`==> Booting ${options.name}`);
      const vm = await host.startVm(options);
      void sendRequests(vm, options.failEvery, ending.signal);
      vms.push(vm);
    }
    console.log("==> Starting the backend");
    const { address } = await host.startBackend();
    console.log("==> Starting VS Code");
    editor = await openEditor(address);
    if (vms[0]) explain(vms[0], address);
    await untilInterrupted();
  } finally {
    ending.abort();
    await Promise.all([editor?.stop(), host.stop()]);
  }
}

void main();
