package grapnel;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.BiConsumer;

/** Takes a snapshot on the function's own thread, when a probe is hit. */
final class Camera implements BiConsumer<String, Object[]> {
  private static final int MAX_FRAMES = 64;
  private static final int MAX_EVENT_BYTES = 1 << 20;
  private static final int BURST = 10;
  private static final long INTERVAL_NANOS = TimeUnit.MILLISECONDS.toNanos(500);

  /** Lets a burst through, and after that one hit in each interval. */
  private static final class Allowance {
    final AtomicLong skipped = new AtomicLong();
    final AtomicLong paidUntil = new AtomicLong(System.nanoTime());

    boolean take() {
      long now = System.nanoTime();
      long paid = paidUntil.get();
      return paid - now < BURST * INTERVAL_NANOS
          && paidUntil.compareAndSet(paid, (paid - now > 0 ? paid : now) + INTERVAL_NANOS);
    }
  }

  private final Map<String, Allowance> allowances = new ConcurrentHashMap<>();
  private final AtomicBoolean awaitsFailure = new AtomicBoolean();
  private final Fields fields;
  private final Reports reports;

  Camera(Fields fields, Reports reports) {
    this.fields = fields;
    this.reports = reports;
  }

  void awaitFailure(boolean wanted) {
    awaitsFailure.set(wanted);
  }

  @Override
  public void accept(String site, Object[] values) {
    if (site.startsWith(Probes.FAILURE + "\t")) {
      if (awaitsFailure.getAndSet(false)) {
        shoot(site, values, 0, stackOf((Throwable) values[0]), eventOf(values[1]));
      }
      return;
    }
    if (!allowances.containsKey(site)) {
      allowances.putIfAbsent(site, new Allowance());
    }
    Allowance allowance = allowances.get(site);
    if (reports.hasRoom() && allowance.take()) {
      List<StackTraceElement> stack = Arrays.asList(new Throwable().getStackTrace());
      int own = 0;
      while (stack.get(own).getClassName().startsWith("grapnel.")) {
        own++;
      }
      shoot(site, values, allowance.skipped.getAndSet(0), stack.subList(own, stack.size()), null);
    } else {
      allowance.skipped.incrementAndGet();
    }
  }

  private void shoot(
      String site, Object[] values, long skipped, List<StackTraceElement> stack, String event) {
    String[] words = site.split("\t");
    List<Json> frames = new ArrayList<>();
    for (StackTraceElement frame : stack.subList(0, Math.min(stack.size(), MAX_FRAMES))) {
      frames.add(
          Json.object(
              "class", frame.getClassName(), "method", frame.getMethodName(),
              "file", frame.getFileName(), "line", frame.getLineNumber()));
    }
    List<Json> locals = new Values(fields).describe(Arrays.copyOfRange(words, 1, words.length), values);
    reports.send(
        Json.object(
            "kind", "snapshot", "site", words[0], "thread", Thread.currentThread().getName(),
            "skipped", skipped, "stack", frames, "locals", locals, "event", event));
  }

  /** Empty if the function overrides the method, since none of its code may run. */
  private static List<StackTraceElement> stackOf(Throwable exception) {
    try {
      if (exception.getClass().getMethod("getStackTrace").getDeclaringClass() == Throwable.class) {
        return Arrays.asList(exception.getStackTrace());
      }
    } catch (NoSuchMethodException | LinkageError unknown) {
      // The snapshot is of use without it.
    }
    return new ArrayList<>();
  }

  private String eventOf(Object request) {
    Object content = fields.of(request).get("content");
    boolean fits = content instanceof byte[] && ((byte[]) content).length <= MAX_EVENT_BYTES;
    return fits ? new String((byte[]) content, UTF_8) : null;
  }
}
