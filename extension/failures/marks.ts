// A diagnostic and a CodeLens on the source line of each failure.
import * as vscode from "vscode";
import type { Context } from "../context";
import type { Failure, Vm } from "../generated/grapnel_pb";
import { plain, printable } from "../ui/text";
import { failureRowId } from "../view/guest-rows";
import { functionOf, times } from "../view/vms";
import { fetchDetails } from "./details";

/** Each costs a call and a walk of the workspace, and a guest can invent any number. */
const MAX_MARKS = 50;

/** One failure, in however many replicas. */
interface Mark {
  /** The replica to attach to. */
  readonly vm: Vm;
  readonly failure: Failure;
  readonly count: bigint;
}

export class FailureMarks implements vscode.CodeLensProvider, vscode.Disposable {
  private marks = new Map<string, Mark>();
  /** `undefined` for a failure that has no line in the workspace. */
  private readonly locations = new Map<string, vscode.Location | undefined>();
  private isLocating = false;

  private readonly diagnostics = vscode.languages.createDiagnosticCollection("grapnel");
  private readonly changed = new vscode.EventEmitter<void>();
  readonly onDidChangeCodeLenses = this.changed.event;
  private readonly lenses = vscode.languages.registerCodeLensProvider({ pattern: "**" }, this);

  constructor(private readonly context: Context) {}

  show(vms: readonly Vm[]): void {
    const before = this.marks;
    this.marks = new Map();
    for (const vm of vms) {
      for (const failure of vm.failures) {
        const key = `${failure.id} ${functionOf(vm)}`;
        const other = this.marks.get(key);
        if (!other && this.marks.size === MAX_MARKS) continue;
        const chosen = other && rank(other) >= rank({ vm, failure }) ? other : { vm, failure };
        this.marks.set(key, { ...chosen, count: failure.count + (other?.count ?? 0n) });
      }
    }
    for (const key of this.locations.keys()) if (!this.marks.has(key)) this.locations.delete(key);
    if (before.size + this.marks.size > 0) this.draw();
    void this.locate();
  }

  provideCodeLenses({ uri }: vscode.TextDocument): vscode.CodeLens[] {
    const here = this.located().filter(({ location }) => location.uri.fsPath === uri.fsPath);
    return here.flatMap(({ location, vm, failure, count }) =>
      [
        { title: "$(debug-alt) Attach Debugger", command: "grapnel.attachDebugger" },
        { title: plain(`Failed ${times(count)}, in ${vm.name}`), command: "grapnel.showFailure" },
      ].map(
        (command) =>
          new vscode.CodeLens(location.range, {
            ...command,
            arguments: [failureRowId(vm, failure)],
          }),
      ),
    );
  }

  dispose(): void {
    vscode.Disposable.from(this.diagnostics, this.changed, this.lenses).dispose();
  }

  /** One at a time. */
  private async locate(): Promise<void> {
    const next = [...this.marks].find(([key]) => !this.locations.has(key));
    if (this.isLocating || !next) return;
    const [key, { vm, failure }] = next;
    this.isLocating = true;
    // The VM may have gone meanwhile.
    const details = await fetchDetails(this.context.backend, vm, failure.id).catch(() => undefined);
    this.isLocating = false;
    this.locations.set(key, details?.places[0]?.location);
    this.draw();
    return this.locate();
  }

  private located(): (Mark & { location: vscode.Location })[] {
    return [...this.marks].flatMap(([key, mark]) => {
      const location = this.locations.get(key);
      return location ? [{ ...mark, location }] : [];
    });
  }

  private draw(): void {
    this.diagnostics.clear();
    this.diagnostics.set(
      this.located().map(({ location: { uri, range }, vm, failure }) => {
        const line = range.with({ end: range.end.translate(0, 1000) });
        const diagnostic = new vscode.Diagnostic(line, printable(failure.headline));
        diagnostic.source = printable(`Grapnel: ${functionOf(vm)}`);
        return [uri, [diagnostic]];
      }),
    );
    this.changed.fire();
  }
}

/** A replica that is held comes first, and then the one that failed last. */
function rank({ vm, failure }: Omit<Mark, "count">): number {
  return vm.hold || vm.attached ? Infinity : Number(failure.lastSeenMs);
}
