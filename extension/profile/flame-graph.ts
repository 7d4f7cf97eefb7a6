// Folded stacks as a page. It has no script: each frame is a link to a command.

/** Narrower frames than this share of what is shown could not be read. */
const MIN_SHARE = 0.002;
const MAX_DEPTH = 200;
const MAX_FRAMES = 200_000;

export interface Frame {
  readonly name: string;
  readonly path?: string;
  samples: number;
  /** How often each of its lines was seen. */
  readonly lines: Map<number, number>;
  readonly children: Map<string, Frame>;
}

/** The address of a link that does this to a frame. */
export type Link = (action: "open" | "zoom", frame: Frame) => string;

/** Each line is `outer;inner (path:line) COUNT`. A function's lines become one frame. */
export function parseStacks(text: string): Frame {
  const top = newFrame("all");
  let frames = 0;
  for (const [, stack = "", count] of text.matchAll(/^(.+) (\d+)\r?$/gm)) {
    let frame = top;
    top.samples += Number(count);
    for (const label of stack.split(";").slice(0, MAX_DEPTH)) {
      const [, name = label, path, line] =
        /^(.{1,2000}) \((?=[^\s)])(.{1,2000}):(\d+)\)$/.exec(label) ?? [];
      const key = `${name} ${path ?? ""}`;
      if (!frame.children.has(key) && ++frames > MAX_FRAMES) break;
      const child = frame.children.get(key) ?? newFrame(name, path);
      frame.children.set(key, child);
      frame = child;
      frame.samples += Number(count);
      frame.lines.set(Number(line), (frame.lines.get(Number(line)) ?? 0) + Number(count));
    }
  }
  return top;
}

export function hottestLine({ lines }: Frame): number {
  return [...lines].reduce((best, line) => (line[1] > best[1] ? line : best), [1, 0])[0];
}

export function drawPage(title: string, top: Frame, shown: Frame, link: Link): string {
  const draw = (frame: Frame, parent: Frame): string => {
    const share = `${((100 * frame.samples) / top.samples).toFixed(1)}%`;
    const about = escape(
      `${frame.name}, ${share}${frame.path ? `, ${frame.path}:${hottestLine(frame)}` : ""}`,
    );
    const children = [...frame.children.values()].filter(
      ({ samples }) => samples >= MIN_SHARE * shown.samples,
    );
    const inner = children.sort((a, b) => b.samples - a.samples).map((child) => draw(child, frame));
    const zoom = `<a class="zoom" href="${escape(link("zoom", frame))}" title="Zoom in" aria-label="Zoom in">+</a>`;
    return `<li style="width:${(100 * frame.samples) / parent.samples}%"><div class="${frame.path ? "source" : ""}">
      <a href="${escape(link(frame.path ? "open" : "zoom", frame))}" title="${about}" aria-label="${about}">${escape(frame.name)}</a>
      ${frame.path ? zoom : ""}</div><ul>${inner.join("")}</ul></li>`;
  };
  const reset = shown === top ? "" : ` <a href="${escape(link("zoom", top))}">Zoom out</a>`;
  return `<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">
    <meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
    <style>${STYLE}</style></head><body><h2>${escape(title)}</h2>
    <p>${top.samples} samples. Callers are on top, and width is CPU time. A frame opens its busiest line, and + zooms in.${reset}</p>
    <ul>${draw(shown, shown)}</ul></body></html>`;
}

function newFrame(name: string, path?: string): Frame {
  return { name, path, samples: 0, lines: new Map(), children: new Map() };
}

function escape(text: string): string {
  return text.replace(/[&<>"']/g, (letter) => `&#${letter.charCodeAt(0)};`);
}

const STYLE = `
  ul { display: flex; margin: 0; padding: 0; list-style: none; }
  li { min-width: 0; }
  li > div { --tint: var(--vscode-charts-blue); display: flex; margin: 0 1px 1px 0; overflow: hidden; line-height: 22px;
    background: color-mix(in srgb, var(--tint) 30%, transparent); outline: 1px solid var(--vscode-contrastBorder, transparent); outline-offset: -1px; }
  li > .source { --tint: #e8731a; }
  li > div:hover, li > div:focus-within { background: color-mix(in srgb, var(--tint) 55%, transparent); }
  li a, li a:hover { flex: 1; overflow: hidden; padding: 0 4px; white-space: nowrap; text-overflow: ellipsis; text-decoration: none; color: var(--vscode-editor-foreground); }
  li .zoom, li .zoom:hover { flex: none; display: none; padding: 0 8px; }
  div:hover > .zoom, div:focus-within > .zoom { display: block; }`;
