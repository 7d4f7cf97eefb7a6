// Firecracker's snapshots. Each is a directory on the host: the VM's state, memory and disk.
import { join } from "node:path";

import { cached, sources } from "./cache";
import type { Host } from "./host/host";
import { api } from "./hypervisors/firecracker";
import { step } from "./process";

export interface Snapshot {
  directory: string;
}

/** Saves a paused VM. With a `base`, Firecracker writes only the pages that have changed since. */
export async function saveSnapshot(
  host: Host,
  control: string,
  disk: string,
  base?: Snapshot,
): Promise<Snapshot> {
  const script = 'cd "$(mktemp -d "$1-XXXX")"; cp "$1" disk; [ -z "$2" ] || cp "$2/memory" .; pwd';
  const directory = (await host.sh(script, disk, base?.directory ?? "")).trim();
  await api(control, "PUT", "/snapshot/create", {
    snapshot_type: base ? "Diff" : "Full",
    snapshot_path: `${directory}/state`,
    mem_file_path: `${directory}/memory`,
  });
  return { directory };
}

/** Runs a snapshot in a Firecracker that has no VM yet. */
export async function loadSnapshot(
  host: Host,
  control: string,
  disk: string,
  { directory }: Snapshot,
  options: { userfaultfd: boolean; trackDirtyPages: boolean },
): Promise<void> {
  await host.output(["cp", `${directory}/disk`, disk]);
  const [memory, socket] = [`${directory}/memory`, `${directory}/pager.sock`];
  if (options.userfaultfd) {
    await host.sh('"$@" </dev/null >>/run/lab/logs/pager.log 2>&1', await pager(), socket, memory);
  }
  await api(control, "PUT", "/snapshot/load", {
    snapshot_path: `${directory}/state`,
    mem_backend: options.userfaultfd
      ? { backend_type: "Uffd", backend_path: socket }
      : { backend_type: "File", backend_path: memory },
    track_dirty_pages: options.trackDirtyPages,
    resume_vm: true,
  });
}

async function pager(): Promise<string> {
  const source = join(__dirname, "hypervisors/pager.c");
  const directory = await cached("pager", sources(source), (into) =>
    step(["cc", "-O", "-Wall", "-Wextra", "-Werror", source, "-o", join(into, "pager")]),
  );
  return join(directory, "pager");
}
