// Fills the cache with all that the tests boot and run. The lab would otherwise do so on first use.
import { codeServer } from "./code-server";
import { guestDisk, guestInitramfs } from "./guest";
import { getKernel, KERNELS } from "./kernel";
import { SAMPLES } from "./samples";

async function prepareGuests(): Promise<void> {
  for (const sample of Object.values(SAMPLES)) await guestDisk(sample, false);
  for (const spec of Object.values(KERNELS)) await guestInitramfs(await getKernel(spec));
}

void Promise.all([prepareGuests(), codeServer()]);
