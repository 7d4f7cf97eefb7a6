import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { text } from "node:stream/consumers";

export interface Answer {
  status: number;
  /** The parsed JSON, if there is a body. */
  body: unknown;
}

/** One JSON request to a Unix socket. It has no time limit: the server may be at a breakpoint. */
export async function call(
  socketPath: string,
  method: string,
  path: string,
  payload: unknown,
): Promise<Answer> {
  const outgoing = request({ socketPath, method, path, agent: false }).end(JSON.stringify(payload));
  const [response] = (await once(outgoing, "response")) as [IncomingMessage];
  const body = await text(response);
  return { status: response.statusCode ?? 0, body: body ? JSON.parse(body) : undefined };
}
