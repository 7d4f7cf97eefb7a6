// Real VS Code, with the extension installed from its VSIX, and a clean profile.
import { type ChildProcess, spawn } from "node:child_process";
import { createWriteStream, rmSync } from "node:fs";
import { mkdir, mkdtemp, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { codeServer } from "./code-server";
import { artifacts, packaged, repository } from "./paths";
import { type Argv, exitStatus, expectText, output } from "./process";

type Settings = Record<string, unknown>;

export interface EditorOptions {
  /** The folder to open. */
  workspace: string;
  settings?: Settings;
  /** Added to the environment of the editor and its extensions. */
  env?: NodeJS.ProcessEnv;
}

export interface Editor {
  /** Replaces the settings that it was started with. */
  configure(settings: Settings): Promise<void>;
  stop(): Promise<void>;
}

const QUIET: Settings = {
  "workbench.startupEditor": "none",
  "workbench.secondarySideBar.defaultVisibility": "hidden",
  "chat.disableAIFeatures": true,
  "extensions.ignoreRecommendations": true,
  "git.openRepositoryInParentFolders": "never",
  "telemetry.telemetryLevel": "off",
  "remote.autoForwardPorts": false,
  // Otherwise the terminal is a canvas, whose text a test cannot read.
  "terminal.integrated.gpuAcceleration": "off",
};

/** Serves VS Code on a loopback port, to anyone on this machine unless there is a password. */
export async function startEditor(
  options: EditorOptions & { password?: string; hidesCheckout?: boolean },
): Promise<Editor & { url: string }> {
  const server = await codeServer();
  const [program, ...args] = options.hidesCheckout ? withoutCheckout(server) : server;
  const profile = await makeProfile(options.settings);
  await symlink(await (installation ??= install(server)), join(profile, "extensions"));
  const child = spawn(
    program,
    [
      ...[...args, ...profileArgs(profile), "--config", join(profile, "code-server.yaml")],
      ...["--bind-addr", "127.0.0.1:0", "--auth", options.password ? "password" : "none"],
      ...["--disable-telemetry", "--disable-update-check", "--disable-proxy", options.workspace],
    ],
    {
      env: environment({ ...options.env, PASSWORD: options.password }),
      cwd: profile,
      detached: true,
    },
  );
  const editor = manage(child, profile);

  await mkdir(artifacts, { recursive: true });
  for (const stream of [child.stdout, child.stderr]) {
    stream.pipe(createWriteStream(join(artifacts, "editor.log"), { flags: "a" }));
  }
  try {
    const [origin] = await expectText(child.stdout, /http:\/\/127\.0\.0\.1:\d+\//);
    return { ...editor, url: `${origin}?folder=${encodeURI(options.workspace)}` };
  } catch (error) {
    await editor.stop();
    throw error;
  }
}

/** Opens a window of the desktop VS Code, apart from any that is open already. */
export async function startDesktopEditor(code: string, options: EditorOptions): Promise<Editor> {
  const profile = await makeProfile(options.settings);
  const args = [...profileArgs(profile), `--extensionDevelopmentPath=${repository}`];
  // With --verbose, `code` keeps the editor as its child, where `stop` reaches it.
  const child = spawn(code, [...args, "--verbose", options.workspace], {
    env: environment(options.env),
    detached: true,
    stdio: "ignore",
  });
  return manage(child, profile);
}

let installation: Promise<string> | undefined;

/** Gives a directory of extensions, which this process's editors share. */
async function install(server: Argv): Promise<string> {
  const profile = await makeProfile();
  process.once("exit", () => rmSync(profile, { recursive: true, force: true }));
  const options = [...profileArgs(profile), "--config", join(profile, "code-server.yaml")];
  await output([...server, ...options, "--install-extension", packaged("vsix")], {
    env: environment(),
  });
  return join(profile, "extensions");
}

function withoutCheckout(command: Argv): Argv {
  const user = process.getuid?.() === 0 ? [] : ["--map-current-user", "--keep-caps"];
  return [
    "unshare",
    ...user,
    "--mount",
    "sh",
    "-ec",
    'mount -t tmpfs none "$0"; exec "$@"',
    repository,
    ...command,
  ];
}

async function makeProfile(settings: Settings = {}): Promise<string> {
  const profile = await mkdtemp(join(tmpdir(), "grapnel-editor-"));
  for (const name of ["User", "Machine"]) await mkdir(join(profile, name));
  await writeSettings(profile, settings);
  return profile;
}

/** A server reads the settings of machine scope from a file of their own. */
async function writeSettings(profile: string, settings: Settings): Promise<void> {
  const json = JSON.stringify({ ...QUIET, ...settings }, undefined, 2);
  for (const scope of ["User", "Machine"]) {
    await writeFile(join(profile, scope, "settings.json"), json);
  }
}

function profileArgs(profile: string): string[] {
  const extensions = join(profile, "extensions");
  return ["--user-data-dir", profile, "--extensions-dir", extensions, "--disable-workspace-trust"];
}

function environment(extra: NodeJS.ProcessEnv = {}): NodeJS.ProcessEnv {
  // From VS Code's own terminal, these would hand the command to the editor that owns the terminal.
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("VSCODE_"));
  return { ...Object.fromEntries(inherited), EXTENSIONS_GALLERY: "{}", ...extra };
}

/** `child` leads a process group, which holds the editor's many processes. */
function manage(child: ChildProcess, profile: string): Editor {
  const kill = (): void => {
    try {
      if (child.pid) process.kill(-child.pid, "SIGKILL");
    } catch {
      // The user has closed it.
    }
  };
  process.once("exit", kill);
  return {
    configure: (settings) => writeSettings(profile, settings),
    async stop() {
      process.off("exit", kill);
      kill();
      await exitStatus(child);
      await rm(profile, { recursive: true, force: true });
    },
  };
}
