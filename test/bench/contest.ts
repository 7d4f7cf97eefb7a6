// Click to first breakpoint, through Grapnel and with the same debugger installed in the guest.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";

import { DapClient } from "../e2e/dap-client";
import {
  type Backend,
  functions,
  grapnel,
  type Host,
  type HypervisorName,
  markedLine,
  type Vm,
  type VmOptions,
} from "../lab";
import { noSamples, summarise } from "./summary";

export type Part = (lab: {
  host: Host;
  backend: Backend;
  hypervisor: HypervisorName;
}) => Promise<object[]>;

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

const ROUNDS = Number(process.env.GRAPNEL_ROUNDS ?? 3);

const throughGrapnel: Entrant = async ({ backend, vm }) => {
  const dap = new DapClient(spawn(grapnel, ["--host", backend.address, "dap", String(vm.pid)]));
  await dap.attach({ workspaceFolders: [functions] });
  await dap.setBreakpoints(vm.sample.source, { line: markedLine(vm.sample, "every-request") });
  const answer = vm.invoke();
  await dap.stopped();
  return async () => {
    await dap.close();
    assert.equal((await answer).status, 200);
  };
};

async function microseconds(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return (performance.now() - start) * 1000;
}

export function race(contest: Contest): Part {
  return async ({ host, backend, hypervisor }) => {
    const options = { name: "bench", hypervisor, ssh: true, ...(await contest.vm()) };
    const run = async (entrant: Entrant): Promise<{ whole: number; login: number }> => {
      const vm = await host.startVm(options);
      const logIn = () => host.output([...vm.ssh(), "true"]);
      // Not counted: the function's and sshd's own first use.
      await vm.invoke();
      await logIn();
      const login = await microseconds(logIn);
      let detach = (): Promise<void> => Promise.resolve();
      const whole = await microseconds(async () => (detach = await entrant({ host, backend, vm })));
      await detach();
      await vm.stop();
      return { whole, login };
    };

    const [times, withoutLogin] = [noSamples(), noSamples()];
    withoutLogin.grapnel = times.grapnel;
    for (let round = 1; round <= ROUNDS; round++) {
      console.error(`bench: ${contest.debugger}, round ${round} of ${ROUNDS}`);
      times.grapnel.push([(await run(contest.grapnel ?? throughGrapnel)).whole]);
      const { whole, login } = await run(contest.installed);
      times.baseline.push([whole]);
      withoutLogin.baseline.push([whole - login]);
    }
    return [
      summarise(`click to breakpoint: ${contest.debugger}`, times),
      summarise("  the baseline's ssh login left out", withoutLogin),
    ];
  };
}
