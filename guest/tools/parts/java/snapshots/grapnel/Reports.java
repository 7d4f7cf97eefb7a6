package grapnel;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.Closeable;
import java.io.IOException;
import java.io.OutputStream;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/** The lines on their way to the bridge. Only our own thread ever waits for the pipe. */
final class Reports implements Closeable {
  private static final int BACKLOG = 32;
  private static final String END = "";

  private final BlockingQueue<String> queue = new LinkedBlockingQueue<>();
  private final OutputStream pipe;

  Reports(OutputStream pipe) {
    this.pipe = pipe;
  }

  boolean hasRoom() {
    return queue.size() < BACKLOG;
  }

  void send(Json report) {
    queue.add(report + "\n");
  }

  void deliver() {
    try (OutputStream out = pipe) {
      for (String line; !(line = queue.take()).equals(END); ) {
        out.write(line.getBytes(UTF_8));
      }
    } catch (IOException | InterruptedException gone) {
      // The commands end too, and that ends the session.
    }
  }

  @Override
  public void close() {
    queue.add(END);
  }
}
