import { createWriteStream, existsSync } from "node:fs";
import { copyFile, mkdtemp, stat } from "node:fs/promises";
import { join } from "node:path";

import type { Host } from "./host/host";
import { dist, grapnel } from "./paths";
import {
  expectText,
  freePort,
  type Result,
  run,
  type RunOptions,
  which,
  writeScript,
} from "./process";

export interface BackendOptions {
  /** The socket on the host. By default, the backend's own choice. */
  socket?: string;
  /** Users that the socket admits beside root. */
  allow?: string[];
  env?: Record<string, string>;
  /** More options for `grapnel serve`. */
  args?: string[];
  /** Runs it as a container does. `pid` is then that of its supervisor. */
  supervised?: boolean;
  /** A command that runs the backend, such as `setpriv` with its options. */
  wrapper?: string[];
}

const DEFAULT_SOCKET = "/run/grapnel/grapnel.sock";

/** Puts the current build on the host's PATH. */
export async function installGrapnel(host: Host): Promise<void> {
  // The host caches what it reads there, and tests read little of the image.
  const built = join(dist, "tools.ext4");
  const image = join(host.state, `tools-${(await stat(built)).mtimeMs}.ext4`);
  if (!existsSync(image)) await copyFile(built, image);
  const script =
    'cd /run/lab/bin; cp -u --preserve=timestamps --remove-destination "$1" .; ln -sf "$2" tools.ext4';
  await host.sh(script, grapnel, image);
}

/** `grapnel serve`, run by root on the host. */
export class Backend {
  private constructor(
    private readonly host: Host,
    readonly pid: number,
    /** A socket on this machine, for `--host` and the setting `grapnel.host`. */
    readonly address: string,
  ) {}

  static async start(host: Host, options: BackendOptions = {}): Promise<Backend> {
    const { socket = DEFAULT_SOCKET, allow = [], env = {}, args = [], wrapper = [] } = options;
    await installGrapnel(host);
    const child = host.spawn([
      "env",
      ...Object.entries(env).map(([name, value]) => `${name}=${value}`),
      ...wrapper,
      ...["setsid", "sh", "-c", 'echo $$; exec grapnel "$@"', "sh"],
      ...[...(options.supervised ? ["supervise"] : []), "serve", "--socket", socket],
      ...allow.flatMap((user) => ["--allow", user]),
      ...args,
    ]);
    child.stderr.pipe(createWriteStream(join(host.logs, "backend.log"), { flags: "a" }));
    const [, [pid]] = await Promise.all([
      expectText(child.stderr, /listening/),
      expectText(child.stdout, /^\d+(?=\n)/).catch(() => [""]),
    ]);
    return new Backend(host, Number(pid), await host.forward(socket));
  }

  /** Runs the command line on this machine, against this backend. */
  cli(args: string[], options?: RunOptions): Promise<Result> {
    return run([grapnel, "--host", this.address, ...args], options);
  }

  /** Kills the server under a supervisor, and waits for that to exit. */
  async crash(): Promise<void> {
    const script = "kill -KILL $(pgrep -oP $1); while [ -e /proc/$1 ]; do sleep 0.1; done";
    await this.host.sh(script, String(this.pid));
  }

  stop(signal: NodeJS.Signals = "SIGTERM"): Promise<void> {
    return this.host.end(this.pid, signal);
  }
}

export interface SshEndpoint {
  /** For `--host`. It leads to the backend on the default socket. */
  url: string;
  /** The client's environment, in which `ssh` has the lab's keys. */
  env: NodeJS.ProcessEnv;
}

/** Starts an sshd on the host that this machine reaches on a loopback port. Call it once per host. */
export async function serveSsh(host: Host): Promise<SshEndpoint> {
  const { state } = host;
  const script = "$1/sshd -D -e -f $1/sshd_config 2>&1 | tee -a /run/lab/logs/sshd.log";
  await expectText(host.spawn(["sh", "-c", script, "sh", state]).stdout, /Server listening/);
  const address = await host.forward("127.0.0.1:22", `127.0.0.1:${await freePort()}`);

  const bin = await mkdtemp(join(state, "bin-"));
  await writeScript(join(bin, "ssh"), [which("ssh") ?? "ssh", "-F", join(state, "ssh_config")]);
  return {
    url: `ssh://root@${address}`,
    env: { ...process.env, PATH: `${bin}:${process.env.PATH ?? ""}` },
  };
}
