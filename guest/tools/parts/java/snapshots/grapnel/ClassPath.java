package grapnel;

import java.util.List;

/** The JVM puts an agent's jar on the class path, and has no API to take it off. */
final class ClassPath {
  private ClassPath() {}

  /**
   * A library that reads every manifest would fail on ours, whose file is deleted. The jar is not
   * closed, since another thread may be searching it.
   */
  static void forget(String jar, Fields fields) {
    Object classPath = fields.of(ClassLoader.getSystemClassLoader()).get("ucp");
    Object opened = classPath == null ? null : fields.of(classPath).get("loaders");
    if (opened instanceof List) {
      synchronized (classPath) {
        List<?> loaders = (List<?>) opened;
        int last = loaders.size() - 1;
        // To remove any other would shift those after it under a search.
        if (last >= 0 && String.valueOf(fields.of(loaders.get(last)).get("csu")).endsWith(jar)) {
          loaders.remove(last);
        }
      }
    }
  }
}
