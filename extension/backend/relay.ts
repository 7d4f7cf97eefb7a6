import { spawn } from "node:child_process";
import { Duplex } from "node:stream";

const MAX_COMPLAINT = 1000;

/**
 * A connection made of a program's stdin and stdout. When the program ends, the connection fails
 * with what it wrote to stderr: a plain end of file would lose the cause.
 */
export function relay(program: string, args: string[]): Duplex {
  // In a session of its own, ssh cannot wait for a password on a terminal that nobody watches.
  const child = spawn(program, args, { detached: true });
  const connection = new Duplex({
    read: () => child.stdout.resume(),
    write: (chunk: Buffer, _encoding, done) => child.stdin.write(chunk, () => done()),
    destroy: (error, done) => {
      child.stdin.destroy();
      child.kill();
      // connect-node spins for ever on a session that fails in the tick that opened it.
      setImmediate(done, error);
    },
  });

  let complaint = "";
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    complaint = (complaint + text).slice(-MAX_COMPLAINT);
  });
  child.stdout.on("data", (chunk: Buffer) => {
    if (!connection.push(chunk)) child.stdout.pause();
  });
  child.stdin.on("error", () => {
    // A broken pipe means that "close" is coming, with a better explanation.
  });
  child.on("error", (error) => connection.destroy(error));
  child.on("close", () => {
    connection.destroy(new Error(complaint.trim() || "The connection to the backend closed."));
  });
  return connection;
}
