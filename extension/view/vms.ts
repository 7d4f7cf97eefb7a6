import { type Vm, VmState } from "../generated/grapnel_pb";

export function isFailing(vm: Vm): boolean {
  return vm.state === VmState.FAILING;
}

export function functionOf(vm: Vm): string {
  return vm.namespace ? `${vm.namespace}/${vm.function}` : vm.function;
}

/** The VM's hardware, such as "firecracker, 1 vCPU, 128 MiB". */
export function hardware(vm: Vm): string {
  const vcpus = `${vm.vcpus} vCPU${vm.vcpus === 1 ? "" : "s"}`;
  return `${vm.hypervisor}, ${vcpus}, ${vm.memoryMib} MiB`;
}

/** Such as "held until 14:30, out of traffic". */
export function holdOf({ hold }: Vm): string {
  if (!hold) return "";
  const until = new Date(Number(hold.untilMs)).toLocaleTimeString([], { timeStyle: "short" });
  const held = hold.untilMs === undefined ? "held" : `held until ${until}`;
  return `${held}, ${hold.inTraffic ? "in" : "out of"} traffic`;
}

/** What stands beside the VM's name. An error can be long, so it comes last. */
export function summary(vm: Vm): string {
  return [
    vm.attached && "attached",
    holdOf(vm),
    vm.state === VmState.PAUSED && "paused",
    vm.host,
    isFailing(vm) ? vm.failures[0]?.headline : hardware(vm),
  ]
    .filter(Boolean)
    .join(" · ");
}

/** Whether each word of the filter is in one of the VM's names, its state or its errors. */
export function matches(vm: Vm, filter: string): boolean {
  if (!filter) return true;
  const errors = vm.failures.map(({ headline }) => headline);
  const about = [
    vm.name,
    functionOf(vm),
    vm.revision,
    VmState[vm.state],
    summary(vm),
    ...vm.aliases,
    ...errors,
  ];
  const text = about.join(" ").toLowerCase();
  return filter
    .toLowerCase()
    .split(/\s+/)
    .every((word) => text.includes(word));
}

export function times(count: bigint): string {
  return count === 1n ? "once" : `${count} times`;
}
