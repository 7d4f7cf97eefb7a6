// The functions in test/functions, and what tests know about them.
import { go } from "./go";
import { java } from "./java";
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
  java,
} satisfies Record<string, Sample>;
