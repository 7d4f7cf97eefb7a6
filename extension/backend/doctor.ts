// What is wrong with a backend, and the ways to mend it.
import { Code, ConnectError } from "@connectrpc/connect";
import type { Backend } from "./backend";
import { messageOf } from "./errors";

export interface Trouble {
  /** The cause and the next step, in the backend's words. */
  readonly reason: string;
  readonly lacks?: "privilege" | "kvm";
}

/** Why a call to the backend has failed. */
export async function diagnose(backend: Backend, error: unknown): Promise<Trouble> {
  const { code } = ConnectError.from(error);
  if (code === Code.PermissionDenied) return { reason: messageOf(error), lacks: "privilege" };
  const found = code === Code.FailedPrecondition ? await examine(backend) : undefined;
  return found ?? { reason: messageOf(error) };
}

/** What `doctor` finds, if anything. */
export async function examine({ api }: Backend): Promise<Trouble | undefined> {
  const { checks = [] } = (await api.doctor({}).catch(() => undefined)) ?? {};
  const failed = checks.filter(({ passed }) => !passed);
  if (failed.length === 0) return undefined;
  const reason = failed.map(({ detail }) => detail).join(". ");
  return { reason, lacks: failed.some(({ name }) => name === "kvm") ? "kvm" : undefined };
}
