package grapnel;

import java.lang.instrument.Instrumentation;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** Reads any object's fields. */
final class Fields {
  private final Set<Class<?>> opened = ConcurrentHashMap.newKeySet();
  private final Instrumentation instrumentation;

  Fields(Instrumentation instrumentation) {
    this.instrumentation = instrumentation;
  }

  Map<String, Object> of(Object object) {
    Map<String, Object> values = new LinkedHashMap<>();
    for (Class<?> type = object.getClass(); type != Object.class; type = type.getSuperclass()) {
      try {
        if (!opened.contains(type)) {
          open(type);
          opened.add(type);
        }
        for (Field field : type.getDeclaredFields()) {
          if (!Modifier.isStatic(field.getModifiers()) && !values.containsKey(field.getName())) {
            field.setAccessible(true);
            values.put(field.getName(), field.get(object));
          }
        }
      } catch (ReflectiveOperationException | RuntimeException | LinkageError hidden) {
        // A field's type may be missing from the class path. The other classes' fields still show.
      }
    }
    return values;
  }

  /** Opens the class's package to our own loader alone. By reflection, as Java 8 has no modules. */
  private void open(Class<?> type) throws ReflectiveOperationException {
    if (System.getProperty("java.specification.version").startsWith("1.")) {
      return;
    }
    Object theirs = Class.class.getMethod("getModule").invoke(type);
    Object ours = Class.class.getMethod("getModule").invoke(Fields.class);
    Object name = Class.class.getMethod("getPackageName").invoke(type);
    Class<?> module = ours.getClass();
    // From 9 to 15 the JDK's packages count as open, but a use of that prints a warning.
    if ((Boolean) module.getMethod("isNamed").invoke(theirs)) {
      Map<?, ?> opens = Collections.singletonMap(name, Collections.singleton(ours));
      Set<?> none = Collections.emptySet();
      Map<?, ?> nothing = Collections.emptyMap();
      Instrumentation.class
          .getMethod("redefineModule", module, Set.class, Map.class, Map.class, Set.class, Map.class)
          .invoke(instrumentation, theirs, none, nothing, opens, none, nothing);
    }
  }
}
