// Installing Debian's sshd would start a server on this machine, so the lab unpacks its own.
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";

import { cached } from "./cache";
import { SUITE, unpack } from "./debian";
import { output } from "./process";

/** A tree that holds sshd and busybox, with their libraries. */
export function opensshTree(): Promise<string> {
  return cached("openssh", [SUITE], (into) => unpack(SUITE, into, ["openssh-server", "busybox"]));
}

/** A private directory with the key pairs `server` and `client`, and a `known_hosts`. */
export function sshKeys(): Promise<string> {
  return cached("ssh-keys", [], async (into) => {
    for (const name of ["server", "client"]) {
      await output(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", join(into, name)]);
    }
    const server = await readFile(join(into, "server.pub"), "utf8");
    await writeFile(join(into, "known_hosts"), `* ${server}`);
  });
}

/** The client's settings for the lab's servers. */
export function clientConfig(keys: string): string {
  return [
    "User root",
    `IdentityFile "${keys}/client"`,
    "IdentitiesOnly yes",
    "IdentityAgent none",
    `UserKnownHostsFile "${keys}/known_hosts"`,
    "StrictHostKeyChecking yes",
    "UpdateHostKeys no",
    "BatchMode yes",
    "LogLevel ERROR",
    "",
  ].join("\n");
}

/** The settings that the lab's servers share. */
export function serverConfig(keys: string): string {
  return [
    `HostKey "${keys}/server"`,
    `AuthorizedKeysFile "${keys}/client.pub"`,
    "AuthenticationMethods publickey",
    "StrictModes no",
    "LoginGraceTime 0",
    "PidFile none",
    "PrintLastLog no",
    "MaxSessions 256",
    "",
  ].join("\n");
}
