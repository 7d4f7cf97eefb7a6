// The extension in real VS Code, against real guests.
import assert from "node:assert/strict";
import { mkdtemp, readFile, symlink, writeFile } from "node:fs/promises";
import { userInfo } from "node:os";
import { basename, join } from "node:path";
import { test, type TestContext } from "node:test";

import { expectText, markedLine, missing, serveSsh, type Vm, type VmOptions } from "../lab";
import { Workbench } from "./editor-page";
import { assertAnswers, Rig } from "./rig";

const hypervisor = missing("firecracker") ? "qemu" : "firecracker";
const rig = new Rig();

const startVm = (t: TestContext, options: VmOptions): Promise<Vm> =>
  rig.vm(t, { hypervisor, ...options });

/** Sends bad requests, one at a time, until `done`. Resolves when the last has been answered. */
async function sendBadRequests(vm: Vm, done: AbortSignal): Promise<void> {
  while (!done.aborted) assert.equal((await vm.invoke(vm.sample.bad.event)).status, 500);
}

test("a failing function is debugged at a click, and answers afterwards", async (t) => {
  t.diagnostic(`hypervisor: ${hypervisor}`);
  const ui = await Workbench.start(t, rig.backend.address);
  await startVm(t, { name: "ambient-light", function: "c" });
  const vm = await startVm(t, { name: "checkout" });
  const { bad, source } = vm.sample;
  const [file, line] = [basename(source), markedLine(vm.sample, "bad-value")];
  const order = async (): Promise<string[]> =>
    (await ui.rowNames()).filter((name) => ["ambient-light", vm.name].includes(name));

  await assertAnswers(vm);
  await ui.row(vm.name, "running").waitFor();
  assert.deepEqual(await order(), ["ambient-light", vm.name]);

  await vm.invoke(bad.event);
  await ui.row(vm.name, "failing").getByText(bad.error).waitFor();
  await ui.waitUntilRed(vm.name);
  assert.deepEqual(await order(), [vm.name, "ambient-light"]);
  await ui.screenshot("failing");

  await ui.moveViewAside();
  await ui.openFile(file, line);
  await ui.setBreakpoint();
  await ui.clickRowButton(vm.name, "Attach Debugger");
  await ui.debugConsole(`Attached to ${vm.sample.name}`).waitFor();

  const stopped = new AbortController();
  const requests = sendBadRequests(vm, stopped.signal);
  await Promise.race([ui.frameAt(file, line).waitFor(), requests]);
  stopped.abort();
  assert.equal(await ui.variable(bad.variable), bad.value);

  await ui.clickRowButton(vm.name, "Open Terminal");
  await ui.terminal(/grapnel:.*#/).waitFor();
  await ui.typeInTerminal("ls /var/lib/vmsh; grep State /proc/$(pidof checkout)/status");
  await ui.terminal(/function +init.*tracing stop/).waitFor();
  await ui.row(vm.name).hover();
  await ui.screenshot("breakpoint");

  await ui.clickRowButton(vm.name, "Detach");
  await ui.debugToolBar.waitFor({ state: "hidden" });
  await ui.row(vm.name).getByText("attached").waitFor({ state: "hidden" });
  await requests;
  await assertAnswers(vm);
});

test("one click catches a Python failure, whose event is saved; then a breakpoint", async (t) => {
  const ui = await Workbench.start(t, rig.backend.address);
  const vm = await startVm(t, { name: "payroll", function: "python" });
  const [{ bad }, file] = [vm.sample, basename(vm.sample.source)];
  await ui.moveViewAside();
  await ui.clickRowButton(vm.name, "Catch Next Failure");
  await ui.debugConsole("Waiting for the next invocation that fails").waitFor();
  await assertAnswers(vm);

  const failing = vm.invoke(bad.event);
  await ui.frameAt(file, markedLine(vm.sample, "fails")).waitFor();
  assert.equal(await ui.variable("pay"), "-30000");
  await ui.row(vm.name).hover();
  await ui.screenshot("python-failure");
  const saved = join(rig.host.state, "event.json");
  await ui.debugToolBar.getByRole("button", { name: "Save Invocation Event" }).click();
  await ui.answerDialog(saved, "logs");
  await ui.notification("Saved event.json").waitFor();
  assert.deepEqual(JSON.parse(await readFile(saved, "utf8")), bad.event);
  await ui.debugToolBar.getByRole("button", { name: "Continue" }).click();
  assert.equal((await failing).status, 500);

  const line = markedLine(vm.sample, "bad-value");
  await ui.openFile(file, line);
  await ui.setBreakpoint();
  const stopped = new AbortController();
  const requests = sendBadRequests(vm, stopped.signal);
  await Promise.race([ui.frameAt(file, line).waitFor(), requests]);
  stopped.abort();
  assert.equal(await ui.variable(bad.variable), bad.value);
  await ui.debugToolBar.getByRole("button", { name: "Step Over" }).click();
  await ui.frameAt(file, line + 1).waitFor();
  await ui.debugToolBar.getByRole("button", { name: "Disconnect" }).click();
  await requests;
  await assertAnswers(vm);
});

test("a failure opens with its frames, and its line offers the debugger", async (t) => {
  const ui = await Workbench.start(t, rig.backend.address);
  const vm = await startVm(t, { name: "payroll-7", function: "python" });
  await vm.invoke(vm.sample.bad.event);
  await ui.row("payroll", "function").getByText("1 of 1 replica failing").waitFor();
  await ui.row(vm.name, "failing").click();
  await ui.view.getByRole("treeitem", { name: ", failure," }).click();
  await ui.page.getByText(/failed.like.this.once/).waitFor();
  await ui.screenshot("failure-page");
  await ui.followLink(basename(vm.sample.source));
  await ui.statusBar.getByText(`Ln ${markedLine(vm.sample, "fails")},`).waitFor();
  await ui.squiggle.first().waitFor();
  await ui.lens(/Failed.once/).waitFor();
  await ui.screenshot("failure-lens");
  await ui.lens(/Attach.Debugger/).click();
  await ui.debugToolBar.waitFor();
});

test("the user picks among several functions, saves a core, and opens it after Stop", async (t) => {
  const ui = await Workbench.start(t, rig.backend.address);
  const vm = await startVm(t, { name: "two-functions", function: "c", ssh: true });
  const decoy = rig.host.spawn([...vm.ssh(), "_HANDLER=decoy exec cat"]);
  t.after(() => decoy.kill());
  decoy.stdin.write("up\n");
  await expectText(decoy.stdout, /up/);
  const [file, line] = [basename(vm.sample.source), markedLine(vm.sample, "bad-value")];

  await ui.openFile(file, line);
  await ui.setBreakpoint();
  await ui.run("Grapnel: Attach Debugger");
  await ui.pick(vm.name);
  await ui.choice(/cat.*function/).waitFor();
  await ui.screenshot("process-picker");
  await ui.pick(vm.sample.name);
  await ui.debugConsole(`Attached to ${vm.sample.name}`).waitFor();

  const stopped = new AbortController();
  const requests = sendBadRequests(vm, stopped.signal);
  await Promise.race([ui.frameAt(file, line).waitFor(), requests]);
  stopped.abort();

  await ui.run("Grapnel: Save Core Dump");
  await ui.answerDialog(join(rig.host.state, "stop.core"), "logs");
  await ui.notification("Saved stop.core").waitFor();
  await ui.debugToolBar.getByRole("button", { name: "Disconnect" }).click();
  await requests;
  await assertAnswers(vm);

  await ui.debugToolBar.waitFor({ state: "hidden" });
  await ui.run("Grapnel: Open Core Dump");
  await ui.answerDialog(join(rig.host.state, "stop.core/"), "root");
  await ui.frameAt(file, line).waitFor();
  assert.equal(await ui.variable(vm.sample.bad.variable), vm.sample.bad.value);
});

test("over ssh, terminals are independent and follow their size", async (t) => {
  const { url, env } = await serveSsh(rig.host);
  const ui = await Workbench.start(t, url, env);
  const vm = await startVm(t, { name: "remote" });

  await ui.clickRowButton(vm.name, "Open Terminal");
  await ui.terminal(/Attaching to remote.*Reading the guest kernel.*grapnel:.*#/).waitFor();
  await ui.typeInTerminal("mark=größe; echo $mark-${#mark}");
  await ui.terminal("größe-5").waitFor();

  await ui.clickRowButton(vm.name, "Open Terminal");
  await ui.terminal("größe").waitFor({ state: "hidden" });
  await ui.terminal(/grapnel:.*#/).waitFor();
  await ui.typeInTerminal("while sleep 1; do echo mark=${mark:-unset} $(stty size); done");
  await ui.terminal("mark=unset").waitFor();
  const rows = await ui.maximizeTerminal();
  await ui.terminal(new RegExp(`unset ${rows} `)).waitFor();
});

test("a paused VM is waited for, and its name stays plain text", async (t) => {
  const ui = await Workbench.start(t, rig.backend.address);
  const name = "$(bug)[x](command:x)";
  const vm = await startVm(t, { name, hypervisor: "qemu" });
  await vm.pause();

  // Zero-width spaces keep the name from being read as markup.
  const shown = name.replaceAll("(", "\u200b(");
  await ui.row(shown, "paused").waitFor();
  await ui.clickRowButton(shown, "Open Terminal");
  await ui.terminal(/paused; attaching when it next runs/).waitFor();
  await ui.clickRowButton(shown, "Attach Debugger");
  await ui.notification("paused").waitFor();
  assert.equal(await ui.notification("paused").getByRole("link").count(), 0);
  await ui.notification("paused").getByRole("button", { name: "Cancel" }).click();
  await vm.resume();
  await ui.terminal(/grapnel:\/#/).waitFor();
});

test("without a backend, one is offered under sudo, and followed as it comes and goes", async (t) => {
  const directory = await mkdtemp(join(rig.host.state, "no backend; "));
  const socket = join(directory, "grapnel.sock");
  // The real sudo would start a backend on this machine, not on the lab's host.
  const sudo = '#!/bin/sh\nprintf "<%s>" "$@"; echo; echo "sudo: refused"; exit 1\n';
  await writeFile(join(directory, "sudo"), sudo, { mode: 0o755 });
  const ui = await Workbench.start(t, socket, { PATH: `${directory}:${process.env.PATH ?? ""}` });
  const vm = await startVm(t, { name: "waiting" });
  const start = ui.view.getByRole("button", { name: "Start Backend" });

  await start.click();
  const words = ["serve", "--socket", socket, "--allow", userInfo().username];
  await ui.terminal(`/dist/grapnel><${words.join("><")}>`).waitFor();
  await ui.terminal(/sudo: refused.*Press Enter/).waitFor();
  await ui.screenshot("no-backend");

  const second = await rig.host.startBackend({ socket: "/run/grapnel/second.sock" });
  await symlink(second.address, socket);
  await ui.row(vm.name, "running").waitFor();

  await second.stop();
  await ui.row(vm.name).waitFor({ state: "hidden" });
  await rig.host.startBackend({ socket: "/run/grapnel/second.sock" });
  await ui.row(vm.name, "running").waitFor();
});
