// Prints the licence notices of all that the packages hold and that is not ours.
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";

interface Crate {
  name: string;
  version: string;
  license: string | null;
  source: string | null;
  manifest_path: string;
}

const IN_EXTENSION = [
  "@bufbuild/protobuf",
  "@connectrpc/connect",
  "@connectrpc/connect-node",
  "node-pty",
];
const NOTICE = /^(licen[cs]e|copying|copyright|notice|thirdpartynotices)/i;

/** Who is under each text. */
const notices = new Map<string, string[]>();

function run(program: string, ...args: string[]): string {
  const env = { ...process.env, PATH: `${process.env.PATH ?? ""}:/usr/sbin:/sbin` };
  return execFileSync(program, args, { env, encoding: "utf8", maxBuffer: 1 << 28, stdio: "pipe" });
}

function add(name: string, directory: string): void {
  const files = readdirSync(directory).filter(
    (file) => NOTICE.test(file) && statSync(join(directory, file)).isFile(),
  );
  const texts = files.map((file) => readFileSync(join(directory, file), "utf8").trim());
  for (const text of texts.length > 0 ? texts : ["These come with no text of their licence."]) {
    notices.set(text, [...(notices.get(text) ?? []), name]);
  }
}

const metadata = run(
  "cargo",
  "metadata",
  "--locked",
  "--format-version=1",
  "--filter-platform=x86_64-unknown-linux-gnu",
);
for (const crate of (JSON.parse(metadata) as { packages: Crate[] }).packages.filter(
  ({ source }) => source,
)) {
  const directory = dirname(crate.manifest_path);
  add(`the crate ${crate.name} ${crate.version} (${crate.license ?? "see its text"})`, directory);
  if (crate.name === "libbpf-sys") add("libbpf", join(directory, "libbpf"));
}
for (const name of IN_EXTENSION) add(`the npm package ${name}`, join("node_modules", name));
for (const library of ["libelf-dev", "zlib1g-dev"])
  add(`${library}, linked in`, `/usr/share/doc/${library}`);

const image = mkdtempSync(join(tmpdir(), "grapnel-notices-"));
run("debugfs", "-R", `rdump /usr/share/doc "${image}"`, "dist/tools.ext4");
for (const entry of readdirSync(join(image, "doc"), { withFileTypes: true })) {
  if (entry.isDirectory()) add(`${entry.name}, in the tools image`, join(image, "doc", entry.name));
}
rmSync(image, { recursive: true });

console.log(`Grapnel holds the works below. Debian's packages are unchanged, and their sources are at
https://snapshot.debian.org. The tools image lists their versions in /usr/share/grapnel/packages.`);
for (const [text, names] of notices)
  console.log(`\n${"=".repeat(80)}\n${names.join("\n")}\n\n${text}`);
