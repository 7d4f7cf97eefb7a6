package grapnel;

/** A JSON object, written out. */
final class Json {
  private final String text;

  private Json(String text) {
    this.text = text;
  }

  /** Takes keys and values by turns. A value is a string, number, boolean, null, Json or list. */
  static Json object(Object... pairs) {
    StringBuilder out = new StringBuilder("{");
    for (int i = 0; i < pairs.length; i += 2) {
      write(out.append(i == 0 ? "\"" : ",\"").append(pairs[i]).append("\":"), pairs[i + 1]);
    }
    return new Json(out.append('}').toString());
  }

  private static void write(StringBuilder out, Object value) {
    if (value instanceof String) {
      out.append(quote((String) value));
    } else if (value instanceof Iterable) {
      String separator = "";
      out.append('[');
      for (Object item : (Iterable<?>) value) {
        write(out.append(separator), item);
        separator = ",";
      }
      out.append(']');
    } else {
      out.append(value);
    }
  }

  /** As a literal of both JSON and Java. */
  static String quote(String text) {
    StringBuilder out = new StringBuilder("\"");
    for (int i = 0; i < text.length(); i++) {
      char c = text.charAt(i);
      int named = "\"\\\n\r\t".indexOf(c);
      if (named >= 0) {
        out.append('\\').append("\"\\nrt".charAt(named));
      } else if (c < ' ') {
        out.append(c < 16 ? "\\u000" : "\\u00").append(Integer.toHexString(c));
      } else {
        out.append(c);
      }
    }
    return out.append('"').toString();
  }

  @Override
  public String toString() {
    return text;
  }
}
