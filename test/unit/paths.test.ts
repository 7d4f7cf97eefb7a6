import assert from "node:assert/strict";
import { test } from "node:test";
import { findPaths } from "../../extension/terminal/paths";

const found = (text: string) => findPaths(text, 7).map(({ pid, path, line }) => [pid, path, line]);

test("finds paths as programs print them", () => {
  assert.deepEqual(found('File "/var/task/größe 1.py", line 4, in f'), [
    [undefined, "/var/task/größe 1.py", 4],
  ]);
  assert.deepEqual(found("at f (/app/a.js:3:9), see /etc/hosts."), [
    [undefined, "/app/a.js", 3],
    [undefined, "/etc/hosts", undefined],
  ]);
  assert.deepEqual(found("/var/lib/vmsh /proc/12/root/tmp"), [
    [7, "/", undefined],
    [12, "/tmp", undefined],
  ]);
});

test("takes no address, fraction or relative path for one", () => {
  assert.deepEqual(found("http://a/b 1/2 src/a.c ./x ~/y / "), []);
});
