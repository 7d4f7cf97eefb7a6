// A steady stream of requests to a function, of which none may fail.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import type { Vm } from "../lab";

/** Runs `work` under load, and gives the number of requests that were answered meanwhile. */
export async function underLoad(vm: Vm, work: () => Promise<void>): Promise<number> {
  let [working, answered] = [true, 0];
  const requests = async (): Promise<void> => {
    for (; working; answered++) {
      assert.deepEqual(await vm.invoke(), { status: 200, body: vm.sample.good.answer });
      await sleep(250);
    }
  };
  await Promise.all([requests(), work().finally(() => (working = false))]);
  assert.ok(answered > 0);
  return answered;
}

/** Numbers from 0 to 1 that a seed decides (Park and Miller's generator). */
export function seeded(seed: number): () => number {
  return () => (seed = (seed * 48271) % 0x7fffffff) / 0x7fffffff;
}
