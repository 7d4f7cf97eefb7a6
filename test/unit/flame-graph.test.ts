import assert from "node:assert/strict";
import { test } from "node:test";
import { drawPage, hottestLine, parseStacks } from "../../extension/profile/flame-graph";

test("a function's lines become one frame, which opens the busiest", () => {
  const top = parseStacks(
    "main (/a b.c:3);f(int) (x.cc:9) 2\r\nmain (/a b.c:7);[libc.so.6] 5\nnonsense\n",
  );
  const [main] = top.children.values();
  assert.deepEqual(
    [top.samples, top.children.size, main?.path, hottestLine(main!)],
    [7, 1, "/a b.c", 7],
  );
  assert.deepEqual(
    [...main!.children.values()].map(({ name, path }) => [name, path]),
    [
      ["f(int)", "x.cc"],
      ["[libc.so.6]", undefined],
    ],
  );
});

test("whatever a guest calls its frames, they stay text and their samples add up", () => {
  const pieces = ["<img>", '"', "'", "&", " (", ":1)", ";", " ", "é", "a"];
  let seed = 2027;
  const random = (below: number) => (seed = (seed * 48271) % 2147483647) % below;
  for (let round = 0; round < 300; round++) {
    const line = () =>
      `x${Array.from({ length: random(12) }, () => pieces[random(pieces.length)]).join("")} 3\n`;
    const top = parseStacks(line() + line());
    assert.equal(
      [...top.children.values()].reduce((sum, { samples }) => sum + samples, 0),
      6,
    );
    assert.doesNotMatch(
      drawPage("<img>", top, top, () => '"<img>'),
      /<img/,
    );
  }
});
