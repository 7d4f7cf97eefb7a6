// The installed extension's activation, and what one change costs a tree of 1,000 VMs.
import { create } from "@bufbuild/protobuf";

import { VmSchema, VmState } from "../../extension/generated/grapnel_pb";
import { changedIds, layOut } from "../../extension/view/rows";
import { Workbench } from "../e2e/editor-page";
import type { Part } from "./contest";
import { noSamples, summarise } from "./summary";

const ROUNDS = 5;
const VMS = 1000;

export const measureEditor: Part = async ({ backend }) => {
  const endings: (() => unknown)[] = [];
  const ui = await Workbench.start(
    { name: "bench", after: (end) => endings.push(end) },
    backend.address,
  );
  const activation = noSamples();
  for (let round = 1; round <= ROUNDS; round++) {
    console.error(`bench: activation, round ${round} of ${ROUNDS}`);
    await ui.reload();
    await ui.run("Developer: Show Running Extensions");
    activation.grapnel.push([1000 * (await ui.activationMs("Grapnel"))]);
    activation.baseline.push([1000 * (await ui.activationMs("Git"))]);
  }
  for (const end of endings) await end();
  return [summarise("activation, beside the Git extension's", activation), treeUpdate()];
};

function treeUpdate(): object {
  const list = (attached: number) =>
    Array.from({ length: VMS }, (_, index) => {
      const names = {
        id: String(index),
        name: `f${index % 100}-${index}`,
        function: `f${index % 100}`,
      };
      return create(VmSchema, { ...names, state: VmState.RUNNING, attached: index === attached });
    });
  const [before, vms] = [layOut(list(-1), []), list(500)];
  const start = performance.now();
  const rows_redrawn = changedIds(before, layOut(vms, []))?.length ?? before.byId.size;
  return {
    measure: `one of ${VMS} VMs changes`,
    grapnel_ms: Math.round(performance.now() - start),
    rows_redrawn,
  };
}
