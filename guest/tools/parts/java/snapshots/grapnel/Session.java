package grapnel;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.Closeable;
import java.io.File;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.RandomAccessFile;
import java.lang.instrument.Instrumentation;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.BiConsumer;

/** Obeys the bridge's commands, one to a line, and undoes them all at the end of its input. */
@SuppressWarnings("try")
public final class Session {
  private static final String[] FILES = {"entry.jar", "snapshots.jar", "commands", "reports"};
  private static final int HANDOVER_MILLIS = 30_000;
  private static final int POLL_MILLIS = 20;

  private final BufferedReader commands;
  private final Reports reports;
  private final Points points;
  private final Camera camera;

  /** Holding both ends for a moment keeps a pipe's opening from blocking if the usher has died. */
  private Session(String prefix, Instrumentation instrumentation, Class<?> entry)
      throws IOException {
    String in = prefix + "commands";
    String out = prefix + "reports";
    Fields fields = new Fields(instrumentation);
    try (Closeable writer = new RandomAccessFile(in, "rw");
        Closeable reader = new RandomAccessFile(out, "rw")) {
      commands = new BufferedReader(new InputStreamReader(new FileInputStream(in), UTF_8));
      reports = new Reports(new FileOutputStream(out));
      ClassPath.forget(prefix + "entry.jar", fields);
    } finally {
      for (String name : FILES) {
        new File(prefix + name).delete();
      }
    }
    points = new Points(instrumentation, entry, reports);
    camera = new Camera(fields, reports);
  }

  public static void start(
      String prefix,
      Instrumentation instrumentation,
      Class<?> entry,
      AtomicReference<BiConsumer<String, Object[]>> listener)
      throws IOException {
    Session session = new Session(prefix, instrumentation, entry);
    startDaemon("grapnel-reports", session.reports::deliver);
    startDaemon("grapnel-commands", () -> session.run(listener));
  }

  private static void startDaemon(String name, Runnable work) {
    Thread thread = new Thread(work, name);
    thread.setDaemon(true);
    // The function's own handler might log, or exit.
    thread.setUncaughtExceptionHandler((ended, cause) -> {});
    thread.start();
  }

  private void run(AtomicReference<BiConsumer<String, Object[]>> listener) {
    try (Closeable loader = (Closeable) Session.class.getClassLoader();
        Closeable output = reports;
        BufferedReader input = commands) {
      try {
        takeOver(listener);
        serve(input);
      } catch (Throwable cause) {
        reports.send(Json.object("kind", "failed", "cause", cause.toString()));
      } finally {
        listener.compareAndSet(camera, null);
      }
    } catch (IOException closing) {
      // Nobody is left to tell.
    }
  }

  /** A session whose usher was killed may still be putting its classes back. */
  private void takeOver(AtomicReference<BiConsumer<String, Object[]>> listener)
      throws InterruptedException {
    for (int waited = 0; !listener.compareAndSet(null, camera); waited += POLL_MILLIS) {
      if (waited > HANDOVER_MILLIS) {
        throw new IllegalStateException("another debug session has snapshot points in this JVM");
      }
      Thread.sleep(POLL_MILLIS);
    }
  }

  private void serve(BufferedReader input) throws IOException {
    try (Points placed = points.open()) {
      reports.send(Json.object("kind", "done"));
      for (String line; (line = input.readLine()) != null; ) {
        String[] words = line.split("\t", -1);
        if (words[0].equals("lines")) {
          placed.setLines(words[1], words[2].split(","), words[3].split(","));
        } else {
          boolean wanted = words[1].equals("true");
          camera.awaitFailure(wanted);
          placed.watchFailures(wanted);
        }
        reports.send(Json.object("kind", "done"));
      }
    }
  }
}
