// The paths in a line of a guest's terminal.

/** In quotes it may have spaces. A line number follows as compilers or as Python give it. */
const PATH =
  /(?:(?<=(["']))(\/[^"']+)(?=\1)|(?<![\w/.~:-])(\/[^\s:"'<>()[\]{},;|#]*[^\s:"'<>()[\]{},;|#.]))(?::(\d+)|", line (\d+))?/gu;
const GUEST_ROOT = /^(?:\/var\/lib\/vmsh|\/proc\/(\d+)\/root)(?=\/|$)/;

export interface PrintedPath {
  readonly startIndex: number;
  readonly length: number;
  readonly path: string;
  readonly line?: number;
  /** Whose root it is in, if it says. */
  readonly pid?: number;
}

/** `ownPid` is the process whose root the terminal has at /var/lib/vmsh. */
export function findPaths(text: string, ownPid: number): PrintedPath[] {
  return [...text.matchAll(PATH)].map((match) => {
    const [whole, , quoted, bare = "", afterColon, afterWord] = match;
    const [printed, line] = [quoted ?? bare, afterColon ?? afterWord];
    const root = GUEST_ROOT.exec(printed);
    return {
      startIndex: match.index,
      length: whole.length,
      path: printed.slice(root?.[0].length) || "/",
      line: line ? Number(line) : undefined,
      pid: root ? Number(root[1] ?? ownPid) : undefined,
    };
  });
}
