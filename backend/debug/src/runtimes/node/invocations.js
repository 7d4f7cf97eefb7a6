// Runs inside the function, and adds to the session's state, which goes at detach.
{
  const key = Symbol.for("grapnel");
  const session = globalThis[key];

  /**
   * V8 did not stop at the throw, as when an async function returns the promise with no `await`.
   * @param {unknown} error
   */
  const stopLate = (error) => {
    if (globalThis[key]?.isCatching) debugger; // The invocation has failed with `error`.
    throw error;
  };

  /**
   * The runtime client catches every error, so V8 calls none uncaught. This hides that catch: the
   * handler runs on a stack of its own, and nothing listens to its promise until it has settled.
   * @param {() => unknown} call
   */
  const uncaught = (call) =>
    new Promise((resolve) => {
      const outcome = (async () => {
        await undefined;
        try {
          return await call();
        } finally {
          resolve(outcome.catch(stopLate));
        }
      })();
    });

  /**
   * The condition of a breakpoint at the client's call of the handler. It never stops there.
   * @param {{ handler: Function }} client
   * @param {string} event
   * @param {boolean} isAwaited whether the client takes a promise from any handler
   */
  session.enter = (client, event, isAwaited) => {
    session.event = event;
    const { handler } = client;
    if (session.isCatching && (isAwaited || handler[Symbol.toStringTag] === "AsyncFunction")) {
      client.handler = (/** @type {unknown[]} */ ...args) => {
        client.handler = handler;
        return uncaught(() => handler.apply(client, args));
      };
    }
  };
}
