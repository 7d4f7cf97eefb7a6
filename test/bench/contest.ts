import type { Backend, Host, Vm, VmOptions } from "../lab";

export interface Arena {
  host: Host;
  backend: Backend;
  vm: Vm;
}

/**
 * Starts a debugger, sets a breakpoint at the marker `every-request`, and sends a request.
 * Resolves at the stop, with what detaches and waits for that request's answer.
 */
export type Entrant = (arena: Arena) => Promise<() => Promise<void>>;

/** Click to first breakpoint, in one language. Each run gets a process that was never debugged. */
export interface Contest {
  debugger: string;
  /** The guest has sshd, and the debugger installed. */
  vm(): Promise<Omit<VmOptions, "name" | "ssh">>;
  /** Starts with nothing attached. By default it is `grapnel dap`. */
  grapnel?: Entrant;
  /** The same debugger as its own manual has it attach, reached over ssh. */
  installed: Entrant;
}
