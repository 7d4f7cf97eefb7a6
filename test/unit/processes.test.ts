import { create } from "@bufbuild/protobuf";
import assert from "node:assert/strict";
import { test } from "node:test";
import { type Process, ProcessSchema } from "../../extension/generated/grapnel_pb";
import { findDebuggee } from "../../extension/debug/processes";

function program(pid: number, name: string, isFunction = false): Process {
  const fields = { pid, name: name.slice(0, 15), executable: `/bin/${name}`, function: isFunction };
  return create(ProcessSchema, fields);
}

const init = program(1, "init");
const kernelThread = create(ProcessSchema, { pid: 2, name: "kthreadd" });
const handler = program(40, "thumbnail-generator", true);
const twin = program(41, "thumbnail-generator", true);

test("a sole function needs no choice", () => {
  assert.deepEqual(findDebuggee([init, kernelThread, handler]), { pid: 40 });
});

test("otherwise every program is offered, functions first", () => {
  const processes = [init, kernelThread, handler, twin];
  assert.deepEqual(findDebuggee(processes), { choices: [handler, twin, init] });
  assert.deepEqual(findDebuggee([init, kernelThread]), { choices: [init] });
});

test("a name overrules the guess, even one that the kernel cut short", () => {
  assert.deepEqual(findDebuggee([init, handler], "init"), { pid: 1 });
  assert.deepEqual(findDebuggee([init, handler], "thumbnail-generator"), { pid: 40 });
});

test("a shared name offers its bearers, and an unknown one is refused", () => {
  const processes = [init, handler, twin];
  assert.deepEqual(findDebuggee(processes, "thumbnail-generator"), { choices: [handler, twin] });
  assert.throws(() => findDebuggee(processes, "nginx"), /"nginx"/);
});
