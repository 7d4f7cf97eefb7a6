package grapnel;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.Opcodes;
import org.objectweb.asm.Type;
import org.objectweb.asm.commons.AnalyzerAdapter;
import org.objectweb.asm.tree.AbstractInsnNode;
import org.objectweb.asm.tree.ClassNode;
import org.objectweb.asm.tree.InsnList;
import org.objectweb.asm.tree.LabelNode;
import org.objectweb.asm.tree.LineNumberNode;
import org.objectweb.asm.tree.LocalVariableNode;
import org.objectweb.asm.tree.MethodNode;
import org.objectweb.asm.tree.TryCatchBlockNode;

/**
 * Writes calls to {@code Entry.hit} into one class. A probe has no branch, so the class's stack map
 * frames stay true, and no class has to be loaded to compute new ones.
 */
final class Probes implements Opcodes {
  /** In place of a source's path and line. */
  static final String FAILURE = "failure";

  private static final String OBJECT = "java/lang/Object";
  private static final String THROWABLE = "java/lang/Throwable";
  /** By {@link Type#getSort}. */
  private static final String[] BOXES = {
    null, "Boolean", "Character", "Byte", "Short", "Integer", "Float", "Long", "Double"
  };

  private final ClassReader reader;
  private final ClassNode type = new ClassNode();
  private boolean hasCode;
  private boolean hasLines;
  private boolean lacksNames;

  Probes(byte[] bytes) {
    reader = new ClassReader(bytes);
    reader.accept(type, ClassReader.EXPAND_FRAMES);
    if ((type.version & 0xffff) < V1_7) {
      throw new IllegalArgumentException("it was compiled for Java 6 or older");
    }
  }

  boolean lacksLines() {
    return hasCode && !hasLines;
  }

  boolean lacksNames() {
    return lacksNames;
  }

  byte[] bytes() {
    ClassWriter writer = new ClassWriter(reader, ClassWriter.COMPUTE_MAXS);
    type.accept(writer);
    return writer.toByteArray();
  }

  /** Returns those of the lines that have code in this class. */
  Set<Integer> placeAtLines(String path, Set<Integer> lines) {
    Set<Integer> placed = new HashSet<>();
    for (MethodNode method : type.methods) {
      if ((method.access & ACC_BRIDGE) == 0) {
        placed.addAll(placeAtLines(method, path, lines));
      }
    }
    return placed;
  }

  private Set<Integer> placeAtLines(MethodNode method, String path, Set<Integer> lines) {
    AnalyzerAdapter verifier =
        new AnalyzerAdapter(type.name, method.access, method.name, method.desc, null);
    Set<LabelNode> passed = new HashSet<>();
    Set<Integer> placed = new HashSet<>();
    List<Integer> due = new ArrayList<>();
    for (AbstractInsnNode node : method.instructions.toArray()) {
      hasCode = true;
      if (node instanceof LabelNode) {
        passed.add((LabelNode) node);
      } else if (node instanceof LineNumberNode) {
        hasLines = true;
        due.add(((LineNumberNode) node).line);
      } else if (node.getOpcode() >= 0) {
        for (int line : due) {
          if (lines.contains(line) && verifier.locals != null && placed.add(line)) {
            InsnList probe = probe(path + ":" + line, locals(method, passed, verifier.locals));
            // Frames name an object under construction by the label of its NEW.
            method.instructions.insertBefore(node.getOpcode() == NEW ? node.getNext() : node, probe);
          }
        }
        due.clear();
      }
      node.accept(verifier);
    }
    return placed;
  }

