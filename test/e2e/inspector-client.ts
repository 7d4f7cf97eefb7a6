// A small client of the Chrome DevTools Protocol, which follows source maps as js-debug does.
import { EventEmitter, once } from "node:events";
import { SourceMap, type SourceMapping, type SourceMapPayload } from "node:module";
import { basename } from "node:path";

import WebSocket from "ws";

export interface Script {
  scriptId: string;
  url: string;
  sourceMapURL?: string;
  endLine: number;
}

/** Where the function has stopped, in its original source. Lines count from 1. */
export interface Stop {
  url: string;
  line: number;
  frame: string;
}

interface Paused {
  callFrames: {
    callFrameId: string;
    location: { scriptId: string; lineNumber: number; columnNumber: number };
  }[];
}

interface Message {
  id?: number;
  method?: string;
  params?: unknown;
  result?: unknown;
  error?: { message: string };
}

type ReadMap = (url: string) => string;

const inlineMap: ReadMap = (url) => Buffer.from(url.split(",")[1] ?? "", "base64").toString();

export class InspectorClient {
  readonly scripts: Script[] = [];
  readonly closed: Promise<unknown>;
  /** What no call has taken yet. */
  private readonly inbox: Message[] = [];
  private readonly changes = new EventEmitter();
  private id = 0;

  private constructor(
    private readonly socket: WebSocket,
    private readonly readMap: ReadMap,
  ) {
    socket.on("message", (data: Buffer) => {
      const message = JSON.parse(data.toString()) as Message;
      if (message.method === "Debugger.scriptParsed") this.scripts.push(message.params as Script);
      else this.inbox.push(message);
      this.changes.emit("change");
    });
    this.closed = once(socket, "close").then(() => this.changes.emit("change"));
  }

  static async connect(url: string, readMap = inlineMap): Promise<InspectorClient> {
    const socket = new WebSocket(url, { headers: { Host: "localhost" } });
    await once(socket, "open");
    const client = new InspectorClient(socket, readMap);
    await client.call("Debugger.enable");
    return client;
  }

  async call<Result = unknown>(method: string, params: object = {}): Promise<Result> {
    const id = ++this.id;
    this.socket.send(JSON.stringify({ id, method, params }));
    const { result, error } = await this.take((message) => message.id === id);
    if (error) throw new Error(error.message);
    return result as Result;
  }

  /** `url` is that of a script, loaded or not, or of a source in a script's map. */
  async breakAt(url: string, line: number): Promise<void> {
    await this.call("Debugger.setBreakpointByUrl", {
      ...(this.generated(basename(url), line - 1) ?? { url, lineNumber: line - 1 }),
    });
  }

  async stopped(): Promise<Stop> {
    const { params } = await this.take(({ method }) => method === "Debugger.paused");
    const { callFrameId: frame, location } = (params as Paused).callFrames[0]!;
    const script = this.scripts.find(({ scriptId }) => scriptId === location.scriptId)!;
    const map = this.mapOf(script);
    if (!map) return { url: script.url, line: location.lineNumber + 1, frame };
    const entry = map.findEntry(location.lineNumber, location.columnNumber) as SourceMapping;
    return { url: entry.originalSource, line: entry.originalLine + 1, frame };
  }

  /** Gives the next stop, after a command such as `stepOver`. */
  async go(command: string): Promise<Stop> {
    await this.call(`Debugger.${command}`);
    return this.stopped();
  }

  async evaluate(expression: string, { frame }: Stop): Promise<unknown> {
    const params = { expression, callFrameId: frame, returnByValue: true };
    type Evaluated = { result: { value: unknown } };
    return (await this.call<Evaluated>("Debugger.evaluateOnCallFrame", params)).result.value;
  }

  async close(): Promise<void> {
    this.socket.close();
    await this.closed;
  }

  mapOf({ sourceMapURL }: Script): SourceMap | undefined {
    if (!sourceMapURL) return undefined;
    return new SourceMap(JSON.parse(this.readMap(sourceMapURL)) as SourceMapPayload);
  }

  private generated(file: string, line: number): { url: string; lineNumber: number } | undefined {
    for (const script of this.scripts) {
      const map = this.mapOf(script);
      for (let lineNumber = 0; map && lineNumber <= script.endLine; lineNumber++) {
        const entry = map.findEntry(lineNumber, Number.MAX_SAFE_INTEGER) as Partial<SourceMapping>;
        if (entry.originalLine === line && basename(entry.originalSource ?? "") === file) {
          return { url: script.url, lineNumber };
        }
      }
    }
    return undefined;
  }

  private async take(fits: (message: Message) => boolean): Promise<Message> {
    for (;;) {
      const index = this.inbox.findIndex(fits);
      const [message] = index < 0 ? [] : this.inbox.splice(index, 1);
      if (message) return message;
      if (this.socket.readyState === WebSocket.CLOSED) throw new Error("the inspector has hung up");
      await once(this.changes, "change");
    }
  }
}
