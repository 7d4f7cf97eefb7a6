// What a user sees and does in VS Code. Only this file knows the workbench's markup.
import { cp, mkdir, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import {
  type Browser,
  chromium,
  type FrameLocator,
  type Locator,
  type Page,
} from "playwright-core";
import { type Editor, startEditor } from "../lab/editor";
import { artifacts, functions } from "../lab/paths";
import { PATIENCE_MS, which } from "../lab/process";

function settings(host: string): Record<string, unknown> {
  return {
    "grapnel.host": host,
    "workbench.colorTheme": "Dark Modern",
    "editor.minimap.enabled": false,
    // A page that has just opened may take the focus late.
    "workbench.quickOpen.closeOnFocusLost": false,
    "files.autoSave": "off",
  };
}

export class Workbench {
  private constructor(
    private readonly browser: Browser,
    readonly page: Page,
    private readonly editor: Editor,
    readonly workspace: string,
  ) {}

  /** A new window on the sample functions. Start it first, so that its last screenshot has the VMs. */
  static async start(
    t: { name: string; after(end: () => unknown): void },
    address: string,
    variables: NodeJS.ProcessEnv = {},
  ): Promise<Workbench> {
    const workspace = join(await mkdtemp(join(tmpdir(), "grapnel-workspace-")), "functions");
    await cp(functions, workspace, {
      recursive: true,
      filter: (path) => !path.endsWith("/target"),
    });
    // Unless it was started from a command line, VS Code takes its PATH from a login shell.
    const env = { ...variables, VSCODE_CLI: "1" };
    const editor = await startEditor({
      workspace,
      settings: settings(address),
      env,
      hidesCheckout: true,
    });
    const opening = Workbench.open(editor, workspace);
    t.after(() => opening.then((workbench) => workbench.close(t.name)).finally(editor.stop));
    t.after(() => rm(dirname(workspace), { recursive: true }));
    const workbench = await opening;
    await workbench.showView();
    return workbench;
  }

  private static async open(
    editor: Editor & { url: string },
    workspace: string,
  ): Promise<Workbench> {
    const executablePath = which("chromium") ?? which("chromium-browser");
    if (!executablePath) throw new Error("The editor's tests need chromium on PATH.");
    const browser = await chromium.launch({ executablePath, args: ["--disable-gpu"] });
    const page = await browser.newPage({ viewport: { width: 1720, height: 900 } });
    page.setDefaultTimeout(PATIENCE_MS);
    await page.goto(editor.url);
    return new Workbench(browser, page, editor, workspace);
  }

  /** Keeps a last screenshot, which explains most failures. */
  async close(name: string): Promise<void> {
    try {
      await this.screenshot(`end-${name.replace(/\W+/g, "-")}`);
    } finally {
      await this.browser.close();
    }
  }

  async screenshot(name: string): Promise<void> {
    await mkdir(artifacts, { recursive: true });
    await this.page.screenshot({ path: join(artifacts, `editor-${name}.png`) });
  }

  async setHost(address: string): Promise<void> {
    await this.editor.configure(settings(address));
  }

  /** With a webview open. */
  async setTheme(name: string): Promise<void> {
    await this.run("Preferences: Color Theme");
    await this.pick(name);
    await this.webview.locator(`body[data-vscode-theme-name="${name}"]`).waitFor();
  }

  async reload(): Promise<void> {
    await Promise.all([this.page.waitForEvent("load"), this.run("Developer: Reload Window")]);
    await this.view.waitFor();
  }

  /** From the page of running extensions. */
  async activationMs(extension: string): Promise<number> {
    const name = this.page.locator(".name").getByText(extension, { exact: true });
    const time = this.page
      .locator(".extension", { has: name })
      .locator(".activation-time", { hasText: /\dms/ });
    return Number(/(\d+)ms/.exec(await time.innerText())?.[1]);
  }

  get webview(): FrameLocator {
    return this.page.frameLocator("iframe.webview.ready").frameLocator("#active-frame");
  }

  /** A row of the "Guest Files" view. */
  file(name: string): Locator {
    return this.page.getByRole("tree", { name: "Guest Files" }).getByRole("treeitem", { name });
  }

  async followTerminalLink(text: string): Promise<void> {
    const { x, y } = (await this.terminal("")
      .locator("> div", { hasText: text })
      .first()
      .boundingBox())!;
    await this.page.mouse.move(x + 30, y + 8, { steps: 3 });
    await this.page.getByText("Open in the VM").waitFor();
    await this.page.keyboard.down("Control");
    await this.page.mouse.click(x + 30, y + 8);
    await this.page.keyboard.up("Control");
  }

  /** The pane of the "Lambda VMs" view. */
  get view(): Locator {
    return this.page.locator(".pane", { has: this.page.locator('[aria-label^="Lambda VMs"]') });
  }

  async showView(): Promise<void> {
    await this.page.locator(".activitybar").getByRole("tab", { name: "Grapnel" }).click();
    await this.view.waitFor();
  }

  /** Moves the view to the other side bar, where the debugger's views do not cover it. */
  async moveViewAside(): Promise<void> {
    await this.run("View: Move View");
    await this.pick("Lambda VMs");
    await this.pick("New Secondary Side Bar Entry");
    const bar = this.page.locator(".part.auxiliarybar");
    await bar.locator(this.view).waitFor();

    // Drags its edge, to make room for the errors.
    const { x, y } = await bar.evaluate((element) => element.getBoundingClientRect().toJSON());
    await this.page.mouse.move(x, y + 100);
    await this.page.mouse.down();
    await this.page.mouse.move(x - 300, y + 100);
    await this.page.mouse.up();
  }

  /** A VM's row, if it is in this state. */
  row(vm: string, state = ""): Locator {
    return this.view.getByRole("treeitem", { name: `${vm}, ${state}` });
  }

  /** Waits until the VM's name is drawn in the theme's colour for errors. */
  async waitUntilRed(vm: string): Promise<void> {
    const label = await this.row(vm).locator(".label-name").elementHandle();
    await this.page.waitForFunction((element) => {
      const [red = 0, green = 0] = getComputedStyle(element!).color.match(/\d+/g)!.map(Number);
      return red > 1.5 * green;
    }, label);
  }

  /** The VMs' names, from the top. */
  rowNames(): Promise<string[]> {
    return this.view.locator(".label-name").allInnerTexts();
  }

  /** Clicks one of the buttons that a row shows under the pointer. */
  async clickRowButton(vm: string, button: string): Promise<void> {
    await this.row(vm).hover();
    await this.row(vm).getByRole("button", { name: button }).click();
  }

  /** Runs a command from the palette. */
  async run(command: string): Promise<void> {
    await this.page.keyboard.press("F1");
    await this.pick(command, `>${command}`);
  }

  get picker(): Locator {
    return this.page.locator(".quick-input-widget");
  }

  choice(text: string | RegExp): Locator {
    return this.picker.getByRole("option").filter({ hasText: text }).first();
  }

  async answer(prompt: string, text: string): Promise<void> {
    await this.picker.getByText(prompt).waitFor();
    await this.picker.getByRole("textbox").fill(text);
    await this.page.keyboard.press("Enter");
  }

  /** Resolves when the picker has closed, or asks its next question. */
  async pick(text: string, typed = text): Promise<void> {
    await this.picker.getByRole("textbox").fill(typed);
    await this.choice(text).click();
    await this.page.waitForFunction((typed) => {
      const box = document.querySelector<HTMLInputElement>(".quick-input-box input");
      return !box?.checkVisibility() || box.value !== typed;
    }, typed);
  }

  /** Gives a path to a dialog that saves or opens. `neighbour` is listed once it has got there. */
  async answerDialog(path: string, neighbour: string): Promise<void> {
    const idle = this.picker.locator(".quick-input-progress:not(.active)");
    await this.choice("..").waitFor();
    await idle.waitFor({ state: "attached" });
    await this.picker.getByRole("textbox").fill(path);
    await this.choice(neighbour).waitFor();
    await idle.waitFor({ state: "attached" });
    await this.picker.getByRole("button", { name: "OK" }).click();
  }

  notification(text: string | RegExp): Locator {
    return this.page.locator(".notification-toast", { hasText: text });
  }

  async openFile(name: string, line: number): Promise<void> {
    await this.page.keyboard.press("Control+P");
    await this.picker.getByRole("textbox").fill(`${name}:${line}`);
    await this.choice(name).click();
    await this.statusBar.getByText(`Ln ${line},`).waitFor();
  }

  lens(title: string | RegExp): Locator {
    return this.page.locator(".codelens-decoration a", { hasText: title });
  }

  /** The underline of a diagnostic in the editor. */
  get squiggle(): Locator {
    return this.page.locator(".squiggly-error");
  }

  async followLink(text: string | RegExp): Promise<void> {
    const link = this.page
      .locator(".view-line", { hasText: text })
      .locator(".detected-link")
      .first();
    await link.click({ modifiers: ["Control"] });
  }

  /** Sets a breakpoint on the cursor's line. */
  async setBreakpoint(): Promise<void> {
    await this.page.keyboard.press("F9");
    await this.page.locator('.glyph-margin-widgets [class*="debug-breakpoint"]').waitFor();
  }

  get statusBar(): Locator {
    return this.page.locator(".statusbar");
  }

  get debugToolBar(): Locator {
    return this.page.locator(".debug-toolbar");
  }

  debugConsole(text: string): Locator {
    return this.page.locator(".repl").getByText(text);
  }

  /** The call stack's frame at this line. */
  frameAt(file: string, line: number): Locator {
    return this.page
      .locator(".debug-call-stack .stack-frame", { hasText: new RegExp(`${file}\\s*${line}\\b`) })
      .first();
  }

  /** The value that the Variables view shows for a local variable. */
  async variable(name: string, scope = "Locals"): Promise<string> {
    const view = this.page.locator(".debug-variables");
    // VS Code expands the first scope by itself, and no other.
    await view.getByRole("treeitem", { level: 2 }).first().waitFor();
    const locals = view.getByRole("treeitem", { name: `Scope ${scope}` });
    if ((await locals.getAttribute("aria-expanded")) === "false") await locals.click();
    const row = view.locator(".expression", {
      has: this.page.locator(".name", { hasText: new RegExp(`^${name}\\b`) }),
    });
    return row.locator(".value").innerText();
  }

  /** The terminal in front, if it shows this text. */
  terminal(text: string | RegExp): Locator {
    return this.page.locator(".terminal-wrapper.active .xterm-rows", { hasText: text });
  }

  /** Returns the terminal's new number of rows. */
  async maximizeTerminal(): Promise<number> {
    const rows = this.terminal("").locator("> div");
    const before = await rows.count();
    await this.run("View: Toggle Maximized Panel");
    await rows.nth(before).waitFor({ state: "attached" });
    return rows.count();
  }

  async typeInTerminal(line: string): Promise<void> {
    await this.page.locator(".terminal-wrapper.active .xterm-screen").click();
    await this.page.keyboard.type(`${line}\n`);
  }
}
