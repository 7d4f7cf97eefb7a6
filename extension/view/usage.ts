// The processes of the VMs whose rows are unfolded, with what each uses.
import type { Backend } from "../backend/backend";
import type { Process } from "../generated/grapnel_pb";

const INTERVAL_MS = 3000;

export interface Usage {
  readonly process: Process;
  /** Of one core. It takes two looks to know. */
  readonly cpuPercent?: number;
}

export class UsageWatcher {
  readonly byVm = new Map<string, readonly Usage[]>();
  private readonly lookedAt = new Map<string, number>();
  private readonly looking = new Set<string>();
  private wanted: readonly string[] = [];
  private timer?: NodeJS.Timeout;

  constructor(
    private readonly backend: () => Backend,
    private readonly onChange: () => void,
  ) {}

  /** Each look costs the guest a little, and keeps it attached, so give only those in sight. */
  watch(vms: readonly string[]): void {
    for (const vm of vms) if (!this.wanted.includes(vm)) void this.look(vm);
    for (const vm of this.byVm.keys()) if (!vms.includes(vm)) this.byVm.delete(vm);
    this.wanted = vms;
    if (vms.length > 0) {
      this.timer ??= setInterval(
        () => this.wanted.forEach((vm) => void this.look(vm)),
        INTERVAL_MS,
      );
    } else {
      clearInterval(this.timer);
      this.timer = undefined;
    }
  }

  private async look(vm: string): Promise<void> {
    if (this.looking.has(vm)) return;
    this.looking.add(vm);
    // If it has been detached meanwhile, the list of VMs soon says so.
    const list = await this.backend()
      .api.listProcesses({ vm, onlyIfAttached: true })
      .catch(() => undefined);
    this.looking.delete(vm);
    if (!list || !this.wanted.includes(vm)) return;
    const before = new Map(this.byVm.get(vm)?.map(({ process }) => [process.pid, process.cpuMs]));
    const elapsed = performance.now() - (this.lookedAt.get(vm) ?? 0);
    const measure = (process: Process): Usage => {
      const earlier = before.get(process.pid);
      if (earlier === undefined || earlier > process.cpuMs) return { process };
      return { process, cpuPercent: Math.round((100 * Number(process.cpuMs - earlier)) / elapsed) };
    };
    this.lookedAt.set(vm, performance.now());
    this.byVm.set(vm, list.processes.map(measure));
    this.onChange();
  }
}
