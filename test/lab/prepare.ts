// Fills the cache with all that the tests boot and run. The lab would otherwise do so on first use.
import { kubernetes, noKubernetes } from "./cluster";
import { codeServer } from "./code-server";
import { SUITE } from "./debian";
import { guestDisk, guestInitramfs } from "./guest";
import { getKernel, KERNELS } from "./kernel";
import { opensshTree } from "./openssh";
import { SAMPLES } from "./samples";

async function prepareGuests(): Promise<void> {
  for (const sample of Object.values(SAMPLES)) await guestDisk(sample, false);
  for (const spec of Object.values(KERNELS)) await guestInitramfs(await getKernel(spec));
}

async function fetchPrograms(): Promise<void> {
  await getKernel({ suite: SUITE, flavour: "amd64" });
  await opensshTree();
  await codeServer();
  if (!noKubernetes) await kubernetes();
}

void Promise.all([prepareGuests(), fetchPrograms()]);
