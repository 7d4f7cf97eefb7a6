package grapnel;

import java.io.File;
import java.lang.instrument.Instrumentation;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.BiConsumer;

/**
 * The one class of ours that the function can see. It can never be unloaded, so later versions of
 * Grapnel will meet this one: keep what it does as it is.
 */
public final class Entry {
  private static final AtomicReference<BiConsumer<String, Object[]>> LISTENER =
      new AtomicReference<>();

  private Entry() {}

  /** Starts a session from the files whose paths begin with {@code prefix}. */
  public static void agentmain(String prefix, Instrumentation instrumentation) throws Exception {
    // With no parent, neither the function's ASM nor ours can hide the other.
    URL[] jars = {new File(prefix + "snapshots.jar").toURI().toURL()};
    new URLClassLoader(jars, null)
        .loadClass("grapnel.Session")
        .getMethod("start", String.class, Instrumentation.class, Class.class, AtomicReference.class)
        .invoke(null, prefix, instrumentation, Entry.class, LISTENER);
  }

  /** What a probe calls. A method that was running at the detach may still do so. */
  public static void hit(String site, Object[] values) {
    try {
      BiConsumer<String, Object[]> listener = LISTENER.get();
      if (listener != null) {
        listener.accept(site, values);
      }
    } catch (Throwable lost) {
      // The function must never notice.
    }
  }
}
