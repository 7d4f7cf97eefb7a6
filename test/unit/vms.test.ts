import assert from "node:assert/strict";
import { test } from "node:test";
import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { UnreachableSchema, VmSchema, VmState } from "../../extension/generated/grapnel_pb";
import { changedIds, layOut } from "../../extension/view/rows";
import { summary } from "../../extension/view/vms";

const vm = (name: string, fields: MessageInitShape<typeof VmSchema> = {}) => {
  const hardware = { hypervisor: "qemu", vcpus: 1, memoryMib: 128, state: VmState.RUNNING };
  const names = { id: `id-${name}`, name, function: name.split("-")[0] };
  return create(VmSchema, { ...names, ...hardware, ...(fields as object) });
};
const failing = { state: VmState.FAILING, failures: [{ id: "f", headline: "boom", count: 2n }] };

test("a VM is summed up by its error while it fails, and else by its hardware", () => {
  assert.equal(summary(vm("a")), "qemu, 1 vCPU, 128 MiB");
  assert.equal(summary(vm("a", { ...failing, attached: true })), "attached · boom");
  const held = vm("a", { ...failing, hold: { inTraffic: false }, host: "node-1" });
  assert.equal(summary(held), "held, out of traffic · node-1 · boom");
});

test("replicas stand under their function, and a VM that is its function alone", () => {
  const vms = [vm("cart-2", failing), vm("db"), vm("cart-1"), vm("cart-9", { namespace: "bank" })];
  const missing = create(UnreachableSchema, { host: "node-3", reason: "it does not answer" });
  const { top, byId } = layOut(vms, [missing], { watched: new Set(["idle"]) });
  const shown = (id: string): unknown => {
    const { label, children: all } = byId.get(id)!;
    const children = all.filter((child) => !child.startsWith("attach"));
    return children.length > 0 ? { [label]: children.map(shown) } : label;
  };
  assert.deepEqual(top.map(shown), [
    { cart: [{ "cart-2": ["2× boom"] }, "cart-1"] },
    "db",
    { "bank/cart": ["cart-9"] },
    "idle",
    "node-3",
  ]);
  assert.equal(byId.get(top[0]!)?.description, "1 of 2 replicas failing");
  assert.equal(byId.get(top[3]!)?.description, "attaches on failure · 0 replicas");
});

test("only the rows that changed are redrawn, unless the top of the tree did", () => {
  const rows = (...vms: ReturnType<typeof vm>[]) => layOut(vms, []);
  const before = rows(vm("a-1"), vm("a-2"), vm("b"));
  assert.deepEqual(changedIds(before, rows(vm("a-1"), vm("a-2"), vm("b"))), []);
  assert.deepEqual(changedIds(before, rows(vm("a-1"), vm("a-2", { attached: true }), vm("b"))), [
    "id-a-2",
  ]);
  assert.deepEqual(changedIds(before, rows(vm("a-1"), vm("a-3"), vm("b"))), ["function a"]);
  assert.equal(changedIds(before, rows(vm("b"), vm("a-1"), vm("a-2"))), undefined);
});
