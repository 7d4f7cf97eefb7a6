// A Kubernetes cluster of two nodes, with deploy/grapnel.yaml applied.
import { join } from "node:path";

import type { Host } from "../host/host";
import { repository } from "../paths";
import { eventually, output } from "../process";
import type { SAMPLES } from "../samples";
import { ControlPlane } from "./control-plane";
import { Kubelet, type KubeletOptions, NODES } from "./kubelet";

export { kubernetes, noKubernetes } from "./control-plane";

export class Cluster {
  private constructor(
    readonly plane: ControlPlane,
    readonly kubelet: Kubelet,
  ) {}

  static async start(host: Host, options: KubeletOptions = {}): Promise<Cluster> {
    const plane = await ControlPlane.start(host.logs);
    const api = `127.0.0.1:${plane.port}`;
    await output([...host.ssh(), "-O", "forward", "-R", `${api}:${api}`, "lab"]);
    const labels = { "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64" };
    await plane.apply(
      ...NODES.map((name) => ({ apiVersion: "v1", kind: "Node", metadata: { name, labels } })),
    );
    const cluster = new Cluster(plane, new Kubelet(plane, host, options));
    await plane.kubectl("apply", "-f", join(repository, "deploy/grapnel.yaml"));
    await cluster.awaitReady("grapnel", "daemonset/grapnel", "numberReady", NODES.length);
    return cluster;
  }

  /** A namespace, and the environment of a user who may exec into its pods. */
  async tenant(namespace: string, user: string): Promise<NodeJS.ProcessEnv> {
    await this.plane.kubectl("create", "namespace", namespace);
    await this.plane.kubectl(
      "-n",
      namespace,
      "create",
      "rolebinding",
      user,
      "--clusterrole=edit",
      `--user=${user}`,
    );
    return this.plane.user(user);
  }

  /** A Deployment and its Service. Resolves when the replicas are ready. */
  async deploy(
    namespace: string,
    name: string,
    image: keyof typeof SAMPLES,
    replicas: number,
  ): Promise<void> {
    const [metadata, labels] = [{ name, namespace }, { app: name }];
    const containers = [{ name: "function", image, livenessProbe: { tcpSocket: { port: 8080 } } }];
    const template = { metadata: { labels }, spec: { containers } };
    await this.plane.apply(
      {
        apiVersion: "apps/v1",
        kind: "Deployment",
        metadata,
        spec: { replicas, selector: { matchLabels: labels }, template },
      },
      {
        apiVersion: "v1",
        kind: "Service",
        metadata,
        spec: { selector: labels, ports: [{ port: 8080 }] },
      },
    );
    await this.awaitReady(namespace, `deployment/${name}`, "readyReplicas", replicas);
  }

  /** The words that a JSONPath template gives. */
  async get(namespace: string, what: string, template: string): Promise<string[]> {
    const text = await this.plane.kubectl("-n", namespace, "get", what, `-o=jsonpath=${template}`);
    return text.split(/\s+/).filter(Boolean);
  }

  async stop(): Promise<void> {
    await this.kubelet.stop().finally(() => this.plane.stop());
  }

  private awaitReady(namespace: string, what: string, field: string, count: number): Promise<void> {
    return eventually(`${what} is ready`, async () => {
      return Number((await this.get(namespace, what, `{.status.${field}}`))[0]) === count;
    });
  }
}
