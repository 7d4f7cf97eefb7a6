import { cp, readdir, rm } from "node:fs/promises";
import { join } from "node:path";

import { cached, sources } from "../cache";
import { SUITE, unpack } from "../debian";
import { install, loaderOf } from "../images";
import { functions, repository } from "../paths";
import { output, step } from "../process";
import type { Sample } from "./sample";

/** The Python of the lab's Debian suite. */
const VERSION = "3.13";
const PYTHON = `/usr/bin/python${VERSION}`;
const LIBRARY = `/usr/lib/python${VERSION}`;
const PACKAGES = "/usr/lib/python3/dist-packages";
const UNUSED = /\/(test|pydoc_data|config-.*|_(test|dbm|sqlite|curses|codecs_|xx)\w*\..*\.so)$/;

const directory = join(functions, "payroll");
const monday = { start: "09:00", end: "17:30" };

export const python: Sample = {
  name: "payroll",
  source: join(directory, "wages.py"),
  good: {
    event: { employee: 17, rate: 2400, shifts: [monday, { ...monday, break: "60" }] },
    answer: { minutes: 930, pay: 37200 },
  },
  bad: {
    event: { employee: 23, rate: 2400, shifts: [monday, { start: "22:00", end: "06:00" }] },
    error: /cannot pay -30000 cents/,
    variable: "length",
    value: "-960",
  },
  command: [PYTHON, "-m", "awslambdaric", "handler.handle"],
  env: { _HANDLER: "handler.handle" },
  memoryMib: 256,
  root: () => cached("payroll", sources(__filename, directory), buildRoot),
};

function debianPython(): Promise<string> {
  return cached("python3", [SUITE], (into) => unpack(SUITE, into, ["python3", "libstdc++6"]));
}

/** Adds wheels and their bytecode to a root, as pip would. */
export async function installWheels(requirements: string, root: string): Promise<void> {
  const packages = join(root, PACKAGES);
  await step([join(repository, "scripts/unpack-wheels"), requirements, packages, VERSION]);
  await precompile(root, packages);
}

/** The root is read-only, so Python would compile its modules at every start. */
async function precompile(root: string, path: string): Promise<void> {
  const tree = await debianPython();
  const flags = ["-qq", "--invalidation-mode", "unchecked-hash", "-s", root, "-p", "/"];
  await output([...loaderOf(tree), join(tree, PYTHON), "-B", "-m", "compileall", ...flags, path], {
    env: { PYTHONHOME: join(tree, "usr") },
  });
}

async function buildRoot(root: string): Promise<void> {
  const tree = await debianPython();
  await install(join(tree, PYTHON), root, PYTHON, tree);
  await cp(join(tree, LIBRARY), join(root, LIBRARY), {
    recursive: true,
    filter: (path) => !UNUSED.test(path),
  });
  await rm(join(root, LIBRARY, "sitecustomize.py"));
  await precompile(root, join(root, LIBRARY));
  await installWheels(join(directory, "requirements.txt"), root);
  await cp(directory, join(root, "var/task"), { recursive: true });

  // Each extension brings the libraries that it needs.
  for (const place of [`${LIBRARY}/lib-dynload`, PACKAGES]) {
    for (const name of (await readdir(join(root, place))).filter((name) => name.endsWith(".so"))) {
      const [path, copy] = [join(place, name), join(root, name)];
      await cp(join(root, path), copy);
      await install(copy, root, path, tree);
      await rm(copy);
    }
  }
}
