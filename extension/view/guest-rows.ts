// The rows inside a VM's: its failures, forwarded ports, containers and processes.
import type { Failure, Vm } from "../generated/grapnel_pb";
import type { Port } from "./ports";
import type { Row } from "./rows";
import type { Usage } from "./usage";
import { times } from "./vms";

type Add = (row: Row) => string;

const LEAF = { description: "", tooltip: [], isRed: false, traits: [], children: [] };

export function failureRowId(vm: Vm, failure: Failure): string {
  return `failure ${failure.id} ${vm.id}`;
}

export function insideOf(
  vm: Vm,
  usage: readonly Usage[] | undefined,
  ports: readonly Port[],
  add: Add,
): string[] {
  const own = ports.filter((port) => port.vm === vm.id);
  const rows = [...vm.failures.map((failure) => failureRow(vm, failure)), ...own.map(portRow)];
  if (vm.attached && usage) return [...rows.map(add), ...processTree(vm, usage, add)];
  // To unfold a row must not be enough to attach to a VM in production.
  const wait = {
    ...LEAF,
    id: `wait ${vm.id}`,
    label: "Reading its processes…",
    state: "busy",
    icon: "loading~spin",
    subject: {},
  };
  const offer = {
    ...actionRow("Attach to Show Processes", "plug", "attach"),
    id: `attach ${vm.id}`,
    subject: { vm: vm.id },
  };
  return [...rows, vm.attached ? wait : offer].map(add);
}

/** A row that acts as a button. */
export function actionRow(label: string, icon: string, command: string): Row {
  return { ...LEAF, id: `action ${command}`, label, state: "button", icon, command, subject: {} };
}

function processTree(vm: Vm, usage: readonly Usage[], add: Add): string[] {
  const containers = new Map<string, Usage[]>();
  for (const used of usage) {
    containers.set(used.process.container, [
      ...(containers.get(used.process.container) ?? []),
      used,
    ]);
  }
  const rows = (members: Usage[] = []): string[] =>
    members.map((used) => add(processRow(vm, used)));
  const named = [...containers].filter(([name]) => name);
  return [
    ...named.map(([name, members]) => add(containerRow(vm, name, members, rows(members)))),
    ...rows(containers.get("")),
  ];
}

function containerRow(vm: Vm, name: string, members: Usage[], children: string[]): Row {
  const { process } = members.find(({ process }) => process.function) ?? members[0] ?? {};
  return {
    ...LEAF,
    id: `container ${name} ${vm.id}`,
    label: name.startsWith("pid:") ? `container of ${process?.name ?? ""}` : name,
    description: cost(members),
    tooltip: [`The container ${name}`],
    state: "container",
    icon: "package",
    traits: ["container"],
    children,
    subject: { vm: vm.id, pid: process?.pid },
  };
}

function processRow(vm: Vm, used: Usage): Row {
  const { pid, uid, name, command, function: isFunction } = used.process;
  return {
    ...LEAF,
    id: `process ${pid} ${vm.id}`,
    label: name,
    description: `pid ${pid} · ${cost([used])}`,
    tooltip: [command.join(" "), `pid ${pid}, user ${uid}${isFunction ? ", the function" : ""}`],
    state: "process",
    icon: isFunction ? "symbol-function" : "gear",
    traits: ["process"],
    subject: { vm: vm.id, pid },
  };
}

function cost(members: Usage[]): string {
  const mib = members.reduce((sum, { process }) => sum + Number(process.residentKib), 0) / 1024;
  const known = members.flatMap(({ cpuPercent }) => cpuPercent ?? []);
  const cpu = known.length > 0 ? `${known.reduce((sum, share) => sum + share)}% CPU · ` : "";
  return `${cpu}${mib.toFixed(mib < 10 ? 1 : 0)} MiB`;
}

function portRow({ vm, guestPort, address }: Port): Row {
  return {
    ...LEAF,
    id: `port ${address}`,
    label: `Port ${guestPort}`,
    description: `at ${address}`,
    state: "port",
    icon: "radio-tower",
    traits: ["port"],
    subject: { vm, address },
  };
}

function failureRow(vm: Vm, failure: Failure): Row {
  const last = new Date(Number(failure.lastSeenMs)).toLocaleTimeString();
  return {
    id: failureRowId(vm, failure),
    label: failure.count > 1 ? `${failure.count}× ${failure.headline}` : failure.headline,
    description: "",
    tooltip: [failure.headline, `It happened ${times(failure.count)}, last at ${last}`],
    state: "failure",
    icon: "bug",
    isRed: false,
    traits: ["failure"],
    command: "showFailure",
    children: [],
    subject: { vm: vm.id, failure: failure.id },
  };
}
