import { cp, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";

import { build } from "esbuild";

import { cached, sources } from "../cache";
import { SUITE, unpack } from "../debian";
import { install, makeDirectories } from "../images";
import { functions } from "../paths";
import { output, step } from "../process";
import type { Sample } from "./sample";

const POSTAGE = join(functions, "postage");
const PACKAGES = ["aws-lambda-ric@4.0.2", "node-addon-api@8.9.2"];
const CLIENT = "/var/runtime";
const LIBCURL = "usr/lib/x86_64-linux-gnu/libcurl.so.4";
/** Debian keeps these parts of Node outside the program. */
const BUILT_INS = ["acorn", "acorn-walk", "cjs-module-lexer", "minimatch", "undici"];

export const node: Sample = {
  name: "postage",
  source: join(POSTAGE, "src/quote.ts"),
  good: { event: { country: "NZ", parcels: [{ weight: 2, unit: "kg" }] }, answer: { cents: 900 } },
  bad: {
    event: { country: "NZ", parcels: [{ weight: 12, unit: "oz" }] },
    error: /no carrier takes 34020 g/,
    variable: "grams",
    value: "34020",
  },
  command: ["/usr/bin/node", `${CLIENT}/index.mjs`],
  env: { _HANDLER: "index.handler" },
  memoryMib: 256,
  async root() {
    const runtime = await nodeRuntime();
    return cached("postage", [runtime, sources(__filename, POSTAGE)], async (root) => {
      await output(["cp", "-al", `${runtime}/.`, root]);
      await deploy(join(root, "var/task"));
    });
  },
};

/** Builds the function as its pipeline would. The TypeScript sources are not deployed. */
export async function deploy(task: string, sourcemap: "linked" | "inline" | "external" = "linked") {
  await cp(POSTAGE, task, { recursive: true });
  await build({
    absWorkingDir: task,
    entryPoints: ["src/quote.ts"],
    outfile: "dist/bundle.mjs",
    bundle: true,
    format: "esm",
    sourcemap,
  });
  await rm(join(task, "src"), { recursive: true });
}

/** A root with Debian's Node and AWS's runtime client. */
export function nodeRuntime(): Promise<string> {
  return cached("node-runtime", [SUITE, PACKAGES, BUILT_INS], async (root) => {
    const work = join(root, "work");
    const tree = join(work, "debian");
    await makeDirectories(root, ["work", CLIENT]);
    await unpack(SUITE, tree, ["nodejs", "libnode-dev", "libcurl4-openssl-dev"]);
    await install(join(tree, "usr/bin/node"), root, "/usr/bin/node", tree);
    for (const part of BUILT_INS.map((name) => `usr/share/nodejs/${name}`)) {
      await cp(join(tree, part), join(root, part), { recursive: true, dereference: true });
    }
    await step(["npm", "install", "--prefix", work, "--ignore-scripts", "--silent", ...PACKAGES]);
    const client = join(work, "node_modules/aws-lambda-ric");
    await cp(join(client, "index.mjs"), join(root, CLIENT, "index.mjs"));
    await install(await compileAddon(client, tree), root, `${CLIENT}/rapid-client.node`, tree);
    await rm(work, { recursive: true });
  });
}

/** The package's own scripts would first spend minutes on building curl, which Debian has. */
async function compileAddon(client: string, tree: string): Promise<string> {
  await output(["tar", "-xf", "deps/aws-lambda-cpp.tar.xz"], { cwd: client });
  const template = await readFile(join(client, "src/version.cpp.in"), "utf8");
  await writeFile(join(client, "src/version.cpp"), template.replace(/@\w+@/g, "0"));
  const headers = ["node", "x86_64-linux-gnu", ""].map((name) => join(tree, "usr/include", name));
  await step(
    [
      "g++",
      ...["-std=c++17", "-shared", "-fPIC", "-w", "-DAWS_LAMBDA_LOG=0", "-o", "rapid-client.node"],
      ...["-Iinclude", "-I../node-addon-api", ...headers.flatMap((path) => ["-idirafter", path])],
      ...["src/native/rapid-client.cc", "src/runtime.cpp", "src/logging.cpp", "src/version.cpp"],
      join(tree, LIBCURL),
    ],
    { cwd: client },
  );
  return join(client, "rapid-client.node");
}
