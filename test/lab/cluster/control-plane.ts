// A real etcd, API server and controller manager, on this machine's loopback.
import { type ChildProcess, spawn } from "node:child_process";
import { openSync } from "node:fs";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { conda, condaPrefix } from "../conda";
import { type Argv, eventually, exitStatus, freePort, output, run } from "../process";

/** Why the lab cannot start a cluster. */
export const noKubernetes = conda ? false : "Kubernetes comes from conda-forge: install micromamba";

export function kubernetes(): Promise<string> {
  return condaPrefix("kubernetes", "kubernetes-server=1.34", "kubernetes-client=1.34", "etcd");
}

export class ControlPlane {
  private readonly servers: ChildProcess[] = [];
  private readonly kill = (): void => this.servers.forEach((server) => server.kill("SIGKILL"));

  private constructor(
    private readonly bin: string,
    private readonly directory: string,
    readonly port: number,
  ) {}

  static async start(logs: string): Promise<ControlPlane> {
    const directory = await mkdtemp(join(tmpdir(), "grapnel-cluster-"));
    const plane = new ControlPlane(join(await kubernetes(), "bin"), directory, await freePort());
    process.once("exit", plane.kill);
    await plane.boot(logs).catch((error: Error) => plane.stop().then(() => Promise.reject(error)));
    return plane;
  }

  /** The command that runs kubectl as the administrator. */
  get kubectlCommand(): Argv {
    return this.kubectlWith(this.file("admin.config"));
  }

  kubectlWith(kubeconfig: string): Argv {
    return [
      join(this.bin, "kubectl"),
      `--kubeconfig=${kubeconfig}`,
      `--cache-dir=${this.file("cache")}`,
    ];
  }

  kubectl(...args: string[]): Promise<string> {
    return output([...this.kubectlCommand, ...args]);
  }

  async apply(...items: object[]): Promise<void> {
    const stdin = JSON.stringify({ apiVersion: "v1", kind: "List", items });
    await output([...this.kubectlCommand, "apply", "-f", "-"], { stdin });
  }

  /** The environment of a user whose kubeconfig has a client certificate, and so no token. */
  async user(name: string, group = "developers"): Promise<NodeJS.ProcessEnv> {
    await this.certify(name, `/O=${group}/CN=${name}`, "extendedKeyUsage=clientAuth");
    const user = { "client-certificate": `${name}.crt`, "client-key": `${name}.key` };
    const KUBECONFIG = this.file(`${name}.config`);
    await writeFile(KUBECONFIG, await this.kubeconfig(user));
    return { ...process.env, KUBECONFIG, XDG_CACHE_HOME: this.file("cache") };
  }

  async kubeconfig(user: object): Promise<string> {
    const cluster = {
      server: `https://127.0.0.1:${this.port}`,
      "certificate-authority-data": await readFile(this.file("ca.crt"), "base64"),
    };
    return JSON.stringify({
      apiVersion: "v1",
      kind: "Config",
      clusters: [{ name: "lab", cluster }],
      users: [{ name: "me", user }],
      contexts: [{ name: "lab", context: { cluster: "lab", user: "me" } }],
      "current-context": "lab",
    });
  }

  async stop(): Promise<void> {
    process.off("exit", this.kill);
    this.kill();
    await Promise.all(this.servers.map(exitStatus));
    await rm(this.directory, { recursive: true });
  }

  private async boot(logs: string): Promise<void> {
    const serve = (program: string, ...args: string[]): void => {
      const log = openSync(join(logs, `${program}.log`), "a");
      this.servers.push(
        spawn(join(this.bin, program), args, { cwd: this.directory, stdio: ["ignore", log, log] }),
      );
    };
    await this.openssl("ca", "/CN=lab");
    await this.certify("server", "/CN=api", "subjectAltName=IP:127.0.0.1");
    await this.user("admin", "system:masters");

    const [store, peers] = [
      `http://127.0.0.1:${await freePort()}`,
      `http://127.0.0.1:${await freePort()}`,
    ];
    serve(
      "etcd",
      ...[`--listen-client-urls=${store}`, `--advertise-client-urls=${store}`],
      ...[`--listen-peer-urls=${peers}`, "--unsafe-no-fsync"],
    );
    serve(
      "kube-apiserver",
      ...[`--etcd-servers=${store}`, "--bind-address=127.0.0.1", `--secure-port=${this.port}`],
      ...["--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"],
      ...[
        "--tls-cert-file=server.crt",
        "--tls-private-key-file=server.key",
        "--client-ca-file=ca.crt",
      ],
      ...["--service-account-key-file=server.crt", "--service-account-signing-key-file=server.key"],
      ...["--service-account-issuer=https://lab", "--service-cluster-ip-range=10.96.0.0/24"],
      ...["--authorization-mode=RBAC", "--allow-privileged"],
    );
    await eventually("the API server is ready", async () => {
      return (await run([...this.kubectlCommand, "get", "--raw=/readyz"])).status === 0;
    });
    // The lab's nodes send no heartbeat, for which their pods would be evicted.
    serve(
      "kube-controller-manager",
      ...["--kubeconfig=admin.config", "--secure-port=0", "--leader-elect=false"],
      "--controllers=*,-node-lifecycle-controller",
    );
  }

  private certify(name: string, subject: string, extension: string): Promise<string> {
    const extensions = ["-addext", extension, "-addext", "basicConstraints=CA:FALSE"];
    return this.openssl(name, subject, "-CA", "ca.crt", "-CAkey", "ca.key", ...extensions);
  }

  private openssl(name: string, subject: string, ...options: string[]): Promise<string> {
    const key = [
      "-newkey",
      "ec",
      "-pkeyopt",
      "ec_paramgen_curve:P-256",
      "-noenc",
      "-keyout",
      `${name}.key`,
    ];
    return output(
      ["openssl", "req", "-x509", ...key, "-subj", subject, "-out", `${name}.crt`, ...options],
      {
        cwd: this.directory,
      },
    );
  }

  private file(name: string): string {
    return join(this.directory, name);
  }
}
