// The functions in test/functions, and what tests know about them.
import { go } from "./go";
import { c, rust } from "./native";
import { node } from "./node";
import { python } from "./python";
import type { Sample } from "./sample";

export { BUILD_PATH, markedLine, type Sample } from "./sample";

export const SAMPLES = {
  rust,
  c,
  go,
  node,
  python,
} satisfies Record<string, Sample>;
