// A real control plane, two backends and real guests. Each test goes on from the one before.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { after, before, describe, it } from "node:test";

import {
  Cluster,
  eventually,
  exitStatus,
  expectText,
  functions,
  grapnel,
  type Host,
  markedLine,
  missing,
  noKubernetes,
  run,
  startHost,
  type Vm,
} from "../lab";
import { DapClient } from "./dap-client";
import { Workbench } from "./editor-page";
import { assertHealthy, type Listed } from "./rig";

describe("in a Kubernetes cluster", { skip: noKubernetes }, () => {
  let host: Host;
  let cluster: Cluster;
  let alice: NodeJS.ProcessEnv;
  let bob: NodeJS.ProcessEnv;
  let pod: string;
  let vm: Vm;

  const start = (env: NodeJS.ProcessEnv, ...args: string[]) =>
    spawn(grapnel, ["--host=k8s://", ...args], { env });
  const cli = async (env: NodeJS.ProcessEnv, ...args: string[]) => {
    const { status, stdout, stderr } = await run([grapnel, "--host=k8s://", ...args], { env });
    return { status, stdout: stdout.toString(), stderr: stderr.toString() };
  };
  const ok = async (...args: string[]) => {
    const result = await cli(alice, ...args);
    assert.equal(result.status, 0, result.stderr);
    return result;
  };
  const list = async (env = alice) =>
    JSON.parse((await cli(env, "list", "--json")).stdout) as Listed[];
  const pods = () => cluster.get("shop", "pods", "{.items[*].metadata.name}");
  const inTraffic = () =>
    cluster.get("shop", "endpointslices", "{.items[*].endpoints[*].targetRef.name}");
  const onlyPods = (...names: string[]) =>
    eventually(
      `the pods are [${names.join()}]`,
      async () => (await pods()).join() === names.join(),
    );
  const scale = (replicas: number) =>
    cluster.plane.kubectl("-n", "shop", "scale", "deployment/checkout", `--replicas=${replicas}`);

  before(async () => {
    host = await startHost();
    const hypervisor = missing("firecracker") ? "qemu" : "firecracker";
    cluster = await Cluster.start(host, { hypervisor, backendArgs: ["--hold-lease=25s"] });
    [alice, bob] = [await cluster.tenant("shop", "alice"), await cluster.tenant("bank", "bob")];
    await cluster.deploy("shop", "checkout", "rust", 2);
  });
  after(() => cluster?.stop().finally(() => host.stop()));

  it("a tenant sees her function's replicas on both nodes", async () => {
    const vms = await list();
    assert.deepEqual(
      vms.map(({ name }) => name),
      await pods(),
    );
    assert.deepEqual(vms.map(({ host }) => host).sort(), ["node-a", "node-b"]);
    assert.ok(vms.every((vm) => vm.function === "checkout" && vm.namespace === "shop"));
    pod = vms[1]!.name;
    vm = cluster.kubelet.vms.get(pod)!;
  });

  it("another tenant can neither see them nor attach", async () => {
    assert.deepEqual(await list(bob), []);
    const { id, pid, host: node } = (await list())[0]!;
    const commands = [
      ["exec", id, "--", "true"],
      ["attach", `${pid}@${node}`],
      ["logs", id],
      ["hold", id],
      ["failures", "shop/checkout"],
    ];
    for (const command of commands) {
      const { status, stderr } = await cli(bob, ...command);
      assert.notEqual(status, 0);
      assert.match(stderr, /none that you can use is running|not a KVM VM that you can use/);
    }
    assert.ok((await list()).every(({ attached, hold }) => !attached && !hold));
  });

  it("the replica that fails is held, and survives scaling to zero", async () => {
    const watch = start(alice, "watch", "checkout", "--json");
    const [report, said] = [
      text(watch.stdout),
      expectText(watch.stderr, /liveness probe restarts/),
    ];
    await expectText(watch.stderr, /It has 2 replicas/);
    assert.equal((await vm.invoke(vm.sample.bad.event)).status, 500);
    await said;
    assert.equal(await exitStatus(watch), 0);
    const caught = JSON.parse(await report) as { vm: Listed; failure: { text: string } };
    assert.match(caught.failure.text, vm.sample.bad.error);
    assert.deepEqual(
      [caught.vm.name, caught.vm.attached, caught.vm.hold?.by],
      [pod, true, "alice"],
    );

    await scale(0);
    await onlyPods(pod);
    await eventually("only it gets requests", async () => (await inTraffic()).join() === pod);
    await assertHealthy(vm);
  });

  it("out of traffic, it stops at a breakpoint on an event that is sent to it", async (t) => {
    await ok("hold", "checkout", "--traffic=out");
    await eventually("it gets no requests", async () => (await inTraffic()).length === 0);
    const { source, bad } = vm.sample;
    const event = join(host.state, "event.json");
    await writeFile(event, JSON.stringify(bad.event));

    const dap = new DapClient(start(alice, "dap", "checkout"));
    t.after(() => dap.close());
    await dap.attach({ workspaceFolders: [functions] });
    await dap.setBreakpoints(source, { line: markedLine(vm.sample, "bad-value") });
    const answer = cli(alice, "invoke", "checkout", "--event", event);
    const { frame } = await dap.stopped();
    assert.equal((await dap.variables(frame)).get(bad.variable)?.value, bad.value);
    await dap.close();
    assert.equal((await answer).status, 1);
    assert.match((await answer).stdout, bad.error);
  });

  it("it goes when it is released, and leaves nothing", async () => {
    await ok("release", pod);
    await onlyPods();
    assert.deepEqual(await cluster.get("shop", "jobs", "{.items[*].metadata.name}"), []);
  });

  it("a replica is held while it is attached, and then is its Deployment's again", async () => {
    const owners = () => cluster.get("shop", `pod/${pod}`, "{.metadata.ownerReferences[*].kind}");
    await cluster.deploy("shop", "checkout", "rust", 1);
    pod = (await pods())[0]!;
    await ok("attach", pod);
    assert.deepEqual(await owners(), ["Job"]);
    await ok("detach", pod);
    await eventually("one replica is left", async () => (await pods()).length === 1);
    pod = (await pods())[0]!;
    assert.deepEqual(await owners(), ["ReplicaSet"]);
  });

  it("in VS Code, a toggle catches the failure, and a click releases the replica", async (t) => {
    const ui = await Workbench.start(t, "k8s://", alice);
    const vm = cluster.kubelet.vms.get(pod)!;
    await ui.moveViewAside();
    await ui.clickRowButton("shop/checkout", "Attach on Failure");
    await ui.row("shop/checkout").getByText("attaches on failure").waitFor();
    await vm.invoke(vm.sample.bad.event);
    await ui.notification(`${pod} has failed, and is held`).waitFor();
    await ui
      .row(pod)
      .getByText(/held until .*in traffic/)
      .waitFor();
    await ui.row(pod).hover();
    await ui.screenshot("cluster");
    await ui.clickRowButton(pod, "Release");
    await ui.row(pod).getByText("held").waitFor({ state: "hidden" });
    await eventually("one replica is left", async () => (await pods()).length === 1);
    pod = (await pods())[0]!;
  });

  it("a backend can run code on no other node", async () => {
    const { host: node } = (await list()).find(({ name }) => name === pod)!;
    const kubectl = async (as: string, ...args: string[]) => {
      const file = join(host.state, "backend.config");
      await writeFile(
        file,
        await cluster.plane.kubeconfig({ token: await cluster.kubelet.token(as) }),
      );
      return (
        await run([...cluster.plane.kubectlWith(file), "-n", "shop", ...args])
      ).stderr.toString();
    };
    const other = node === "node-a" ? "node-b" : "node-a";
    assert.match(
      await kubectl(other, "label", "pod", pod, "a=b"),
      /only the metadata of its own node's pods/,
    );
    assert.match(
      await kubectl(node!, "set", "image", `pod/${pod}`, "function=x"),
      /only the metadata/,
    );
    assert.match(
      await kubectl(node!, "create", "job", "grapnel-hold-x", "--image=x"),
      /only the Jobs of holds/,
    );
  });

  it("a hold passes to a restarted backend, and runs out if none comes", async () => {
    const { backends } = cluster.kubelet;
    await ok("hold", pod, "--for=1h");
    await scale(0);
    await onlyPods(pod);
    const node = (await list())[0]!.host!;
    await backends.get(node)!.crash();
    await cluster.kubelet.startBackend(node);
    assert.equal((await list())[0]?.hold?.by, "alice");

    await ok("hold", pod, "--for=5s");
    await backends.get(node)!.crash();
    assert.deepEqual(await pods(), [pod]);
    await onlyPods();
  });

  it("a dead node does not stall the other", async () => {
    const { stdout, stderr } = await ok("list", "--json");
    assert.deepEqual(JSON.parse(stdout), []);
    assert.equal(stderr.match(/node-. is left out/g)?.length, 1);
  });
});
