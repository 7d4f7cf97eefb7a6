import { posix } from "node:path";
import type { Process } from "../generated/grapnel_pb";

/** The process to debug, or the ones that the user must choose from. */
export type Debuggee = { readonly pid: number } | { readonly choices: readonly Process[] };

/** Looks for the process called `name` or, with no name, for the VM's function. */
export function findDebuggee(processes: readonly Process[], name?: string): Debuggee {
  const matches = processes.filter((process) =>
    name ? isCalled(process, name) : process.function,
  );
  const [first] = matches;
  if (first && matches.length === 1) return { pid: first.pid };
  if (name) {
    if (!first) throw new Error(`No process in the VM is called "${name}".`);
    return { choices: matches };
  }
  // Which process is the function is a guess, so offer the others too, bar kernel threads.
  const others = processes.filter((process) => !process.function && process.executable);
  return { choices: [...matches, ...others] };
}

function isCalled(process: Process, name: string): boolean {
  // The kernel cuts `process.name` to 15 bytes.
  return process.name === name || posix.basename(process.executable) === name;
}
