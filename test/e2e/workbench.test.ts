// What the installed extension offers beside the debugger. One window goes from step to step.
import assert from "node:assert/strict";
import { mkdir, mkdtemp, readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { test } from "node:test";

import { missing, quote, type Vm } from "../lab";
import { Workbench } from "./editor-page";
import { assertAnswers, Rig } from "./rig";

const hypervisor = missing("firecracker") ? "qemu" : "firecracker";
const AWKWARD = "größe <b>$x;.txt";
const rig = new Rig();

/** A PATH whose ssh leads to the lab's backend, and notes its pid. */
async function sshAs(user?: "bob"): Promise<{ PATH: string; pids: string }> {
  const bin = await mkdtemp(join(rig.host.state, "bin-"));
  const [pids, connect] = [join(bin, "pids"), rig.host.command(["grapnel", "connect"], { user })];
  await writeFile(
    join(bin, "ssh"),
    `#!/bin/sh\necho $$ >>${pids}\nPATH=${quote([process.env.PATH ?? ""])} exec ${quote(connect)}\n`,
    {
      mode: 0o755,
    },
  );
  return { PATH: `${bin}:${process.env.PATH ?? ""}`, pids };
}

test("a VM is explored", async (t) => {
  const { PATH, pids } = await sshAs();
  const ui = await Workbench.start(t, "ssh://lab", { PATH });
  const { page } = ui;
  let vm: Vm;
  // Each needs those before it.
  const step = async (name: string, run: () => Promise<void>): Promise<void> => {
    const running = run();
    await t.test(name, () => running);
    await running;
  };

  await step("the walkthrough and the empty view say what comes next", async () => {
    await ui.view.getByText("No VM that you can use is running").waitFor();
    await ui.run("Welcome: Open Walkthrough");
    await ui.pick("Get Started with Grapnel");
    await page.getByText("Stop at a breakpoint", { exact: true }).waitFor();
    await ui.screenshot("walkthrough");
    await ui.moveViewAside();
    vm = await rig.vm(t, { name: "payroll", function: "python", hypervisor });
  });

  await step("the filter hides what does not fit", async () => {
    await ui.row(vm.name).waitFor();
    await ui.run("Grapnel: Filter VMs");
    await ui.answer("Show the VMs that fit", "PAY failing");
    await ui.view.getByText('0 of 1 VMs fit "PAY failing"').waitFor();
    await vm.invoke(vm.sample.bad.event);
    await ui.row(vm.name, "failing").waitFor();
    await ui.run("Grapnel: Clear Filter");
  });

  await step("by keyboard, it unfolds to its containers and processes", async () => {
    await ui.run("Focus on Lambda VMs View");
    await ui.view.locator(".monaco-list:focus").waitFor();
    for (const key of ["Home", "ArrowRight"]) await page.keyboard.press(key);
    await ui.row("Attach to Show Processes").waitFor();
    assert.equal((await rig.listed(vm))?.attached, false);
    for (const key of ["End", "Enter"]) await page.keyboard.press(key);
    await ui.view.getByRole("treeitem", { name: /, container, \d+% CPU · \d+ MiB/ }).waitFor();
    await ui.statusBar.getByText("payroll attached").waitFor();
  });

  await step(
    "a process has a terminal, which survives a reload and a dropped connection",
    async () => {
      await ui.clickRowButton("python3.13, process", "Open Terminal Here");
      await ui.terminal(/grapnel:.*\$/).waitFor();
      await ui.typeInTerminal("mark=$(id -u); echo before-$mark");
      await ui.terminal("before-993").waitFor();
      await ui.screenshot("processes");

      // Or else VS Code would put a shell of its own into the panel.
      await ui.run("View: Toggle Panel Visibility");
      await ui.reload();
      await ui.terminal("before-993").waitFor();
      for (const pid of (await readFile(pids, "utf8")).trim().split("\n")) {
        const command = await readFile(`/proc/${pid}/cmdline`, "utf8").catch(() => "");
        if (command.includes(rig.host.state)) process.kill(Number(pid), "SIGKILL");
      }
      await ui.terminal(/Reconnecting.*reconnected/).waitFor();
      await ui.typeInTerminal("echo after-$mark");
      await ui.terminal("after-993").waitFor();
    },
  );

  await step("a path in the terminal opens the function's file, read-only", async () => {
    await ui.typeInTerminal("clear; echo /var/task/wages.$(echo py):46");
    await ui.terminal("wages.py:46").waitFor();
    await ui.followTerminalLink("/var/task/wages.py:46");
    await ui.statusBar.getByText("Ln 46,").waitFor();
    await page.keyboard.type("x");
    await page.getByText("Editor is read-only").first().waitFor();
  });

  await step("a guest's file is saved once writing is allowed", async () => {
    const path = `/var/lib/vmsh/${AWKWARD}`;
    await rig.ok(
      "exec",
      vm.name,
      "--",
      "sh",
      "-c",
      'echo old >"$0"; chown 993 "$0"; chmod 640 "$0"',
      path,
    );
    await ui.run("Grapnel: Browse Files");
    await ui.pick(vm.name);
    await page.locator(".pane-header", { hasText: "Guest Files" }).waitFor();
    await page.locator(".pane-header", { hasText: "functions" }).locator(".title").click();
    await ui.file("handler.py").waitFor();
    await ui.run("Grapnel: Browse the Guest's Files");
    await ui.pick(vm.name);
    await ui.file(AWKWARD).click();
    await page.locator(".view-line", { hasText: "old" }).waitFor();
    const lock = page.locator('.tab.active [class*="monaco-decoration-iconBadge"]');
    await lock.waitFor();
    await ui.run("Grapnel: Allow Writing");
    await page.getByRole("dialog").getByRole("button", { name: "Allow Writing" }).click();
    await lock.waitFor({ state: "hidden" });
    await page.locator(".view-line", { hasText: "old" }).click();
    await page.keyboard.type("er");
    await page.locator(".tab.active.dirty").waitFor();
    await page.keyboard.press("Control+S");
    await page.locator(".tab.active.dirty").waitFor({ state: "hidden" });
    await ui.screenshot("files");
    assert.equal(
      await rig.ok("exec", vm.name, "--", "sh", "-c", 'stat -c "%u %a" "$0"; cat "$0"', path),
      "993 640\nolder",
    );
  });

  await step("a file is downloaded", async () => {
    const copy = join(rig.host.state, "copy.txt");
    await ui.run("Grapnel: Download");
    await ui.answerDialog(copy, "logs");
    await ui.notification("Saved copy.txt").waitFor();
    assert.equal(await readFile(copy, "utf8"), "older\n");
  });

  await step("a port is forwarded", async () => {
    await ui.run("Grapnel: Forward a Port");
    await ui.pick(vm.name);
    await ui.answer("The function's port", "8080");
    const [address] = /127\.0\.0\.1:\d+/.exec(await ui.notification("Port 8080").innerText())!;
    const answer = await fetch(`http://${address}`, {
      method: "POST",
      body: JSON.stringify(vm.sample.good.event),
    });
    assert.deepEqual(await answer.json(), vm.sample.good.answer);
    await ui.run("Notifications: Clear All Notifications");
  });

  await step("a profile's frame opens its source, in each theme", async () => {
    // The widest: a stack that changed while it was read can put the same function elsewhere too.
    const frame = ui.webview.getByRole("link", { name: /^handle,/ }).first();
    const heavy = {
      ...vm.sample.good.event,
      shifts: Array(500).fill({ start: "09:00", end: "10:00" }),
    };
    await ui.run("Grapnel: Profile for 10 Seconds");
    await ui.pick(vm.name);
    while ((await page.locator(".tab", { hasText: "Profile of" }).count()) === 0) {
      assert.equal((await vm.invoke(heavy)).status, 200);
    }
    await frame.waitFor();
    for (const theme of ["Light Modern", "Dark High Contrast", "Dark Modern"]) {
      await ui.setTheme(theme);
      await ui.screenshot(`profile-${theme.replaceAll(" ", "-")}`);
    }
    await frame.press("Enter");
    await page.locator(".tab.active", { hasText: "handler.py" }).waitFor();
  });

  await step("the terminal profile opens a shell, and a closed tab ends it", async () => {
    await ui.run("Create New Terminal (With Profile)");
    await ui.pick("Lambda VM");
    await ui.pick(vm.name);
    await ui.terminal(/grapnel:.*#/).waitFor();
    await ui.run("Terminal: Kill All Terminals");
    await rig.sh(vm, "while pidof bash; do sleep 0.2; done");
  });

  await step("a process's row attaches the debugger", async () => {
    await ui.row(vm.name).locator(".monaco-tl-twistie").click();
    await ui.clickRowButton("python3.13, process", "Attach Debugger");
    await ui.debugConsole("Attached to").waitFor();
    await ui.debugToolBar.getByRole("button", { name: "Disconnect" }).click();
    await ui.debugToolBar.waitFor({ state: "hidden" });
  });

  await step("the status bar detaches", async () => {
    await ui.statusBar.getByText("payroll attached").click();
    await ui.pick(vm.name);
    await ui.statusBar.getByText("payroll attached").waitFor({ state: "hidden" });
    await assertAnswers(vm);
  });

  await step("launch.json has a schema and snippets", async () => {
    const launch = join(ui.workspace, ".vscode/launch.json");
    await mkdir(dirname(launch));
    const wrong = { type: "grapnel", request: "attach", name: "wrong", runtime: "cobol" };
    await writeFile(launch, JSON.stringify({ configurations: [wrong] }, undefined, 2));
    await ui.run("Debug: Add Configuration");
    await page.locator(".squiggly-warning").first().waitFor();
    await page.keyboard.press("Escape");
    await page.keyboard.press("Control+Space");
    await page.locator(".suggest-widget.visible .monaco-list-row").first().waitFor();
    await page.keyboard.type("Grapnel");
    await page.locator(".suggest-widget").getByText("Attach to a process").waitFor();
  });
});

test("a view that is broken says why, and offers the mend", async (t) => {
  const ui = await Workbench.start(t, "ssh://lab", await sshAs("bob"));
  await ui.view.getByText("restart it with `--allow bob`").waitFor();
  await ui.row("Copy This for the Operator").waitFor();
  await ui.row("Run Doctor").click();
  await ui.terminal(/backend +FAILED/).waitFor();
  await ui.screenshot("no-privilege");

  const hideKvm = [
    "unshare",
    "-m",
    "sh",
    "-c",
    'mount -t tmpfs none /sys/kernel/btf; exec "$@"',
    "sh",
  ];
  const { address } = await rig.host.startBackend({ socket: "/run/no-kvm.sock", wrapper: hideKvm });
  await ui.setHost(address);
  await ui.view.getByText("the kvm module loaded").waitFor();
  await ui.row("Load KVM").waitFor();
  await ui.screenshot("no-kvm");
});
