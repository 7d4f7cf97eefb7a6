// What a cell of the matrix is, and the test that every cell passes.
import assert from "node:assert/strict";
import { it, type TestContext } from "node:test";

import { assertHealthy, patient, Rig } from "../e2e/rig";
import { missing, type Vm, type VmOptions } from "../lab";

/** Asserts something of an attached VM. */
export type Evidence = (rig: Rig, vm: Vm) => Promise<void>;

export interface Cell {
  name: string;
  /** For docs/compatibility.md. */
  about: string;
  /** Whether `npm test` runs it too. */
  slice?: boolean;
  /** The Debian suite of the host's kernel. By default, the lab's usual host. */
  host?: string;
  /** A flag in the host's /proc/cpuinfo, without which the cell is skipped. */
  cpuFlag?: string;
  vm?: Partial<VmOptions>;
  /** Makes the VM's `files`. */
  files?: () => Promise<string>;
  /** Runs between the boot and the first attach. */
  prepare?: (vm: Vm) => Promise<unknown>;
  /** That the cell is what it claims to be. Checked during the first attach. */
  evidence: Evidence[];
}

/** Declares a test for each cell, all on one host. */
export function testCells(cells: Cell[]): void {
  const rig = new Rig();
  for (const cell of cells) {
    const skip = missing(cell.vm?.hypervisor ?? "qemu");
    it(cell.name, { ...patient, skip }, (t) => testCell(t, rig, cell));
  }
}

async function testCell(t: TestContext, rig: Rig, cell: Cell): Promise<void> {
  if (cell.cpuFlag && (await rig.host.run(["grep", "-qw", cell.cpuFlag, "/proc/cpuinfo"])).status) {
    return t.skip(`the host's CPU lacks ${cell.cpuFlag}`);
  }
  const files = await cell.files?.();
  const vm = await rig.vm(t, {
    name: cell.name.replace(".", "-"),
    function: "c",
    files,
    ...cell.vm,
  });
  await cell.prepare?.(vm);
  const untouched = await rig.footprint(vm);

  for (const evidence of [cell.evidence, []]) {
    const tools = await rig.sh(vm, "ls /var/lib/vmsh/function/var/task; gdb --version");
    assert.match(tools, /^telemetry\nGNU gdb/);
    for (const check of evidence) await check(rig, vm);
    assert.equal((await rig.listed(vm))?.attached, true);
    assert.match(await rig.footprint(vm), /traced 0/);
    await rig.assertOwnDiskWorks(vm);
    await assertHealthy(vm);

    await rig.ok("detach", String(vm.pid));
    assert.equal(await rig.footprint(vm), untouched);
    await assertHealthy(vm);
  }
}
