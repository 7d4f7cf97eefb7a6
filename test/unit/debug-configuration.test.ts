import assert from "node:assert/strict";
import { test } from "node:test";
import { parseTarget } from "../../extension/debug/configuration";

const request = "attach";

test("every attribute is optional", () => {
  assert.deepEqual(parseTarget({ request }), { vm: undefined, pid: undefined, process: undefined });
});

test("a VM may be a number, and a pid a substituted string", () => {
  const target = parseTarget({ request, vm: 4242, pid: "17", sourceMap: { "/build": "/src" } });
  assert.deepEqual(target, { vm: "4242", pid: 17, process: undefined });
});

test("a bad attribute is refused by name", () => {
  const bad: [string, unknown][] = [
    ["request", "launch"],
    ["vm", ["cart"]],
    ["pid", 0],
    ["pid", 1.5],
    ["pid", "init"],
    ["process", 1],
    ["sourceMap", ["/build"]],
    ["sourceMap", { "/build": 1 }],
  ];
  for (const [attribute, value] of bad) {
    assert.throws(() => parseTarget({ request, [attribute]: value }), new RegExp(`"${attribute}"`));
  }
});
