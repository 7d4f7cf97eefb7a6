// Programs on this machine.
import { type ChildProcess, spawn, type SpawnOptions } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { type AddressInfo, createServer } from "node:net";
import { constants } from "node:os";
import { join } from "node:path";
import type { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

export type Argv = readonly [program: string, ...args: string[]];

export interface RunOptions extends Pick<SpawnOptions, "cwd" | "env" | "timeout"> {
  stdin?: string | Buffer;
}

export interface Result {
  /** The exit status, or 128 plus the signal that ended the program. */
  status: number;
  stdout: Buffer;
  stderr: Buffer;
}

/** Emulation and a busy machine stretch time, so this limit catches hangs only. */
export const PATIENCE_MS = Number(process.env.GRAPNEL_PATIENCE_MS ?? 300_000);

/** Also looks in the sbin directories, which Debian leaves out of a user's PATH. */
export function which(program: string): string | undefined {
  return [...(process.env.PATH ?? "").split(":"), "/usr/sbin", "/sbin"]
    .map((directory) => join(directory, program))
    .find((path) => existsSync(path));
}

/** The words as one command line for a POSIX shell. */
export function quote(words: readonly string[]): string {
  return words
    .map((word) => (/^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`))
    .join(" ");
}

export async function exitStatus(child: ChildProcess): Promise<number> {
  if (child.exitCode === null && child.signalCode === null) await once(child, "exit");
  return child.signalCode ? 128 + constants.signals[child.signalCode] : (child.exitCode ?? 0);
}

export async function run([program, ...args]: Argv, options: RunOptions = {}): Promise<Result> {
  const child = spawn(program, args, { timeout: PATIENCE_MS, killSignal: "SIGKILL", ...options });
  // A program need not read all its input.
  child.stdin.on("error", () => undefined).end(options.stdin);
  const [status, stdout, stderr] = await Promise.all([
    exitStatus(child),
    buffer(child.stdout),
    buffer(child.stderr),
  ]);
  return { status, stdout, stderr };
}

/** The output of a program that must have succeeded. */
export function checked(argv: Argv, { status, stdout, stderr }: Result): string {
  if (status !== 0) throw new Error(`${quote(argv)} exited with ${status}:\n${stderr.toString()}`);
  return stdout.toString();
}

export async function output(argv: Argv, options?: RunOptions): Promise<string> {
  return checked(argv, await run(argv, options));
}

/** Runs a long step, whose output is the user's progress. */
export async function step([program, ...args]: Argv, options: SpawnOptions = {}): Promise<void> {
  const status = await exitStatus(spawn(program, args, { stdio: ["ignore", 2, 2], ...options }));
  if (status !== 0) throw new Error(`${quote([program, ...args])} exited with ${status}`);
}

/** Resolves once the stream's text matches, and leaves the stream flowing. */
export function expectText(stream: Readable, pattern: RegExp): Promise<RegExpExecArray> {
  return new Promise((resolve, reject) => {
    let text = "";
    const fail = (cause: string): void => {
      finish();
      reject(new Error(`${cause} before ${String(pattern)} appeared, after:\n${text}`));
    };
    const onEnd = (): void => fail("The output ended");
    const onData = (chunk: Buffer): void => {
      const match = pattern.exec((text += chunk.toString()));
      if (!match) return;
      finish();
      resolve(match);
    };
    const timer = setTimeout(fail, PATIENCE_MS, "Time ran out");
    const finish = (): void => {
      clearTimeout(timer);
      stream.off("data", onData).off("close", onEnd);
    };
    stream.on("data", onData).on("close", onEnd);
  });
}

/** Waits for a state that nothing announces. */
export async function eventually(state: string, holds: () => Promise<boolean>): Promise<void> {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await holds())) {
    if (Date.now() > deadline) throw new Error(`Time ran out before ${state}`);
    await sleep(500);
  }
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** Writes a program that runs `argv` with its own arguments added. */
export function writeScript(path: string, argv: Argv): Promise<void> {
  return writeFile(path, `#!/bin/sh\nexec ${quote(argv)} "$@"\n`, { mode: 0o755 });
}
