import { ConnectError } from "@connectrpc/connect";

interface SocketError extends NodeJS.ErrnoException {
  readonly address: string;
}

/** Whether nothing listens on the backend's socket, which starting a backend mends. */
export function isNoBackend(error: unknown): boolean {
  const code = socketErrorIn(error)?.code;
  return code === "ENOENT" || code === "ECONNREFUSED";
}

/** What to tell the user. It may quote the guest, so show it only as plain text. */
export function messageOf(error: unknown): string {
  const socket = socketErrorIn(error);
  if (socket) {
    return isNoBackend(socket)
      ? `No Grapnel backend is running at ${socket.address}.`
      : `Cannot open the backend's socket ${socket.address} (${String(socket.code)}).`;
  }
  if (error instanceof ConnectError) return error.rawMessage;
  return error instanceof Error ? error.message : String(error);
}

function socketErrorIn(error: unknown): SocketError | undefined {
  if (!(error instanceof Error)) return undefined;
  const failedToConnect = "syscall" in error && error.syscall === "connect";
  return failedToConnect ? (error as SocketError) : socketErrorIn(error.cause);
}
