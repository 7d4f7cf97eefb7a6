import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync, realpathSync } from "node:fs";
import { join } from "node:path";

import { Backend, type BackendOptions } from "../backend";
import { repository } from "../paths";
import { type Argv, checked, output, quote, type Result, run } from "../process";
import { Vm, type VmOptions } from "../vm";

export interface CommandOptions {
  stdin?: string | Buffer;
  /** An ordinary user to run as, in place of root. */
  user?: "alice" | "bob";
  /** Runs the command on a pty. */
  terminal?: boolean;
}

/** A KVM host. It sees this machine's files at the same paths, and has a /run of its own. */
export class Host {
  readonly emulated: boolean;
  /** Its directory in test/artifacts. */
  readonly logs: string;

  /** `state` is a private directory on this machine, through which any process can use the host. */
  constructor(
    readonly state: string,
    private readonly shutDown?: () => Promise<void>,
  ) {
    this.emulated = existsSync(join(state, "emulated"));
    this.logs = realpathSync(join(state, "logs"));
  }

  /** The command on this machine that runs `argv` on the host, in the repository. */
  command(argv: Argv, { user, terminal }: CommandOptions = {}): Argv {
    const become = user ? ["setpriv", "--reuid", user, "--regid", "65534", "--clear-groups"] : [];
    // The shell stays, so that it reports death by a signal as a status.
    const line = `cd ${quote([repository])}; ${quote([...become, ...argv])}; exit`;
    return [...this.ssh(), terminal ? "-tt" : "-T", "lab", line];
  }

  run(argv: Argv, options: CommandOptions = {}): Promise<Result> {
    return run(this.command(argv, options), { stdin: options.stdin });
  }

  /** The output of a command that must succeed. */
  async output(argv: Argv, options?: CommandOptions): Promise<string> {
    return checked(argv, await this.run(argv, options));
  }

  /** The output of a shell script that must succeed, with `args` as $1 and on. */
  sh(script: string, ...args: string[]): Promise<string> {
    return this.output(["sh", "-ec", script, "sh", ...args]);
  }

  /** Killing the child closes the command's streams; only on a terminal does it send a signal. */
  spawn(argv: Argv, options?: CommandOptions): ChildProcessWithoutNullStreams {
    const [program, ...args] = this.command(argv, options);
    return spawn(program, args);
  }

  /** Makes a socket path or an `address:port` of the host reachable here, at `local`. */
  async forward(remote: string, local = join(this.state, `${randomUUID()}.sock`)): Promise<string> {
    await output([...this.ssh(), "-O", "forward", "-L", `${local}:${remote}`, "lab"]);
    return local;
  }

  /** Signals a process of the host and waits until it is gone, if it is not gone already. */
  async end(pid: number, signal: NodeJS.Signals): Promise<void> {
    const script = "kill -s $2 $1 || exit 0; while [ -e /proc/$1 ]; do sleep 0.1; done";
    await this.sh(script, String(pid), signal.replace("SIG", ""));
  }

  startVm(options: VmOptions): Promise<Vm> {
    return Vm.start(this, options);
  }

  startBackend(options?: BackendOptions): Promise<Backend> {
    return Backend.start(this, options);
  }

  /** Copies the logs of the hypervisors, their guests and the host's kernel into `logs`. */
  async saveLogs(): Promise<void> {
    const script = "cd /run/lab/logs; dmesg >host-dmesg.log; tar -c .";
    const { stdout } = await this.run(["sh", "-c", script]);
    // A host that has crashed gives nothing, and has left its last words in host-kernel.log.
    if (stdout.length > 0) await output(["tar", "-x", "-C", this.logs], { stdin: stdout });
  }

  /** Saves the logs, and ends the host with all that runs on it. */
  async stop(): Promise<void> {
    try {
      await this.saveLogs();
    } finally {
      await this.shutDown?.();
    }
  }

  /** The ssh client on the lab's connection. The host's name there is `lab`. */
  ssh(): Argv {
    // Once the connection is gone, ssh would otherwise look for a machine named "lab".
    const options = ["-o", "ProxyCommand=false", "-o", "LogLevel=QUIET", "-e", "none"];
    return ["ssh", "-F", "/dev/null", "-S", join(this.state, "control"), ...options];
  }
}
