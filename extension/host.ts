import { isAbsolute } from "node:path";

const DEFAULT_SOCKET = "/run/grapnel/grapnel.sock";

/** Where a backend listens. `address` is what the CLI takes as `--host`. */
export interface Host {
  readonly kind: "socket" | "ssh";
  readonly address: string;
}

/**
 * Reads the `grapnel.host` setting. Empty, it means what the CLI would use. The CLI also checks
 * the parts of an ssh address.
 */
export function parseHost(setting: string, { GRAPNEL_HOST = "" } = process.env): Host {
  const address = setting.trim() || GRAPNEL_HOST || DEFAULT_SOCKET;
  if (address.startsWith("ssh://")) return { kind: "ssh", address };
  if (isAbsolute(address)) return { kind: "socket", address };
  throw new Error(
    `"${address}" is not a host. ` +
      "Set grapnel.host to a socket's absolute path or ssh://[user@]host[:port].",
  );
}
