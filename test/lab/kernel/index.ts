import { existsSync } from "node:fs";
import { copyFile, mkdir, readdir, readFile, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";

import { cached, sources } from "../cache";
import { SUITE, unpack } from "../debian";
import { output, run, step, which } from "../process";

/** A kernel that Debian ships, or `lambda.config` built from the source that Debian ships. */
export type KernelSpec = { suite: string; flavour: string } | { suite: string; series: string };

export const KERNELS = {
  debian: { suite: SUITE, flavour: "cloud-amd64" },
  lambda: { suite: SUITE, series: "6.12" },
} satisfies Record<string, KernelSpec>;

export interface Kernel {
  directory: string;
  bzImage: string;
  /** The ELF image, for hypervisors that cannot boot a bzImage. It has no KASLR. */
  vmlinux: string;
  /** Whether CONFIG_<option> is built in. */
  has(option: string): boolean;
}

export async function getKernel(spec: KernelSpec): Promise<Kernel> {
  const directory = await ("flavour" in spec
    ? cached(`kernel-${spec.suite}-${spec.flavour}`, [], (into) =>
        fetchStock(into, spec.suite, spec.flavour),
      )
    : cached("kernel-lambda", [spec, sources(join(__dirname, "lambda.config"))], (into) =>
        step([join(__dirname, "build-lambda"), into, spec.suite, spec.series]),
      ));
  const config = await readFile(join(directory, "config"), "utf8");
  return {
    directory,
    bzImage: join(directory, "vmlinuz"),
    vmlinux: join(directory, "vmlinux"),
    has: (option) => config.includes(`\nCONFIG_${option}=y\n`),
  };
}

/** Puts drivers and what they depend on into a directory, uncompressed and named in load order. */
export async function copyModules(kernel: Kernel, drivers: string[], into: string): Promise<void> {
  const plan = await output([
    which("modprobe") ?? "modprobe",
    ...["-d", kernel.directory, "-S", await release(kernel.directory)],
    ...["-C", "/dev/null", "--show-depends", "-a", ...drivers],
  ]);
  await mkdir(into);
  for (const [order, module] of [...new Set(plan.match(/(?<=^insmod )\S+/gm))].entries()) {
    const name = `${String(order).padStart(2, "0")}-${basename(module, ".xz")}`;
    await writeFile(join(into, name), await decompress(await readFile(module)));
  }
}

/** A guest's files: /lib/modules as Debian ships it, but with only this module in it. */
export async function moduleFiles(kernel: Kernel, module: string): Promise<string> {
  return cached(`module-${module}`, [kernel.directory], async (into) => {
    const copy = 'find lib/modules/ -name "$0.ko*" -exec cp --parents -t "$1" {} +';
    await output(["sh", "-c", copy, module, into], { cwd: kernel.directory });
    await output([which("depmod") ?? "depmod", "-b", into, await release(kernel.directory)]);
  });
}

async function release(directory: string): Promise<string> {
  return (await readdir(join(directory, "lib/modules"))).join();
}

async function fetchStock(directory: string, suite: string, flavour: string): Promise<void> {
  // Newer suites split the kernel into several packages.
  const parts = "linux-(image|base|binary|modules)-[0-9].*";
  await unpack(suite, directory, [`linux-image-${flavour}`], parts);
  const version = await release(directory);
  await step([which("depmod") ?? "depmod", "-b", directory, version]);

  for (const name of ["vmlinuz", "config"]) {
    const boot = join(directory, `boot/${name}-${version}`);
    const source = existsSync(boot) ? boot : join(directory, "lib/modules", version, name);
    await copyFile(source, join(directory, name));
  }
  const bzImage = await readFile(join(directory, "vmlinuz"));
  await writeFile(join(directory, "vmlinux"), await decompress(payload(bzImage)));
}

/** The compressed ELF image in a bzImage. See Documentation/arch/x86/boot.rst. */
function payload(bzImage: Buffer): Buffer {
  const start = (bzImage.readUInt8(0x1f1) + 1) * 512 + bzImage.readUInt32LE(0x248);
  // The last four bytes are the uncompressed size.
  return bzImage.subarray(start, start + bzImage.readUInt32LE(0x24c) - 4);
}

const DECOMPRESSORS: Record<string, string> = { fd37: "xz", "28b5": "zstd", "0221": "lz4" };

async function decompress(data: Buffer): Promise<Buffer> {
  const program = DECOMPRESSORS[data.toString("hex", 0, 2)];
  if (!program) return data;
  const { status, stdout, stderr } = await run([program, "-dc"], { stdin: data });
  if (status !== 0) throw new Error(`${program} failed: ${stderr.toString()}`);
  return stdout;
}
