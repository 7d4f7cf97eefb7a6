// `--pid` against containers that real runc has started.
import assert from "node:assert/strict";
import { it } from "node:test";

import { exitStatus, expectText, type Vm } from "../lab";
import { type Bundle, PROFILE, runcFiles } from "../lab/runc";
import { assertHealthy, patient, Rig } from "./rig";

const NAMESPACES = ["pid", "network", "ipc", "uts", "mount", "cgroup"];
const namespaces = (...more: string[]): object[] =>
  [...NAMESPACES, ...more].map((type) => ({ type }));
const capabilities = (sets: string[], ...names: string[]): object =>
  Object.fromEntries(sets.map((set) => [set, names]));
const ROOT_SETS = ["bounding", "effective", "permitted"];
const ALL_SETS = [...ROOT_SETS, "inheritable", "ambient"];
const env = [
  "GREETING=two words=one value",
  "HOME=/nowhere",
  "LD_PRELOAD=/absent.so",
  "PATH=/absent",
];
const mapping = [{ containerID: 0, hostID: 100_000, size: 65_536 }];

/** `id` is as the container sees it, and `facts` are lines of its identity as the guest sees it. */
const CONTAINERS: Record<string, Bundle & { id: string; facts: string[] }> = {
  service: {
    process: {
      env,
      user: { uid: 1000, gid: 1001, additionalGids: [44, 55] },
      capabilities: capabilities(ALL_SETS, "CAP_KILL", "CAP_NET_BIND_SERVICE"),
      noNewPrivileges: true,
      apparmorProfile: PROFILE,
    },
    linux: { namespaces: namespaces() },
    id: "1000 1001 44 55",
    facts: ["Uid: 1000 1000 1000 1000", "CapAmb: 0000000000000420", `${PROFILE} (enforce)`],
  },
  root: {
    process: {
      env,
      user: { uid: 0, gid: 0 },
      capabilities: capabilities(ROOT_SETS, "CAP_CHOWN", "CAP_SETUID"),
    },
    linux: { namespaces: namespaces() },
    id: "0 0",
    facts: ["Uid: 0 0 0 0", "CapEff: 0000000000000081", "NoNewPrivs: 0", "unconfined"],
  },
  "mapped-root": {
    process: {
      env,
      user: { uid: 0, gid: 0 },
      capabilities: capabilities(ROOT_SETS, "CAP_SYS_ADMIN"),
      apparmorProfile: PROFILE,
    },
    linux: { namespaces: namespaces("user"), uidMappings: mapping, gidMappings: mapping },
    id: "0 0",
    facts: ["Uid: 100000 100000 100000 100000", "CapEff: 0000000000200000", `${PROFILE} (enforce)`],
  },
  "mapped-user": {
    process: {
      env,
      user: { uid: 7, gid: 8, additionalGids: [9] },
      capabilities: capabilities(ALL_SETS, "CAP_KILL"),
    },
    linux: { namespaces: namespaces("user"), uidMappings: mapping, gidMappings: mapping },
    id: "7 8 9",
    facts: ["Uid: 100007 100007 100007 100007", "Groups: 100009", "CapAmb: 0000000000000020"],
  },
};

let vm: Vm;
const rig: Rig = new Rig({}, async () => {
  const files = await runcFiles(CONTAINERS);
  vm = await rig.host.startVm({
    name: "runc",
    function: "c",
    kernel: "debian",
    memoryMib: 512,
    files,
  });
});

const pidOf = (name: string): Promise<string> => rig.sh(vm, `cat /var/lib/vmsh/run/${name}.pid`);

/** All that `--pid` is to take on. The mount namespace is not among it: a command keeps the tools. */
async function identity(pid: string): Promise<string[]> {
  const script = `cd /proc/${pid}
    grep -E '^(Uid|Gid|Groups|Cap...|NoNewPrivs):' status
    cat cgroup attr/current
    for kind in cgroup ipc net pid time user uts; do readlink ns/$kind; done`;
  return (await rig.sh(vm, script)).split("\n").map((line) => line.replaceAll("\t", " ").trim());
}

for (const [name, { id, facts }] of Object.entries(CONTAINERS)) {
  it(
    `${name}: a command has the container's identity, as the guest sees it`,
    patient,
    async (t) => {
      const pid = await pidOf(name);
      const expected = await identity(pid);
      for (const fact of [...facts, `0::/containers/${name}`]) {
        assert.ok(expected.includes(fact), `runc did not give "${fact}":\n${expected.join("\n")}`);
      }

      const script = "echo up; read -r _";
      const command = rig.spawn("exec", "runc", "--pid", pid, "--", "sh", "-c", script);
      t.after(() => command.kill());
      command.stderr.pipe(process.stderr);
      await expectText(command.stdout, /up/);
      assert.deepEqual(await identity(await rig.sh(vm, "pgrep -nf '^sh -c echo up'")), expected);
      command.stdin.end("\n");
      assert.equal(await exitStatus(command), 0);
    },
  );

  it(`${name}: a command sees the container, and has the tools`, patient, async () => {
    const script = `echo $(id -u) $(id -G); hostname; cat /proc/1/comm; echo $(ls /var/lib/vmsh)
      echo "$GREETING, $HOME, \${LD_PRELOAD-no preload}"; strace -V | cut -d' ' -f1 | head -1`;
    const seen = await rig.sh(vm, script, "--pid", await pidOf(name));
    assert.deepEqual(seen.split("\n"), [
      id,
      name,
      "sleep",
      "dev proc sleep",
      "two words=one value, /nowhere, no preload",
      "strace",
    ]);
  });
}

it("the container's AppArmor profile binds a command", patient, async () => {
  await rig.sh(vm, "echo told >/tmp/secret");
  const read = async (name: string): Promise<string> =>
    rig.sh(vm, "cat /tmp/secret 2>&1 || true", "--pid", await pidOf(name));
  assert.equal(await read("root"), "told");
  assert.match(await read("service"), /Permission denied/);
});

it("a detach leaves each container as runc made it", patient, async () => {
  const commands = "cat /var/lib/vmsh/sys/fs/cgroup/containers/*/cgroup.procs | sort -n";
  const pids = await Promise.all(Object.keys(CONTAINERS).map(pidOf));
  for (const pid of pids)
    await rig.sh(vm, "setsid sleep 9999 </dev/null >/dev/null 2>&1 &", "--pid", pid);
  assert.equal((await rig.sh(vm, commands)).split("\n").length, 2 * pids.length);
  await rig.ok("detach", "runc");
  assert.deepEqual((await rig.sh(vm, commands)).split("\n").sort(), pids.sort());
  await assertHealthy(vm);
});
