import type { Context } from "../context";
import { chooseFailedVm, chooseVm } from "../ui/pickers";
import { runInTerminal } from "../ui/run-in-terminal";
import type { Subject } from "../view/rows";

export async function followLogs(context: Context, subject: Subject): Promise<void> {
  const [{ backend }, vm] = [context, await chooseVm(context, subject.vm)];
  const logs = [backend.program, ...backend.args("logs", "--follow", vm.id)];
  runInTerminal(`${vm.name} logs`, "output", logs);
}

export async function dismissFailure(context: Context, subject: Subject): Promise<void> {
  const vm = await chooseFailedVm(context, subject.vm);
  await context.backend.api.dismissFailure({ vm: vm.id, id: subject.failure });
}
