const MAX_LENGTH = 1000;

/** Control characters, and those that reorder the text around them. */
const UNPRINTABLE = /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]+/gu;

/** One bounded line with no escape sequences, safe to write to a terminal or a log. */
export function printable(text: string): string {
  const line = text.replace(UNPRINTABLE, " ").trim();
  return line.length > MAX_LENGTH ? `${line.slice(0, MAX_LENGTH - 1)}…` : line;
}

/**
 * Text that VS Code shows as it is. Notifications turn `[a](command:b)` into a link and pickers
 * turn `$(a)` into an icon. No escape works in both, so a zero-width space breaks the syntax.
 */
export function plain(text: string): string {
  return printable(text).replace(/([$\]])\(/g, "$1\u200b(");
}
