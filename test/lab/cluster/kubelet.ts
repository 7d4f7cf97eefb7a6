// Stands in for the scheduler and the kubelets. All the nodes share the lab's one host, where a
// pod of the DaemonSet is a real backend, and any other pod is a real VM in that pod's cgroup.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

import type { Backend } from "../backend";
import type { Host } from "../host/host";
import { type Argv, checked, freePort, run } from "../process";
import type { SAMPLES } from "../samples";
import type { Vm, VmOptions } from "../vm";
import type { ControlPlane } from "./control-plane";

export const NODES = ["node-a", "node-b"] as const;

interface Pod {
  metadata: { name: string; namespace: string; uid: string; deletionTimestamp?: string };
  spec: { containers: [{ image: string; args?: string[] }]; affinity?: object };
}

export interface KubeletOptions {
  hypervisor?: VmOptions["hypervisor"];
  /** Added to those in the manifest. */
  backendArgs?: string[];
}

export class Kubelet {
  /** By the pod's name. A pod's image is the name of a sample. */
  readonly vms = new Map<string, Vm>();
  /** By node. */
  readonly backends = new Map<string, Backend>();
  /** Rejects when a pod cannot be started or stopped. */
  private work: Promise<unknown> = Promise.resolve();
  private readonly backendPods = new Map<string, Pod>();
  private readonly steps = new Set<string>();
  private scheduled = 0;
  private readonly watch;

  constructor(
    private readonly plane: ControlPlane,
    private readonly host: Host,
    private readonly options: KubeletOptions,
  ) {
    const [program, ...args] = plane.kubectlCommand;
    this.watch = spawn(program, [...args, "get", "--raw=/api/v1/pods?watch"]);
    createInterface(this.watch.stdout).on("line", (line) => {
      const { type, object: pod } = JSON.parse(line) as { type: string; object: Pod };
      const isEnding = type === "DELETED" || pod.metadata.deletionTimestamp !== undefined;
      const step = `${isEnding} ${pod.metadata.uid}`;
      if (this.steps.has(step)) return;
      this.steps.add(step);
      this.work = this.work.then(() => (isEnding ? this.end(pod) : this.start(pod)));
    });
  }

  /** Starts the container of a node's backend, or starts it again. */
  async startBackend(node: string): Promise<void> {
    const { metadata, spec } = this.backendPods.get(node)!;
    const token = await this.token(node);
    const [KUBECONFIG, port] = [`/run/lab/${node}.config`, await freePort()];
    await this.host.output(["tee", KUBECONFIG], { stdin: await this.plane.kubeconfig({ token }) });
    const [first = "", , ...args] = (spec.containers[0].args ?? []).map((arg) =>
      arg
        .replace("$(POD_NAME)", metadata.name)
        .replace("$(HOST_IP)", "127.0.0.1")
        .replace("7474", String(port)),
    );
    args.push(...(this.options.backendArgs ?? []));
    await this.host.forward(`127.0.0.1:${port}`, `127.0.0.1:${port}`);
    const socket = `/run/grapnel/${node}.sock`;
    this.backends.set(
      node,
      await this.host.startBackend({
        socket,
        args,
        supervised: first === "supervise",
        env: { KUBECONFIG },
      }),
    );
  }

  /** The credential of a node's backend. */
  async token(node: string): Promise<string> {
    const bound = [
      "--bound-object-kind=Pod",
      `--bound-object-name=${this.backendPods.get(node)?.metadata.name}`,
    ];
    return (
      await this.plane.kubectl("-n", "grapnel", "create", "token", "grapnel", ...bound)
    ).trim();
  }

  async stop(): Promise<void> {
    this.watch.kill();
    await this.work;
    for (const vm of this.vms.values()) await vm.stop();
  }

  private async start(pod: Pod): Promise<void> {
    const { name, namespace, uid } = pod.metadata;
    const pinned = NODES.find((node) => JSON.stringify(pod.spec.affinity ?? "").includes(node));
    const node = pinned ?? NODES[this.scheduled++ % NODES.length]!;
    const binding = {
      apiVersion: "v1",
      kind: "Binding",
      metadata: { name },
      target: { name: node },
    };
    const path = `/api/v1/namespaces/${namespace}/pods/${name}/binding`;
    const bind: Argv = [...this.plane.kubectlCommand, "create", `--raw=${path}`, "-f", "-"];
    const result = await run(bind, { stdin: JSON.stringify(binding) });
    // A pod that is on no node yet is deleted at once.
    if (/not found|being deleted/.test(result.stderr.toString())) return;
    checked(bind, result);

    let podIP = "127.0.0.1";
    if (namespace === "grapnel") {
      this.backendPods.set(node, pod);
      await this.startBackend(node);
    } else {
      const vm = await this.host.startVm({
        name: `sandbox-${uid.slice(0, 8)}`,
        hypervisor: this.options.hypervisor,
        function: pod.spec.containers[0].image as keyof typeof SAMPLES,
        cgroup: `kubepods/besteffort/pod${uid}`,
      });
      this.vms.set(name, vm);
      podIP = vm.address;
    }
    const status = { phase: "Running", podIP, conditions: [{ type: "Ready", status: "True" }] };
    await this.plane.kubectl(
      "-n",
      namespace,
      "patch",
      "pod",
      name,
      "--subresource=status",
      "-p",
      JSON.stringify({ status }),
    );
  }

  private async end({ metadata: { name, namespace } }: Pod): Promise<void> {
    await this.vms.get(name)?.stop();
    this.vms.delete(name);
    await this.plane.kubectl(
      "-n",
      namespace,
      "delete",
      "pod",
      name,
      "--force",
      "--ignore-not-found",
    );
  }
}
