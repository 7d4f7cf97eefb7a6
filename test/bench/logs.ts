// Scanning a log for failures, beside `grep -E` on the same file. Each is timed as a whole process.
import assert from "node:assert/strict";
import { mkdtemp, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

import { cached, sources } from "../lab/cache";
import { cargoBuild } from "../lab/cargo";
import { repository } from "../lab/paths";
import { type Argv, output, step } from "../lab/process";
import { noSamples, summarise } from "./summary";

const ROUNDS = 9;
/** What one might type. It does less than we do: it gathers no traces, and groups nothing. */
const WORDS = "ERROR|FATAL|Traceback|Exception|Error:|panic|segfault|Out of memory|errorType";
/** What real runtimes have printed. */
const FAILURES = join(repository, "backend/logs/tests/logs/output");

const LOGS = [
  { mebibytes: 1, requestsPerFailure: 200 },
  { mebibytes: 64, requestsPerFailure: 200 },
  { mebibytes: 64, requestsPerFailure: 10 },
];

const FORMATS = {
  plain: (line: string) => `${line}\n`,
  cri: (line: string, time: string, failed: boolean) =>
    `${time.replace("Z", "123456Z")} ${failed ? "stderr" : "stdout"} F ${line}\n`,
};

type Random = (limit: number) => number;

function seeded(): Random {
  let state = 1;
  return (limit) => (state = (state * 48271) % 2147483647) % limit;
}

/** One request's lines, from several loggers. Some have colours or accents, or only mention errors. */
function request(random: Random, time: string): string[] {
  const hex = (digits: number) => Array.from({ length: digits }, () => random(16).toString(16));
  const id = [8, 4, 4, 4, 12].map((digits) => hex(digits).join("")).join("-");
  const [item, ms] = [random(100_000), random(90_000) / 100];
  const usual = [
    `${time}\t${id}\tINFO\tLoaded cart ${item} with ${random(20)} items`,
    `[INFO]\t${time}\t${id}\tFound credentials in environment variables.`,
    `{"level":"info","time":"${time}","requestId":"${id}","msg":"priced","item":${item},"ms":${ms}}`,
    `10.0.${random(256)}.${random(256)} - - [${time}] "GET /api/items/${item} HTTP/1.1" 200 ${random(9000)} "-" "curl/8.5.0"`,
    `${time} DEBUG [pool-1-thread-${random(8)}] c.e.shop.CartRepository - select * from carts where id = ${item}`,
    `time="${time}" level=info msg="request served" path=/checkout duration=${ms}ms`,
  ];
  const occasional = [
    `\x1b[2m${time}\x1b[0m \x1b[32m INFO\x1b[0m \x1b[2mshop::cart\x1b[0m: stored item=${item}`,
    `${time} INFO order ${item} for Zoë Müller, 東京 ✓`,
    `${time} WARN retrying after error: connection reset by peer`,
    `{"level":"info","msg":"batch done","errors":0,"error":null,"size":${item}}`,
    `[ ${random(9000)}.${100_000 + item}] random: crng reseeded on system resumption\r`,
    `${time} DEBUG event: {"body":"${hex(random(1500)).join("")}"}`,
  ];
  const line = () => (random(5) === 0 ? occasional : usual)[random(6)] ?? "";
  return [
    `START RequestId: ${id} Version: $LATEST`,
    ...Array.from({ length: 1 + random(8) }, line),
    `END RequestId: ${id}`,
    `REPORT RequestId: ${id}\tDuration: ${ms} ms\tMemory Size: 128 MB\tMax Memory Used: ${random(128)} MB`,
  ];
}

async function generate(
  path: string,
  wrap: (line: string, time: string, failed: boolean) => string,
  { mebibytes, requestsPerFailure }: (typeof LOGS)[number],
): Promise<number> {
  const names = (await readdir(FAILURES)).filter((name) => name !== "logrus.txt").sort();
  const failures = await Promise.all(names.map((name) => readFile(join(FAILURES, name), "utf8")));
  const [random, pieces] = [seeded(), [] as string[]];
  let [size, count, clock] = [0, 0, Date.UTC(2026, 0)];
  while (size < mebibytes << 20) {
    const time = new Date((clock += random(50))).toISOString();
    const lines = request(random, time).map((line) => wrap(line, time, false));
    if (random(requestsPerFailure) === 0) {
      const failure = failures[count++ % failures.length] ?? "";
      const failed = failure.trimEnd().split("\n");
      lines.splice(-2, 0, ...failed.map((line) => wrap(line, time, true)));
    }
    const piece = lines.join("");
    pieces.push(piece);
    size += piece.length;
  }
  await writeFile(path, pieces.join(""));
  return count;
}

async function build(): Promise<{ scan: string; stopwatch: string }> {
  const example = ["-p", "grapnel-logs", "--example", "scan"];
  await step(["cargo", "build", "--release", ...example], { cwd: repository });
  const crate = join(__dirname, "stopwatch");
  const built = await cached("stopwatch", sources(crate), (into) =>
    cargoBuild(crate, "release", [], into),
  );
  return {
    scan: resolve(repository, process.env.CARGO_TARGET_DIR ?? "target", "release/examples/scan"),
    stopwatch: join(built, "stopwatch"),
  };
}

export async function measureLogs(): Promise<object[]> {
  const { scan, stopwatch } = await build();
  // grep is at its fastest in this locale.
  const env = { ...process.env, LC_ALL: "C" };
  const time = async (argv: Argv) => [
    Number(await output([stopwatch, "output", ...argv], { env })),
  ];
  const directory = await mkdtemp(join(tmpdir(), "grapnel-bench-"));
  const [path, results] = [join(directory, "log"), [] as object[]];
  try {
    for (const [format, wrap] of Object.entries(FORMATS)) {
      for (const log of LOGS) {
        const name = `scan ${log.mebibytes} MiB of ${format} log, 1 request in ${log.requestsPerFailure} fails`;
        console.error(`bench: ${name}`);
        const failures = await generate(path, wrap, log);
        // Not counted: it brings the program into the cache.
        const found = Number(await output([scan, format, path]));
        assert.equal(found, failures);
        const samples = noSamples();
        for (let round = 0; round < ROUNDS; round++) {
          samples.baseline.push(await time(["grep", "-cE", WORDS, path]));
          samples.grapnel.push(await time([scan, format, path]));
        }
        results.push(summarise(name, samples));
      }
    }
  } finally {
    await rm(directory, { recursive: true });
  }
  return results;
}
