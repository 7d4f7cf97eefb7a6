import { equals } from "@bufbuild/protobuf";
import { type Vm, VmSchema, VmState } from "./generated/grapnel_pb";

export function isFailing(vm: Vm): boolean {
  return vm.state === VmState.FAILING;
}

/** The VM's hardware, such as "firecracker, 1 vCPU, 128 MiB". */
export function hardware(vm: Vm): string {
  const vcpus = `${vm.vcpus} vCPU${vm.vcpus === 1 ? "" : "s"}`;
  return `${vm.hypervisor}, ${vcpus}, ${vm.memoryMib} MiB`;
}

/** What stands beside the VM's name. An error can be long, so it comes last. */
export function summary(vm: Vm): string {
  return [
    vm.attached && "attached",
    vm.state === VmState.PAUSED && "paused",
    (isFailing(vm) && vm.lastError) || hardware(vm),
  ]
    .filter(Boolean)
    .join(" · ");
}

/** The one VM whose id, name or pid is `wanted`. */
export function findVm(vms: readonly Vm[], wanted: string): Vm {
  const matches = vms.filter((vm) => [vm.id, vm.name, String(vm.pid)].includes(wanted));
  const [first] = matches;
  if (!first) throw new Error(`No running VM has the name, id or pid "${wanted}".`);
  if (matches.length > 1) {
    const ids = matches.map((vm) => vm.id).join(", ");
    throw new Error(`Several VMs match "${wanted}". Use one of their ids: ${ids}.`);
  }
  return first;
}

/** The ids of the VMs that changed in place, or `undefined` if any came, went or moved. */
export function changedIds(before: readonly Vm[], after: readonly Vm[]): string[] | undefined {
  if (before.length !== after.length) return undefined;
  const changed: string[] = [];
  for (const [index, vm] of after.entries()) {
    const old = before[index];
    if (old?.id !== vm.id) return undefined;
    if (!equals(VmSchema, old, vm)) changed.push(vm.id);
  }
  return changed;
}
