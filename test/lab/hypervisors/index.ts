import { which } from "../process";
import { alioth } from "./alioth";
import { cloudHypervisor } from "./cloud-hypervisor";
import { crosvm } from "./crosvm";
import { firecracker, firecrackerPci } from "./firecracker";
import { jailer } from "./jailer";
import { kvmtool } from "./kvmtool";
import { qemu } from "./qemu";

export const HYPERVISORS = {
  qemu: qemu("microvm"),
  "qemu-pc": qemu("pc"),
  "qemu-q35": qemu("q35"),
  firecracker,
  "firecracker-pci": firecrackerPci,
  "firecracker-jailer": jailer,
  "cloud-hypervisor": cloudHypervisor,
  alioth,
  kvmtool,
  crosvm,
};

export type HypervisorName = keyof typeof HYPERVISORS;

/** For the `skip` option of a test: why this hypervisor cannot run here, or false if it can. */
export function missing(name: HypervisorName): string | false {
  const absent = HYPERVISORS[name].programs.find((program) => !which(program));
  return absent !== undefined && `${absent} is not on PATH`;
}
