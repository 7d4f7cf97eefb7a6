import { isAbsolute } from "node:path";

const DEFAULT_SOCKET = "/run/grapnel/grapnel.sock";

/** Where a backend listens. `address` is what the CLI takes as `--host`. */
export interface Host {
  readonly kind: "socket" | "ssh";
  readonly address: string;
}

/** Reads the `grapnel.host` setting. The CLI checks the parts of an ssh address. */
export function parseHost(setting: string): Host {
  const address = setting.trim() || DEFAULT_SOCKET;
  if (address.startsWith("ssh://")) return { kind: "ssh", address };
  if (isAbsolute(address)) return { kind: "socket", address };
  throw new Error(
    `The setting grapnel.host is "${address}". ` +
      "Leave it empty, or give a socket's absolute path or ssh://[user@]host[:port].",
  );
}
