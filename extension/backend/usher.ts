import type { MessageInitShape } from "@bufbuild/protobuf";
import { Readable } from "node:stream";
import type { ExecInputSchema } from "../generated/grapnel_pb";
import type { Backend } from "./backend";

const MAX_OUTPUT_MIB = 64;
/** What keeping even an empty one takes. */
const CHUNK_COST = 256;
const TIME_LIMIT_MS = 5 * 60_000;
const CHUNK_BYTES = 128 << 10;

type Input = MessageInitShape<typeof ExecInputSchema>;

/**
 * Runs the helper in the tools image, and gives its output. It never attaches, since VS Code looks
 * at open files unasked.
 */
export async function runUsher(
  backend: Backend,
  vm: string,
  args: string[],
  stdin: Uint8Array = new Uint8Array(),
): Promise<Buffer> {
  const command = ["grapnel-usher", ...args].map((word) => Buffer.from(word));
  const inputs: Input[] = [
    { input: { case: "start", value: { vm, command, onlyIfAttached: true } } },
  ];
  for (let start = 0; start < stdin.length; start += CHUNK_BYTES) {
    inputs.push({ input: { case: "stdin", value: stdin.subarray(start, start + CHUNK_BYTES) } });
  }
  const said = { stdout: [] as Uint8Array[], stderr: [] as Uint8Array[] };
  const [call, outcome] = [new AbortController(), { bytes: 0, status: -1 }];
  for await (const { output } of backend.api.exec(Readable.from(inputs), {
    signal: call.signal,
    timeoutMs: TIME_LIMIT_MS,
  })) {
    if (output.case === "exitStatus") outcome.status = output.value;
    if (output.case !== "stdout" && output.case !== "stderr") continue;
    said[output.case].push(output.value);
    if ((outcome.bytes += Math.max(output.value.length, CHUNK_COST)) <= MAX_OUTPUT_MIB << 20)
      continue;
    call.abort();
    throw new Error(`It is over ${MAX_OUTPUT_MIB} MiB; download it instead.`);
  }
  if (outcome.status === 0) return Buffer.concat(said.stdout);
  throw new Error(
    Buffer.concat(said.stderr).toString().replace("grapnel: ", "").trim() || "It was interrupted.",
  );
}
