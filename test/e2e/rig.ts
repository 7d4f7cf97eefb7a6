// One KVM host and one backend for a file of tests, and the checks that most of them make.
import assert from "node:assert/strict";
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { after, before, type TestContext } from "node:test";

import {
  type Backend,
  type BackendOptions,
  expectText,
  functions,
  grapnel,
  type Host,
  markedLine,
  PATIENCE_MS,
  startHost,
  type Vm,
  type VmOptions,
} from "../lab";
import { DapClient } from "./dap-client";

export const patient = { timeout: PATIENCE_MS };

export interface Listed {
  id: string;
  name: string;
  pid: number;
  state: string;
  attached: boolean;
  last_error: string | null;
  function: string;
  namespace: string | null;
  host: string | null;
  hold: { by: string; in_traffic: boolean } | null;
}

// What we would leave in a hypervisor: descriptors, a mapping, or a tracer.
const FOOTPRINT = `cd /proc/$1
  echo eventfds $(ls -l fd | grep -c eventfd)
  echo windows $(ls -l fd | cat - maps | grep -c grapnel-window)
  echo traced $(cat task/*/status 2>/dev/null | grep -c 'TracerPid:.[1-9]')`;

export class Rig {
  host!: Host;
  backend!: Backend;

  constructor(options?: BackendOptions, setUp?: () => Promise<void>) {
    before(async () => {
      this.host = await startHost();
      this.backend = await this.host.startBackend(options);
      await setUp?.();
    });
    after(() => this.host.stop());
  }

  /** A VM that ends with the test. */
  async vm(t: TestContext, options: VmOptions): Promise<Vm> {
    const vm = await this.host.startVm(options);
    t.after(() => vm.stop());
    return vm;
  }

  /** The output of a command line that must succeed. */
  async ok(...args: string[]): Promise<string> {
    const { status, stdout, stderr } = await this.backend.cli(args);
    assert.equal(status, 0, stderr.toString());
    return stdout.toString().trim();
  }

  async fails(args: string[], message: RegExp): Promise<void> {
    const { status, stderr } = await this.backend.cli(args);
    assert.notEqual(status, 0);
    assert.match(stderr.toString(), message);
  }

  spawn(...args: string[]): ChildProcessWithoutNullStreams {
    return spawn(grapnel, ["--host", this.backend.address, ...args]);
  }

  /** A debug session on the function, which ends with the test. */
  async debug(t: TestContext, vm: Vm, args: object = {}): Promise<DapClient> {
    const dap = new DapClient(this.spawn("dap", String(vm.pid)));
    t.after(() => dap.close());
    await dap.attach({ workspaceFolders: [functions], ...args });
    return dap;
  }

  /** Runs a shell script in the overlay. */
  sh(vm: Vm, script: string, ...options: string[]): Promise<string> {
    return this.ok("exec", String(vm.pid), ...options, "--", "sh", "-ec", script);
  }

  /** A command that is running in the guest, and goes on until it is ended. */
  async running(vm: Vm): Promise<ChildProcessWithoutNullStreams> {
    const child = this.spawn("exec", String(vm.pid), "--", "sh", "-c", "echo up; exec sleep 9999");
    await expectText(child.stdout, /up/);
    return child;
  }

  async list(): Promise<Listed[]> {
    return JSON.parse(await this.ok("list", "--json")) as Listed[];
  }

  async listed(vm: Vm): Promise<Listed | undefined> {
    return (await this.list()).find(({ pid }) => pid === vm.pid);
  }

  async functionPid(vm: Vm): Promise<string> {
    const json = await this.ok("ps", String(vm.pid), "--json");
    const marked = (JSON.parse(json) as { pid: number; function: boolean }[]).filter(
      (p) => p.function,
    );
    assert.equal(marked.length, 1, json);
    return String(marked[0]?.pid);
  }

  /** We share the guest's interrupt controller, and must cost its devices nothing. */
  async assertOwnDiskWorks(vm: Vm): Promise<void> {
    const read = "dd if=/var/lib/vmsh/dev/vda bs=4096 count=8 iflag=direct status=none | wc -c";
    assert.equal(await this.sh(vm, read), "32768");
  }

  footprint(vm: Vm): Promise<string> {
    return this.host.sh(FOOTPRINT, String(vm.pid));
  }

  /** Waits until the hypervisor holds nothing of ours, for a detach that nobody waits for. */
  async unplugged(vm: Vm): Promise<void> {
    await this.host.sh(
      "while ls -l /proc/$1/fd | grep -q grapnel-window; do sleep 0.1; done",
      String(vm.pid),
    );
  }
}

export async function assertAnswers(vm: Vm, answer = vm.invoke()): Promise<void> {
  assert.deepEqual(await answer, { status: 200, body: vm.sample.good.answer });
}

/** Sends a request, and holds it at a breakpoint that stays set. */
export async function holdRequest(vm: Vm, dap: DapClient, path = vm.sample.source) {
  await dap.setBreakpoints(path, { line: markedLine(vm.sample, "every-request") });
  const answer = vm.invoke();
  return { answer, ...(await dap.stopped()) };
}

/** The function answers, and the guest's kernel has had nothing to complain of. */
export async function assertHealthy(vm: Vm): Promise<void> {
  await assertAnswers(vm);
  assert.doesNotMatch(
    await vm.console(),
    /WARNING|BUG|Oops|blocked for more than|stall|nobody cared|function ended/,
  );
}
