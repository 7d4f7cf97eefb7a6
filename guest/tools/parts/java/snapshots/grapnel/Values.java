package grapnel;

import java.lang.reflect.Array;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashSet;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;

/** Copies the values of one snapshot. It calls only JDK methods that cannot call the function's. */
final class Values {
  private static final int MAX_VALUES = 400;
  private static final int MAX_DEPTH = 5;
  private static final int MAX_CHILDREN = 32;
  private static final int MAX_CHARS = 256;
  private static final int MAX_BITS = 512;

  private static final Set<String> PRINTABLE =
      classes(
          "java.lang.Boolean java.lang.Byte java.lang.Short java.lang.Integer java.lang.Long"
              + " java.lang.Float java.lang.Double java.lang.Class java.util.UUID java.time.Instant"
              + " java.time.Duration java.time.LocalDate java.time.LocalTime"
              + " java.time.LocalDateTime java.time.OffsetDateTime java.time.ZonedDateTime");

  /** These take no lock, and wrap nothing that could be the function's. */
  private static final Set<String> ITERABLE =
      classes(
          "java.util.ArrayList java.util.LinkedList java.util.ArrayDeque java.util.HashSet"
              + " java.util.LinkedHashSet java.util.HashMap java.util.LinkedHashMap"
              + " java.util.TreeMap java.util.Arrays$ArrayList"
              + " java.util.concurrent.ConcurrentHashMap java.util.concurrent.CopyOnWriteArrayList");

  private static final class Node {
    final String name;
    final Object value;
    final int depth;
    final List<Node> children = new ArrayList<>();
    boolean isCut;

    Node(String name, Object value, int depth) {
      this.name = name;
      this.value = value;
      this.depth = depth;
    }
  }

  private final Queue<Node> unexpanded = new ArrayDeque<>();
  private final Fields fields;
  private int budget = MAX_VALUES;

  Values(Fields fields) {
    this.fields = fields;
  }

  /** Breadth first, so that one large local cannot crowd out the others. */
  List<Json> describe(String[] names, Object[] values) {
    List<Node> roots = new ArrayList<>();
    for (int i = 0; i < values.length; i++) {
      roots.add(new Node(names[i], values[i], 1));
    }
    unexpanded.addAll(roots);
    for (Node node; (node = unexpanded.poll()) != null; ) {
      try {
        if (scalar(node.value) == null) {
          expand(node);
        }
      } catch (RuntimeException changedMeanwhile) {
        node.isCut = true;
      }
    }
    return toJson(roots);
  }

  private void expand(Node node) {
    Object value = node.value;
    if (value.getClass().isArray()) {
      for (int i = 0; i < Array.getLength(value) && !node.isCut; i++) {
        add(node, "[" + i + "]", Array.get(value, i));
      }
    } else if (isIterable(value) && value instanceof Collection) {
      for (Iterator<?> all = ((Collection<?>) value).iterator(); all.hasNext() && !node.isCut; ) {
        add(node, "[" + node.children.size() + "]", all.next());
      }
    } else if (hasRoom(node)) {
      Map<?, ?> entries = isIterable(value) ? (Map<?, ?>) value : fields.of(value);
      for (Map.Entry<?, ?> entry : entries.entrySet()) {
        Object key = entry.getKey();
        add(node, entries == value ? "[" + summary(key) + "]" : (String) key, entry.getValue());
        if (node.isCut) {
          break;
        }
      }
    }
  }

  private boolean hasRoom(Node node) {
    node.isCut = budget == 0 || node.depth == MAX_DEPTH || node.children.size() == MAX_CHILDREN;
    return !node.isCut;
  }

  private void add(Node parent, String name, Object value) {
    if (hasRoom(parent)) {
      Node child = new Node(name, value, parent.depth + 1);
      parent.children.add(child);
      unexpanded.add(child);
      budget--;
    }
  }

  private static List<Json> toJson(List<Node> nodes) {
    List<Json> all = new ArrayList<>();
    for (Node node : nodes) {
      List<Json> children = toJson(node.children);
      if (node.isCut) {
        children.add(Json.object("name", "\u2026", "value", "not captured"));
      }
      all.add(Json.object("name", node.name, "value", summary(node.value), "children", children));
    }
    return all;
  }

  private static String summary(Object value) {
    String scalar = scalar(value);
    if (scalar != null) {
      return scalar;
    }
    String name = value.getClass().getTypeName();
    name = name.substring(name.lastIndexOf('.') + 1).split("/")[0];
    if (value.getClass().isArray()) {
      return name.replaceFirst("\\[", "[" + Array.getLength(value));
    } else if (isIterable(value)) {
      int size = value instanceof Map ? ((Map<?, ?>) value).size() : ((Collection<?>) value).size();
      return name + " (size " + size + ")";
    }
    return name;
  }

  /** Null for a value that has parts. */
  private static String scalar(Object value) {
    if (value == null || PRINTABLE.contains(value.getClass().getName()) || isShortNumber(value)) {
      return String.valueOf(value);
    } else if (value instanceof String) {
      String text = (String) value;
      return Json.quote(text.length() > MAX_CHARS ? text.substring(0, MAX_CHARS) + "\u2026" : text);
    } else if (value instanceof Character) {
      return "'" + value + "'";
    }
    return value instanceof Enum ? ((Enum<?>) value).name() : null;
  }

  private static boolean isShortNumber(Object value) {
    Object digits =
        value.getClass() == BigDecimal.class ? ((BigDecimal) value).unscaledValue() : value;
    return digits.getClass() == BigInteger.class && ((BigInteger) digits).bitLength() < MAX_BITS;
  }

  private static boolean isIterable(Object value) {
    String name = value.getClass().getName();
    return ITERABLE.contains(name)
        || name.startsWith("java.util.ImmutableCollections$")
            && (value instanceof Collection || value instanceof Map);
  }

  private static Set<String> classes(String names) {
    return new HashSet<>(Arrays.asList(names.split(" ")));
  }
}
