import { which } from "../process";
import { firecracker } from "./firecracker";
import { qemu } from "./qemu";

export const HYPERVISORS = { qemu, firecracker };

export type HypervisorName = keyof typeof HYPERVISORS;

/** For the `skip` option of a test: why this hypervisor cannot run here, or false if it can. */
export function missing(name: HypervisorName): string | false {
  const { program } = HYPERVISORS[name];
  return !which(program) && `${program} is not on PATH`;
}
