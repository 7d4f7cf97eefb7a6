// Turns directories into file systems, without root.
import { cp, mkdir, rm } from "node:fs/promises";
import { join } from "node:path";

import { output, which } from "./process";

const LOADER = "/lib64/ld-linux-x86-64.so.2";
const LIBRARIES = "/usr/lib/x86_64-linux-gnu";

export async function makeDirectories(root: string, paths: string[]): Promise<void> {
  for (const path of paths) await mkdir(join(root, path), { recursive: true });
}

/** The command prefix that runs a program of an unpacked tree with that tree's libraries. */
export function loaderOf(tree: string): [string, ...string[]] {
  return [join(tree, LIBRARIES, "ld-linux-x86-64.so.2"), "--library-path", join(tree, LIBRARIES)];
}

/** Copies a program to `path` in `root`, with the libraries it needs from `tree` or this machine. */
export async function install(
  program: string,
  root: string,
  path: string,
  tree?: string,
): Promise<void> {
  const copy = (from: string, to: string): Promise<void> =>
    cp(from, join(root, to), { dereference: true });
  const loader: [string, ...string[]] = tree ? loaderOf(tree) : [LOADER];
  await copy(program, path);
  await copy(loader[0], LOADER);
  const listing = await output([...loader, "--list", program]);
  for (const library of listing.match(/(?<=^\t[^/\s]+ => )\/.+(?= \(0x)/gm) ?? []) {
    await copy(library, library.slice(tree?.length));
  }
}

/** Packs a directory as an initramfs, and removes it. */
export async function packInitramfs(root: string, file: string): Promise<void> {
  await output(["sh", "-c", 'find . | cpio -o -H newc -R 0:0 --quiet >"$0"', file], { cwd: root });
  await rm(root, { recursive: true });
}

/** Packs a directory as an ext4 disk that old kernels can mount, and removes it. */
export async function packDisk(root: string, file: string): Promise<void> {
  const mib = Math.ceil(parseInt(await output(["du", "-sm", root])) * 1.05) + 4;
  const inodes = parseInt(await output(["du", "-s", "--inodes", root])) + 512;
  await output([
    ...(["fakeroot", which("mke2fs") ?? "mke2fs"] as const),
    ...["-q", "-t", "ext4", "-b", "4096", "-m", "0", "-N", String(inodes), "-E", "root_owner=0:0"],
    ...["-O", "none,ext_attr,dir_index,filetype,extent,sparse_super,large_file"],
    ...["-d", root, file, `${mib}M`],
  ]);
  await rm(root, { recursive: true });
}
