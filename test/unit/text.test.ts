import assert from "node:assert/strict";
import { test } from "node:test";
import { plain, printable } from "../../extension/ui/text";

test("ordinary text is left alone", () => {
  const text = "thread 'main' panicked at src/größe.rs:7: f(x[0]) <b>costs $5</b> 🚀";
  assert.equal(plain(text), text);
});

test("escape sequences, line breaks and reordering marks are defused", () => {
  assert.equal(printable("\x1b[2Ja\r\nb\x9b1m\u202ec\u2028d\x07"), "[2Ja b 1m c d");
});

test("links and icons read the same, but are no longer markup", () => {
  const text = "[Fix it](command:workbench.action.quit) $(check)";
  assert.doesNotMatch(plain(text), /\]\(|\$\(/);
  assert.equal(plain(text).replaceAll("\u200b", ""), text);
});

test("long text is cut", () => {
  assert.equal(printable("x".repeat(100_000)), `${"x".repeat(999)}…`);
});