  /** Shows each exception that leaves {@code call(InvocationRequest)}, and throws it on. */
  Set<Integer> placeAroundHandler() {
    for (MethodNode method : type.methods) {
      Type[] parameters = Type.getArgumentTypes(method.desc);
      if (method.name.equals("call")
          && (method.access & (ACC_STATIC | ACC_ABSTRACT)) == 0
          && parameters.length == 1
          && parameters[0].getClassName().endsWith(".InvocationRequest")) {
        LabelNode start = new LabelNode();
        LabelNode handler = new LabelNode();
        Map<Integer, LocalVariableNode> shown = new TreeMap<>();
        shown.put(0, local("exception", Type.getObjectType(THROWABLE), 0));
        shown.put(1, local("request", parameters[0], 1));
        method.instructions.insert(start);
        method.instructions.add(handler);
        method.tryCatchBlocks.add(new TryCatchBlockNode(start, handler, handler, null));
        method.visitFrame(F_NEW, 2, new Object[] {TOP, OBJECT}, 1, new Object[] {THROWABLE});
        method.visitVarInsn(ASTORE, 0);
        method.instructions.add(probe(FAILURE, shown));
        method.visitVarInsn(ALOAD, 0);
        method.visitInsn(ATHROW);
        return Collections.singleton(0);
      }
    }
    return Collections.emptySet();
  }

  /** Debug information is never checked, so only what the verifier agrees with is loaded. */
  private Map<Integer, LocalVariableNode> locals(
      MethodNode method, Set<LabelNode> passed, List<Object> slots) {
    Map<Integer, LocalVariableNode> locals = new TreeMap<>();
    if (method.localVariables.isEmpty()) {
      for (int slot = 0; slot < slots.size(); slot++) {
        Type held = typeOf(slots.get(slot));
        if (held != null) {
          boolean isThis = slot == 0 && (method.access & ACC_STATIC) == 0;
          locals.put(slot, local(isThis ? "this" : "slot" + slot, held, slot));
          lacksNames = true;
        }
      }
    }
    for (LocalVariableNode local : method.localVariables) {
      Type held = local.index < slots.size() ? typeOf(slots.get(local.index)) : null;
      if (passed.contains(local.start)
          && !passed.contains(local.end)
          && held != null
          && held.getOpcode(ILOAD) == Type.getType(local.desc).getOpcode(ILOAD)) {
        locals.put(local.index, local);
      }
    }
    return locals;
  }

  /** Null for a slot that is empty, or whose object is not yet constructed. */
  private static Type typeOf(Object slot) {
    if (slot instanceof String || NULL.equals(slot)) {
      return Type.getObjectType(OBJECT);
    }
    int index = Arrays.<Object>asList(INTEGER, FLOAT, LONG, DOUBLE).indexOf(slot);
    return index < 0 ? null : Type.getType("IFJD".substring(index, index + 1));
  }

  private static LocalVariableNode local(String name, Type type, int slot) {
    return new LocalVariableNode(name, type.getDescriptor(), null, null, null, slot);
  }

  /** The site is followed by the name of each value, with tabs between. */
  private static InsnList probe(String site, Map<Integer, LocalVariableNode> locals) {
    StringBuilder names = new StringBuilder(site);
    for (LocalVariableNode local : locals.values()) {
      names.append('\t').append(local.name);
    }
    MethodNode code = new MethodNode();
    code.visitLdcInsn(names.toString());
    code.visitIntInsn(SIPUSH, locals.size());
    code.visitTypeInsn(ANEWARRAY, OBJECT);
    int index = 0;
    for (LocalVariableNode local : locals.values()) {
      Type type = Type.getType(local.desc);
      code.visitInsn(DUP);
      code.visitIntInsn(SIPUSH, index++);
      code.visitVarInsn(type.getOpcode(ILOAD), local.index);
      if (type.getSort() < BOXES.length) {
        String box = "java/lang/" + BOXES[type.getSort()];
        code.visitMethodInsn(INVOKESTATIC, box, "valueOf", "(" + type + ")L" + box + ";", false);
      }
      code.visitInsn(AASTORE);
    }
    code.visitMethodInsn(
        INVOKESTATIC, "grapnel/Entry", "hit", "(Ljava/lang/String;[Ljava/lang/Object;)V", false);
    return code.instructions;
  }
}
