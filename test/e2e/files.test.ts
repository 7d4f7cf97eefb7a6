// `cp` and `profile` from the command line, versions, and the tarball.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { mkdir, mkdtemp, readdir, readFile, stat, symlink, writeFile } from "node:fs/promises";
import { connect } from "node:net";
import { join } from "node:path";
import { it } from "node:test";
import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";

import { Grapnel } from "../../extension/generated/grapnel_pb";
import { eventually, exitStatus, output, packaged, type Vm } from "../lab";
import { assertAnswers, assertHealthy, Rig } from "./rig";

const AWKWARD = "größe $(id) <b>'*'.txt";

let vm: Vm;
let here: string;
const rig: Rig = new Rig({}, async () => {
  vm = await rig.host.startVm({ name: "telemetry", function: "c" });
  here = await mkdtemp(join(rig.host.state, "my files "));
});

it("copies a directory in and out, whatever its names", async () => {
  const [bytes, tree] = [randomBytes(3 << 20), join(here, "tree")];
  await mkdir(join(tree, "sub dir"), { recursive: true });
  await writeFile(join(tree, "sub dir", AWKWARD), bytes, { mode: 0o750 });
  await writeFile(join(tree, "empty"), "");
  await symlink("/etc/passwd", join(tree, "link"));
  const { stderr } = await rig.backend.cli(["cp", tree, "telemetry:/"]);
  assert.match(stderr.toString(), /^grapnel: warning: .*link is left out.*\n$/);

  await rig.ok("cp", "telemetry:/tree", join(here, "back"));
  const copy = join(here, "back/sub dir", AWKWARD);
  assert.deepEqual(await readdir(join(here, "back")), ["empty", "sub dir"]);
  assert.ok(bytes.equals(await readFile(copy)));
  assert.equal((await stat(copy)).mode & 0o777, 0o750);
  await rig.fails(["cp", "telemetry:/absent", here], /cannot read \/absent .*--pid.*No such file/);
  await rig.fails(["cp", "telemetry:/dev/null", here], /neither a file nor a directory/);
  await rig.fails(["cp", "telemetry:/proc/kmsg", here], /would take the messages/);
});

it("replaces a file behind its link, and keeps its owner and mode", async () => {
  await rig.sh(
    vm,
    "cd /var/lib/vmsh; echo old >kept; chown 993:7 kept; chmod 4710 kept; ln -s /kept link",
  );
  await writeFile(join(here, "new"), "new");
  await rig.ok("cp", join(here, "new"), "telemetry:/link");
  assert.equal(
    await rig.sh(vm, "cd /var/lib/vmsh; stat -c '%u %g %a' kept; readlink link; cat kept"),
    "993 7 4710\n/kept\nnew",
  );
});

it("leaves the old file whole when a copy is cut off, or does not fit", async () => {
  const partial = "ls -a /var/lib/vmsh | grep -c .grapnel- || true";
  const cutOff = rig.spawn(
    "exec",
    vm.name,
    "--",
    "grapnel-usher",
    "write",
    "1",
    "/kept",
    "1000",
    "420",
  );
  cutOff.stdin.write("half");
  await eventually("it has begun", async () => (await rig.sh(vm, partial)) === "1");
  cutOff.kill("SIGKILL");
  await exitStatus(cutOff);
  await eventually("the partial file is gone", async () => (await rig.sh(vm, partial)) === "0");

  await output(["truncate", "-s", "4G", join(here, "huge")]);
  await rig.fails(["cp", join(here, "huge"), "telemetry:/kept"], /the guest can spare \d+ KiB/);
  assert.equal(await rig.sh(vm, "cat /var/lib/vmsh/kept"), "new");
});

it("profiles a native function through its libraries, and says when it is idle", async () => {
  await rig.fails(["profile", vm.name, "--seconds=1"], /used no CPU in 1 s/);
  let stacks: string | undefined;
  const requests = async () => {
    while (stacks === undefined) await assertAnswers(vm);
  };
  await Promise.all([
    requests(),
    rig
      .ok("profile", vm.name)
      .catch(String)
      .then((text) => (stacks = text)),
  ]);
  assert.match(stacks ?? "", /__libc_start_main;.*main \(\S+\.c:\d+\);.* \d+$/m);
  await assertHealthy(vm);
});

it("tells a client of another version so", async () => {
  const transport = createGrpcTransport({
    baseUrl: "http://localhost",
    nodeOptions: { createConnection: () => connect(rig.backend.address) },
  });
  const list = (version: string) =>
    createClient(Grapnel, transport).listVms(
      {},
      { headers: { "user-agent": `grapnel/${version}` } },
    );
  const ours = (await rig.ok("--version")).split(" ")[1]!;
  assert.deepEqual((await list(ours)).warnings, []);
  assert.match((await list(`${ours}9`)).warnings.join(), /install the same version/);
  await assert.rejects(list("99.0.0"), new RegExp(`is Grapnel 99.0.0, and the backend is ${ours}`));
});

it("runs from the tarball, with no library but libc's", async () => {
  await rig.ok("detach", vm.name);
  const script = `mkdir /run/unpacked; cd /run/unpacked; tar -xzf "$1" --strip-components=1; ls . completions; ldd grapnel`;
  const listing = await rig.host.sh(script, packaged("tar.gz"));
  assert.match(
    listing,
    /LICENSE\nNOTICES.txt\ncompletions\ngrapnel\ngrapnel.service\ntools.ext4\n[^]*grapnel.fish/,
  );
  assert.deepEqual(listing.match(/lib\w+(?=\.so\S* =>)/g)?.sort(), ["libc", "libgcc_s", "libm"]);
  await rig.backend.stop();
  assert.equal(
    await rig.host.sh("PATH=/nowhere /run/unpacked/grapnel exec telemetry -- echo up"),
    "up\n",
  );
  assert.ok((await stat(packaged("vsix"))).size < 100e6);
});
