// A small client of the Debug Adapter Protocol, on an adapter's stdio.

import type { ChildProcessWithoutNullStreams } from "node:child_process";
import { EventEmitter, once } from "node:events";

export interface Breakpoint {
  id?: number;
  verified: boolean;
  line?: number;
  message?: string;
  source?: { path: string };
}

export interface Frame {
  id: number;
  name: string;
  line: number;
  source?: { path: string };
}

export interface Variable {
  name: string;
  value: string;
  variablesReference: number;
}

export interface Stop {
  reason: string;
  threadId: number;
  text?: string;
}

export interface SourceBreakpoint {
  line: number;
  condition?: string;
  hitCondition?: string;
  logMessage?: string;
}

interface Message {
  event?: string;
  request_seq?: number;
  success?: boolean;
  message?: string;
  body?: unknown;
}

export class DapClient {
  /** The adapter's exit status. */
  readonly exited: Promise<number | null>;
  /** What no call has taken yet. */
  private readonly inbox: Message[] = [];
  private readonly changes = new EventEmitter();
  private unparsed = Buffer.alloc(0);
  private stderr = "";
  private closed = false;
  private seq = 0;

  constructor(private readonly adapter: ChildProcessWithoutNullStreams) {
    adapter.stdout.on("data", (data: Buffer) => {
      this.parse(data);
    });
    adapter.stderr.on("data", (data: Buffer) => (this.stderr += data.toString()));
    adapter.stdin.on("error", (error) => (this.stderr += error.message));
    this.exited = once(adapter, "close").then(() => {
      this.closed = true;
      this.changes.emit("change");
      return adapter.exitCode;
    });
  }

  /** Resolves to the response's body, or rejects with its message. */
  async request<Body = unknown>(command: string, args: object = {}): Promise<Body> {
    const seq = ++this.seq;
    const json = JSON.stringify({ seq, type: "request", command, arguments: args });
    this.adapter.stdin.write(`Content-Length: ${String(Buffer.byteLength(json))}\r\n\r\n${json}`);
    const response = await this.take((message) => message.request_seq === seq);
    if (!response.success) throw new Error(response.message);
    return response.body as Body;
  }

  /** The adapter keeps its connection, and says no more on it. */
  freeze(): void {
    this.adapter.kill("SIGSTOP");
  }

  async kill(): Promise<void> {
    this.adapter.kill("SIGKILL");
    await this.exited;
  }

  /** Takes the oldest event of this name, and waits for one if need be. */
  async event<Body = unknown>(name: string): Promise<Body> {
    return (await this.take((message) => message.event === name)).body as Body;
  }

  /** The bodies of the events of this name that have come and have not been taken. */
  untaken(name: string): unknown[] {
    return this.inbox.filter((message) => message.event === name).map((message) => message.body);
  }

  /** Skips lines of the debug console until one matches. */
  async output(pattern: RegExp): Promise<string> {
    for (;;) {
      const { output } = await this.event<{ output: string }>("output");
      if (pattern.test(output)) return output;
    }
  }

  async attach(args: object = {}): Promise<void> {
    await this.request("initialize", { adapterID: "grapnel", supportsVariableType: true });
    await this.request("attach", args);
    await this.event("initialized");
    await this.request("configurationDone");
  }

  async setBreakpoints(path: string, ...breakpoints: SourceBreakpoint[]): Promise<Breakpoint[]> {
    const args = { source: { path }, breakpoints };
    return (await this.request<{ breakpoints: Breakpoint[] }>("setBreakpoints", args)).breakpoints;
  }

  async stack(threadId: number): Promise<Frame[]> {
    const args = { threadId };
    return (await this.request<{ stackFrames: Frame[] }>("stackTrace", args)).stackFrames;
  }

  /** Waits for the next stop, and adds the innermost frame of the thread that caused it. */
  async stopped(): Promise<Stop & { frame: Frame }> {
    const stop = await this.event<Stop>("stopped");
    const args = { threadId: stop.threadId, levels: 1 };
    const [frame] = (await this.request<{ stackFrames: Frame[] }>("stackTrace", args)).stackFrames;
    if (!frame) throw new Error("the stopped thread has no stack");
    return { ...stop, frame };
  }

  async children(variablesReference: number): Promise<Variable[]> {
    const args = { variablesReference };
    return (await this.request<{ variables: Variable[] }>("variables", args)).variables;
  }

  /** The variables that an editor shows at once: those of every scope that is not expensive. */
  async variables(frame: Frame): Promise<Map<string, Variable>> {
    const { scopes } = await this.request<{
      scopes: { expensive: boolean; variablesReference: number }[];
    }>("scopes", { frameId: frame.id });
    const cheap = scopes.filter((scope) => !scope.expensive);
    const all = await Promise.all(cheap.map((scope) => this.children(scope.variablesReference)));
    return new Map(all.flat().map((variable) => [variable.name, variable]));
  }

  async evaluate(expression: string, frame?: Frame, context = "watch"): Promise<string> {
    const args = { expression, frameId: frame?.id, context };
    return (await this.request<{ result: string }>("evaluate", args)).result;
  }

  /** Ends the adapter's input, as an editor that crashes does, and waits for its exit status. */
  close(): Promise<number | null> {
    this.adapter.stdin.end();
    return this.exited;
  }

  private async take(fits: (message: Message) => boolean): Promise<Message> {
    for (;;) {
      const index = this.inbox.findIndex(fits);
      const [message] = index < 0 ? [] : this.inbox.splice(index, 1);
      if (message) return message;
      if (this.closed) throw new Error(`the adapter has exited: ${this.stderr}`);
      await once(this.changes, "change");
    }
  }

  private parse(data: Buffer): void {
    this.unparsed = Buffer.concat([this.unparsed, data]);
    for (;;) {
      const header = /^Content-Length: (\d+)\r\n\r\n/.exec(this.unparsed.toString("latin1", 0, 64));
      if (!header) break;
      const end = header[0].length + Number(header[1]);
      if (this.unparsed.length < end) break;
      this.inbox.push(JSON.parse(this.unparsed.toString("utf8", header[0].length, end)) as Message);
      this.unparsed = this.unparsed.subarray(end);
    }
    this.changes.emit("change");
  }
}
