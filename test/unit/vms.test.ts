import { create, type MessageInitShape } from "@bufbuild/protobuf";
import assert from "node:assert/strict";
import { test } from "node:test";
import { type Vm, VmSchema, VmState } from "../../extension/generated/grapnel_pb";
import { changedIds, findVm, summary } from "../../extension/vms";

function vm(fields: MessageInitShape<typeof VmSchema>): Vm {
  return create(VmSchema, { hypervisor: "qemu", vcpus: 1, memoryMib: 128, ...fields });
}

test("a VM is summed up by its error while it fails, and else by its hardware", () => {
  const lastError = "panicked";
  assert.equal(summary(vm({ state: VmState.RUNNING, lastError })), "qemu, 1 vCPU, 128 MiB");
  assert.equal(summary(vm({ state: VmState.PAUSED, vcpus: 2 })), "paused · qemu, 2 vCPUs, 128 MiB");
  assert.equal(
    summary(vm({ state: VmState.FAILING, lastError, attached: true })),
    "attached · panicked",
  );
});

test("a VM is found by its id, name or pid", () => {
  const vms = [vm({ id: "a", name: "cart", pid: 7 }), vm({ id: "b", name: "shop", pid: 8 })];
  for (const wanted of ["b", "shop", "8"]) assert.equal(findVm(vms, wanted), vms[1]);
});

test("an unknown or ambiguous name is refused", () => {
  const vms = [vm({ id: "a", name: "cart" }), vm({ id: "b", name: "cart" })];
  assert.throws(() => findVm(vms, "shop"), /No running VM .* "shop"/);
  assert.throws(() => findVm(vms, "cart"), /Several VMs .* a, b/);
});

test("only the rows that changed are redrawn, unless the list itself did", () => {
  const [a, b] = [vm({ id: "a" }), vm({ id: "b" })];
  assert.deepEqual(changedIds([a, b], [vm({ id: "a" }), b]), []);
  assert.deepEqual(changedIds([a, b], [a, vm({ id: "b", attached: true })]), ["b"]);
  assert.equal(changedIds([a, b], [b, a]), undefined);
  assert.equal(changedIds([a, b], [a]), undefined);
});
