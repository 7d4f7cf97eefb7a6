// What the lab's own programs share.
import { HYPERVISORS } from "./hypervisors";
import { KERNELS } from "./kernel";
import { SAMPLES } from "./samples";
import type { VmOptions } from "./vm";

const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"];
const exit = (): never => process.exit(130);

/** `key`, if the table has it. */
export function keyOf<T extends object>(table: T, key = ""): keyof T {
  if (Object.hasOwn(table, key)) return key as keyof T;
  throw new Error(`"${key}" is not one of: ${Object.keys(table).join(", ")}`);
}

const OPTIONS = {
  hypervisor: (value: string) => keyOf(HYPERVISORS, value),
  kernel: (value: string) => keyOf(KERNELS, value),
  function: (value: string) => keyOf(SAMPLES, value),
  memoryMib: Number,
  vcpus: Number,
  ssh: () => true,
  kernelArgs: (value: string) => value.split(" "),
  extraArgs: (value: string) => value.split(" "),
} satisfies { [K in keyof VmOptions]?: (value: string) => VmOptions[K] };

/** Parses `NAME[,OPTION=VALUE...]`. */
export function parseVm(spec: string): VmOptions {
  const [name = "", ...settings] = spec.split(",");
  const options = settings.map((setting) => {
    const [key, ...value] = setting.split("=");
    return [key, OPTIONS[keyOf(OPTIONS, key)](value.join("="))];
  });
  return { name, ...Object.fromEntries(options) };
}

/** Makes a signal run the exit handlers, which clean up, until `untilInterrupted` takes over. */
export function exitOnSignals(): void {
  for (const signal of SIGNALS) process.on(signal, exit);
}

/** Later signals are swallowed, so that the clean-up runs to its end. */
export function untilInterrupted(): Promise<void> {
  return new Promise((resolve) => {
    for (const signal of SIGNALS) process.on(signal, () => resolve()).off(signal, exit);
  });
}
