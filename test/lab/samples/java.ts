import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { cp, mkdir, readFile, rm } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";

import { cached, sources } from "../cache";
import { install } from "../images";
import { functions, repository } from "../paths";
import { exitStatus, output, step } from "../process";
import type { Sample } from "./sample";

const CENTRAL = process.env.MAVEN_MIRROR ?? "https://repo.maven.apache.org/maven2";

/** AWS's runtime client and what it needs, with their SHA-256. */
const JARS = [
  [
    "com/amazonaws",
    "aws-lambda-java-runtime-interface-client",
    "2.10.1",
    "b0dd01f45b7258da0e32ade0bff950b12d0cf279ccebf416ad8c3795af21f1db",
  ],
  [
    "com/amazonaws",
    "aws-lambda-java-core",
    "1.4.0",
    "575c24393cc1ad645e83e618956eabd89ffe8cc09efae2cb62bc6589154d68ed",
  ],
  [
    "com/amazonaws",
    "aws-lambda-java-serialization",
    "1.2.0",
    "1513c1f945a3213f916a4b2de1760c97b51d84d110f82bbbcf9cfac53d5651e7",
  ],
  [
    "software/amazon/awssdk",
    "utils-lite",
    "2.34.0",
    "efaf784f07ae526f0b5c89d71ef21cf16636131c47d44616e3df9bedc3f4f89a",
  ],
] as const;

const MODULES = "java.base,java.instrument,jdk.jdwp.agent,jdk.unsupported";
const HOME = "/var/lang";
const PACKAGE = join(functions, "freight/src/main/java/com/example/freight");

const CLIENT = "com.amazonaws.services.lambda.runtime.api.client";
const NATIVE_CLIENT = "jni/libaws-lambda-jni.linux-x86_64.so";

/** Paths are from /var/task, so that they also hold on this machine. */
const OPTIONS = [
  ...["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Xmx48m"],
  ...["-cp", JARS.map(([, name]) => `../runtime/lib/${name}.jar`).join(":")],
];

function launchArguments(root: string): string[] {
  const library = `-D${CLIENT}.runtimeapi.NativeClient.JNI=${root}/var/runtime/${NATIVE_CLIENT}`;
  return [...OPTIONS, library, `${CLIENT}.AWSLambda`, "com.example.freight.Handler"];
}

const parcel = { grams: 1500, millimetres: [300, 200, 100] };

export const java: Sample = {
  name: "freight",
  source: join(PACKAGE, "Tariff.java"),
  good: {
    event: { id: 7001, country: "DE", parcels: [parcel, { ...parcel, grams: 500 }] },
    answer: { cents: 600 },
  },
  bad: {
    event: { id: 7002, country: "FR", parcels: [{ grams: 9000, millimetres: [2000, 1200, 1000] }] },
    error: /cannot bill -378993 grams/,
    variable: "volume",
    value: "-1894967296",
  },
  command: [`${HOME}/bin/java`, ...launchArguments("")],
  memoryMib: 256,
  root: () => cached("freight", sources(__filename, PACKAGE), buildRoot),
};

/** The same function, started for debugging. */
export function withJdwp(address: string): Sample {
  const options = `-agentlib:jdwp=transport=dt_socket,server=y,suspend=n,address=${address}`;
  return { ...java, env: { JAVA_TOOL_OPTIONS: options } };
}

/** A directory whose `run` starts the tools of a JDK. */
export function jdk(): Promise<string> {
  const script = join(repository, "guest/tools/parts/java/unpack-jdk");
  return cached("jdk", sources(script), (into) => step([script, into]));
}

async function buildRoot(root: string): Promise<void> {
  const tree = await jdk();
  const run = join(tree, "run");
  const libraries = join(root, "var/runtime/lib");
  await fetchJars(libraries);
  await step([run, "jar", "-xf", `lib/${JARS[0][1]}.jar`, NATIVE_CLIENT], {
    cwd: join(libraries, ".."),
  });

  // Tests need a class with no names of locals, which is javac's default, and one with no lines.
  const task = join(root, "var/task");
  const javac = [run, "javac", "--release", "8", "-Xlint:-options", "-d", task] as const;
  const compile = (flag: string, ...names: string[]): Promise<void> =>
    step([...javac, "-cp", `${task}:${libraries}/*`, flag, ...names], { cwd: PACKAGE });
  await compile("-g:none", "Zones.java");
  await compile("-g", "Shipment.java", "Tariff.java");
  await compile("-g:source,lines", "Handler.java");

  const home = join(root, HOME);
  await step([
    run,
    "jlink",
    "--add-modules",
    MODULES,
    "--strip-java-debug-attributes",
    "--output",
    home,
  ]);
  await archiveClasses(tree, root);
  await install(join(tree, "jdk/lib/server/libjvm.so"), root, `${HOME}/lib/server/libjvm.so`, tree);
  // What the launcher and the runtime client's native part need beside that.
  for (const name of ["libz.so.1", "libdl.so.2", "libpthread.so.0", "librt.so.1"]) {
    const path = join("usr/lib/x86_64-linux-gnu", name);
    await cp(join(tree, path), join(root, path), { dereference: true });
  }
}

/** Archives the classes that one invocation loads, which would take minutes in an emulated guest. */
async function archiveClasses(tree: string, root: string): Promise<void> {
  // The launcher looks for its home above the running program.
  const [loader, list] = [join(root, HOME, "bin/ld.so"), join(root, "classes")];
  await cp(join(tree, "jdk/bin/ld.so"), loader);
  const launcher = [
    "--library-path",
    join(tree, "usr/lib/x86_64-linux-gnu"),
    join(root, HOME, "bin/java"),
  ];
  const cwd = join(root, "var/task");

  const api = createServer((request, response) => {
    if (request.method === "POST") return void jvm.kill();
    response.setHeader("Content-Type", "application/json");
    response.setHeader("Lambda-Runtime-Aws-Request-Id", "training");
    response.end(JSON.stringify(java.good.event));
  });
  await once(api.listen(0, "127.0.0.1"), "listening");
  const env = { AWS_LAMBDA_RUNTIME_API: `127.0.0.1:${(api.address() as AddressInfo).port}` };
  const training = [...launcher, `-XX:DumpLoadedClassList=${list}`, ...launchArguments(root)];
  const jvm = spawn(loader, training, { cwd, env, stdio: ["ignore", 2, 2] });
  await exitStatus(jvm);
  api.close();
  if (!jvm.killed) throw new Error("The Java sample ended before it had answered");

  await output(
    [loader, ...launcher, "-Xshare:dump", `-XX:SharedClassListFile=${list}`, ...OPTIONS],
    { cwd },
  );
  await Promise.all([rm(loader), rm(list)]);
}

async function fetchJars(into: string): Promise<void> {
  await mkdir(into, { recursive: true });
  for (const [group, name, version, sum] of JARS) {
    const file = join(into, `${name}.jar`);
    const url = `${CENTRAL}/${group}/${name}/${version}/${name}-${version}.jar`;
    await step(["curl", "-fsSL", "-o", file, url]);
    const hash = createHash("sha256").update(await readFile(file));
    if (hash.digest("hex") !== sum) throw new Error(`${url} has another SHA-256 than ${sum}`);
  }
}
