// The functions in test/functions, and what tests know about them.
import { c, rust } from "./native";
import type { Sample } from "./sample";

export { BUILD_PATH, markedLine, type Sample } from "./sample";

export const SAMPLES = {
  rust,
  c,
} satisfies Record<string, Sample>;
