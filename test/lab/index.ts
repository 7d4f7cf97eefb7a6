// The lab: real lambda VMs on a real KVM host, for tests, benchmarks and the demo.
export { type Backend, type BackendOptions, installGrapnel, serveSsh } from "./backend";
export { Cluster, noKubernetes } from "./cluster";
export { startHost } from "./host/boot";
export type { Host } from "./host/host";
export { type HypervisorName, missing } from "./hypervisors";
export { artifacts, functions, grapnel, packaged, repository } from "./paths";
export {
  eventually,
  exitStatus,
  expectText,
  output,
  PATIENCE_MS,
  quote,
  type Result,
  run,
} from "./process";
export { BUILD_PATH, markedLine, type Sample, SAMPLES } from "./samples";
export type { Snapshot } from "./snapshot";
export type { Vm, VmOptions } from "./vm";
