// What the view shows, as plain data.
import { isDeepStrictEqual } from "node:util";
import { type Unreachable, type Vm, VmState } from "../generated/grapnel_pb";
import { insideOf } from "./guest-rows";
import type { Port } from "./ports";
import type { Usage } from "./usage";
import { functionOf, hardware, holdOf, isFailing, summary } from "./vms";

export interface Row {
  /** A VM's row has the VM's id. Buttons pass it to their commands. */
  readonly id: string;
  readonly label: string;
  readonly description: string;
  readonly tooltip: readonly string[];
  /** For a screen reader, between the label and the description. */
  readonly state: string;
  readonly icon: string;
  readonly isRed: boolean;
  /** The words that the manifest's menus test for. */
  readonly traits: readonly (string | false)[];
  readonly children: readonly string[];
  /** What a click on the row itself runs. */
  readonly command?: string;
  /** What a click on a button is about. */
  readonly subject: Subject;
}

export interface Subject {
  readonly function?: string;
  readonly vm?: string;
  readonly failure?: string;
  readonly pid?: number;
  readonly address?: string;
}

/** What the view knows beside the list of VMs. */
export interface Extras {
  /** The functions whose next failure is waited for. */
  readonly watched?: ReadonlySet<string>;
  readonly usage?: ReadonlyMap<string, readonly Usage[]>;
  readonly ports?: readonly Port[];
}

export interface Rows {
  readonly top: readonly string[];
  readonly byId: ReadonlyMap<string, Row>;
}

/** Functions stand in the order of their first VM, so failing ones come first. */
export function layOut(
  vms: readonly Vm[],
  unreachable: readonly Unreachable[],
  { watched = new Set(), usage, ports = [] }: Extras = {},
): Rows {
  const byId = new Map<string, Row>();
  const add = (row: Row): string => (byId.set(row.id, row), row.id);
  const addVm = (vm: Vm, isWatched?: boolean): string =>
    add(vmRow(vm, isWatched, insideOf(vm, usage?.get(vm.id), ports, add)));

  const functions = new Map<string, Vm[]>();
  for (const vm of vms) {
    const replicas = functions.get(functionOf(vm)) ?? [];
    functions.set(functionOf(vm), (replicas.push(vm), replicas));
  }
  for (const name of watched) functions.set(name, functions.get(name) ?? []);

  const top = [...functions].map(([name, replicas]) => {
    const [only] = replicas;
    if (replicas.length === 1 && only?.name === name) return addVm(only, watched.has(name));
    return add(
      functionRow(
        name,
        replicas,
        watched.has(name),
        replicas.map((vm) => addVm(vm)),
      ),
    );
  });
  return { top: [...top, ...unreachable.map((host) => add(hostRow(host)))], byId };
}

/** The rows that changed in place, or `undefined` if any at the top came, went or moved. */
export function changedIds(before: Rows, after: Rows): string[] | undefined {
  if (!isDeepStrictEqual(before.top, after.top)) return undefined;
  const hasChanged = (row: Row): boolean =>
    before.byId.has(row.id) && !isDeepStrictEqual(before.byId.get(row.id), row);
  return [...after.byId.values()].filter(hasChanged).map(({ id }) => id);
}

export function rowsOf(rows: readonly Row[]): Rows {
  return { top: rows.map(({ id }) => id), byId: new Map(rows.map((row) => [row.id, row])) };
}

export function iconOf(vm: Vm): string {
  if (isFailing(vm)) return "error";
  return vm.state === VmState.PAUSED ? "debug-pause" : "vm-running";
}

const WATCHING = "attaches on failure";

function functionRow(name: string, vms: Vm[], isWatched: boolean, children: string[]): Row {
  const failing = vms.filter(isFailing).length;
  const replicas = `${vms.length} replica${vms.length === 1 ? "" : "s"}`;
  const count = failing > 0 ? `${failing} of ${replicas} failing` : replicas;
  return {
    id: `function ${name}`,
    label: name,
    description: isWatched ? `${WATCHING} · ${count}` : count,
    tooltip: [`The function ${name}`, count],
    state: "function",
    icon: isWatched ? "eye" : "symbol-function",
    isRed: failing > 0,
    traits: ["function", isWatched ? "watched" : "unwatched"],
    children,
    subject: { function: name },
  };
}

/** `isWatched` is given for a VM that stands for its whole function. */
function vmRow(vm: Vm, isWatched: boolean | undefined, children: string[]): Row {
  const state = VmState[vm.state].toLowerCase();
  const place = [vm.revision, vm.platform, vm.host && `on ${vm.host}`].filter(Boolean).join(", ");
  const tooltip = [
    `${vm.name} is ${state}`,
    `${hardware(vm)}, pid ${vm.pid}`,
    place,
    vm.failures[0] && `Last error: ${vm.failures[0].headline}`,
    vm.hold && `For ${vm.hold.by}, it is ${holdOf(vm)}`,
    ...(vm.hold?.warnings.map((warning) => `But ${warning}`) ?? []),
  ];
  return {
    id: vm.id,
    label: vm.name,
    description: isWatched ? `${WATCHING} · ${summary(vm)}` : summary(vm),
    tooltip: tooltip.filter((line) => typeof line === "string").filter(Boolean),
    state,
    icon: iconOf(vm),
    isRed: isFailing(vm),
    traits: [
      "vm",
      vm.attached && "attached",
      vm.failures.length > 0 && "failed",
      vm.canHold && (vm.hold ? "held" : "holdable"),
      vm.canLeaveTraffic && (vm.hold?.inTraffic === false ? "isolated" : "serving"),
      isWatched !== undefined && (isWatched ? "watched" : "unwatched"),
    ],
    children,
    subject: { function: functionOf(vm), vm: vm.id },
  };
}

function hostRow({ host, reason }: Unreachable): Row {
  return {
    id: `host ${host}`,
    label: host,
    description: reason,
    tooltip: [`The VMs on ${host} are left out`, reason],
    state: "unreachable",
    icon: "warning",
    isRed: false,
    traits: ["host"],
    children: [],
    subject: {},
  };
}
