package grapnel;

import java.io.Closeable;
import java.lang.instrument.ClassFileTransformer;
import java.lang.instrument.Instrumentation;
import java.security.ProtectionDomain;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** Keeps the JVM's classes, loaded or yet to be, in step with the snapshot points. */
final class Points implements ClassFileTransformer, Closeable {
  /** The top-level class around those that call the handler, in AWS's runtime clients. */
  private static final List<String> RUNTIME_CLIENTS =
      Arrays.asList(
          "com.amazonaws.services.lambda.runtime.api.client.EventHandlerLoader",
          "lambdainternal.EventHandlerLoader");

  /** What to place in a top-level class, and in all the classes inside it. */
  private static final class Plan {
    final String path;
    final Set<Integer> lines = new HashSet<>();

    Plan(String path) {
      this.path = path;
    }
  }

  private final Map<String, Plan> plans = new ConcurrentHashMap<>();
  /** What the transformer has to say of the class that this thread is retransforming. */
  private final ThreadLocal<Json> verdict = new ThreadLocal<>();

  private final Instrumentation instrumentation;
  private final Class<?> entry;
  private final Reports reports;

  Points(Instrumentation instrumentation, Class<?> entry, Reports reports) {
    this.instrumentation = instrumentation;
    this.entry = entry;
    this.reports = reports;
  }

  Points open() {
    instrumentation.addTransformer(this, true);
    return this;
  }

  void setLines(String path, String[] topLevelClasses, String[] lines) {
    Plan plan = new Plan(path);
    for (String line : lines) {
      if (!line.isEmpty()) {
        plan.lines.add(Integer.valueOf(line));
      }
    }
    apply(Arrays.asList(topLevelClasses), plan.lines.isEmpty() ? null : plan);
  }

  void watchFailures(boolean wanted) {
    apply(RUNTIME_CLIENTS, wanted ? new Plan(Probes.FAILURE) : null);
  }

  @Override
  public void close() {
    instrumentation.removeTransformer(this);
    apply(new ArrayList<>(plans.keySet()), null);
  }

  private void apply(List<String> topLevelClasses, Plan plan) {
    Set<String> changed = new HashSet<>();
    for (String name : topLevelClasses) {
      if (plan == null ? plans.remove(name) != null : plans.put(name, plan) != plan) {
        changed.add(name);
      }
    }
    for (Class<?> type : instrumentation.getAllLoadedClasses()) {
      // The classes that the JVM makes for lambdas have a slash in their names, and no lines.
      String name = type.getName();
      if (changed.contains(topLevel(name)) && !name.contains("/")) {
        retransform(type, plan);
      }
    }
  }

  private void retransform(Class<?> type, Plan plan) {
    try {
      instrumentation.retransformClasses(type);
    } catch (Throwable refusal) {
      verdict.set(plan == null ? null : problem(plan, "The JVM refused the probe: " + refusal));
    }
    if (verdict.get() != null) {
      reports.send(verdict.get());
    }
    verdict.remove();
  }

  @Override
  public byte[] transform(
      ClassLoader loader, String name, Class<?> loaded, ProtectionDomain domain, byte[] bytes) {
    boolean isOurs = loader == Points.class.getClassLoader();
    Plan plan = name == null || isOurs ? null : plans.get(topLevel(name.replace('/', '.')));
    if (plan == null) {
      return null;
    }
    Json report;
    byte[] probed = null;
    try {
      if (Class.forName(entry.getName(), false, loader) != entry) {
        throw new ClassNotFoundException();
      }
      Probes probes = new Probes(bytes);
      Set<Integer> placed =
          plan.path.equals(Probes.FAILURE)
              ? probes.placeAroundHandler()
              : probes.placeAtLines(plan.path, plan.lines);
      probed = placed.isEmpty() ? null : probes.bytes();
      report =
          Json.object(
              "kind", "placed", "path", plan.path, "lines", placed,
              "lacksLines", probes.lacksLines(), "lacksNames", probes.lacksNames());
    } catch (ClassNotFoundException hidden) {
      report = problem(plan, "This class's loader cannot see the class path, where our probe is.");
    } catch (Throwable cause) {
      report = problem(plan, "This class cannot take a probe: " + cause);
    }
    if (loaded == null) {
      reports.send(report);
    } else {
      verdict.set(report);
    }
    return probed;
  }

  private static Json problem(Plan plan, String cause) {
    return Json.object(
        "kind", "placed", "path", plan.path, "lines", Collections.emptyList(), "problem", cause);
  }

  private static String topLevel(String name) {
    int inner = name.indexOf('$', name.lastIndexOf('.') + 2);
    return inner < 0 ? name : name.substring(0, inner);
  }
}
