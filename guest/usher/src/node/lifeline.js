// Runs inside the function, in a block of its own. The usher appends the call.

/**
 * Gives the debug session a place for its state, and undoes all when the usher's socket closes.
 * @param {NodeJS.Require} require
 * @param {number} port where the usher listens
 * @param {boolean} closesInspector
 */
const tie = (require, port, closesInspector) => {
  const key = Symbol.for("grapnel");
  const session = {};
  Object.defineProperty(globalThis, key, { value: session, configurable: true });
  const end = () => {
    // A later session has taken over, while the event loop was busy.
    if (globalThis[key] !== session) return;
    delete globalThis[key];
    if (closesInspector) require("node:inspector").close();
  };
  // The inspector has interrupted the program, perhaps inside the modules that this needs.
  require("node:timers").setImmediate(() => {
    const socket = require("node:net").connect(port, "127.0.0.1");
    socket.on("error", () => undefined).on("close", end);
    socket.resume().unref();
  });
};
