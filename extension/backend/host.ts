import { isAbsolute } from "node:path";

const DEFAULT_SOCKET = "/run/grapnel/grapnel.sock";

/** Where the backends are. `address` is what the CLI takes as `--host`. */
export interface Host {
  /** All but a socket are reached through the CLI. */
  readonly kind: "socket" | "remote";
  readonly address: string;
}

/**
 * Reads the `grapnel.host` setting. Empty, it means what the CLI would use. The CLI also checks
 * the parts of an address.
 */
export function parseHost(setting: string | string[], { GRAPNEL_HOST = "" } = process.env): Host {
  const address = [setting].flat().join(",").trim() || GRAPNEL_HOST || DEFAULT_SOCKET;
  if (/(^k8s|(^|[,\s])ssh):\/\//i.test(address)) return { kind: "remote", address };
  if (isAbsolute(address)) return { kind: "socket", address };
  throw new Error(
    `"${address}" is not a host. Set grapnel.host to a socket's absolute path, ` +
      "ssh://[user@]host[:port], a list of those, or k8s://[context].",
  );
}
