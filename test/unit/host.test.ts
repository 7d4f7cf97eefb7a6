import assert from "node:assert/strict";
import { test } from "node:test";
import { parseHost } from "../../extension/backend/host";

test("an empty setting means $GRAPNEL_HOST, or else the default socket", () => {
  assert.equal(parseHost(" ", {}).address, "/run/grapnel/grapnel.sock");
  assert.equal(parseHost("", { GRAPNEL_HOST: "/lab.sock" }).address, "/lab.sock");
  assert.equal(parseHost("/mine.sock", { GRAPNEL_HOST: "/lab.sock" }).address, "/mine.sock");
});

test("a host is a socket's path or an ssh address", () => {
  assert.deepEqual(parseHost("/tmp/a b.sock"), { kind: "socket", address: "/tmp/a b.sock" });
  assert.deepEqual(parseHost("ssh://ops@kvm:22"), { kind: "remote", address: "ssh://ops@kvm:22" });
});

test("anything else is refused, with the setting's name", () => {
  for (const setting of ["kvm", "./grapnel.sock", "tcp://kvm:1", "--help"]) {
    assert.throws(() => parseHost(setting), /grapnel\.host/);
  }
});
