"""Makes values readable: Rust's strings, vectors and enums, and a preview of every aggregate.

Rust's own printers come with its toolchain, which a guest does not have.
"""

import contextlib
import itertools
import json

import gdb
import gdb.printing
from gdb.dap.varref import VariableReference

# A variable that is not yet initialised can claim any length.
MAX_ELEMENTS = 1000
PREVIEW_ELEMENTS = 6
PREVIEW_DEPTH = 2


def elements(vector, type):
    """A Vec's pointer and length. What wraps the pointer differs between releases of Rust."""
    pointer = vector["buf"]
    while pointer.type.strip_typedefs().code != gdb.TYPE_CODE_PTR:
        fields = {field.name: field for field in pointer.type.fields()}
        pointer = pointer[next(fields[n] for n in ("inner", "ptr", "pointer") if n in fields)]
    return pointer.cast(type.pointer()), int(vector["len"])


class String(gdb.ValuePrinter):
    def __init__(self, value):
        self._value = value

    def to_string(self):
        pointer, length = elements(self._value["vec"], gdb.lookup_type("u8"))
        shown = min(length, MAX_ELEMENTS)
        data = gdb.selected_inferior().read_memory(pointer, shown) if shown else b""
        text = json.dumps(bytes(data).decode(errors="replace"), ensure_ascii=False)
        return text + ("..." if shown < length else "")


class Vec(gdb.ValuePrinter):
    def __init__(self, value):
        element = value.type.strip_typedefs().template_argument(0)
        self._pointer, self._length = elements(value, element)

    def to_string(self):
        return f"Vec({self._length})"

    def display_hint(self):
        return "array"

    def num_children(self):
        return min(self._length, MAX_ELEMENTS)

    def child(self, index):
        return str(index), (self._pointer + index).dereference()

    def children(self):
        return map(self.child, range(self.num_children()))


class Variant(gdb.ValuePrinter):
    def __init__(self, name):
        self._name = name

    def to_string(self):
        return self._name


class VariantWithFields(Variant):
    def __init__(self, name, value):
        super().__init__(name)
        self._value = value

    def children(self):
        for field in self._value.type.fields():
            yield field.name.removeprefix("__"), self._value[field]


def rust_printer(value):
    type = value.type.strip_typedefs()
    if type.code != gdb.TYPE_CODE_STRUCT or "::" not in (type.tag or "") or value.is_optimized_out:
        return None
    if type.tag == "alloc::string::String":
        return String(value)
    if type.tag.startswith("alloc::vec::Vec<"):
        return Vec(value)
    # gdb shows an enum as its unnamed discriminant, followed by the variant that it selects.
    fields = type.fields()
    if len(fields) == 2 and fields[0].artificial and not fields[0].name:
        name, variant = fields[1].name, value[fields[1]]
        return VariantWithFields(name, variant) if variant.type.fields() else Variant(name)
    return None


def preview(value, depth=PREVIEW_DEPTH):
    """One line, such as `Some("x")` or `{id: 7, items: Vec(2) [1, 2]}`."""
    printer = gdb.printing.make_visualizer(value)
    if isinstance(printer, gdb.printing.NoOpStringPrinter):
        # Unlike the printer, this ends a C string at its NUL.
        return value.format_string(address=False) or value.format_string()
    head = str(printer.to_string())
    if isinstance(printer, gdb.printing.NoOpPointerReferencePrinter):
        with contextlib.suppress(gdb.error):
            target = value.referenced_value()
            if depth > 0 and target.type.strip_typedefs().code == gdb.TYPE_CODE_STRUCT:
                return f"{head} {preview(target, depth - 1)}"
        return head
    if not hasattr(printer, "children"):
        return head
    if depth == 0:
        return head or "{...}"
    children = list(itertools.islice(printer.children(), PREVIEW_ELEMENTS + 1))
    numbered = all(str(name).removeprefix("__").isdigit() for name, _ in children)
    parts = [
        ("" if numbered else f"{name}: ") + preview(child, depth - 1)
        for name, child in children[:PREVIEW_ELEMENTS]
    ]
    body = ", ".join(parts + ["..."] * (len(children) - len(parts)))
    if hasattr(printer, "display_hint") and printer.display_hint() == "array":
        return f"{head} [{body}]".lstrip()
    return f"{head}({body})" if numbered else f"{head} {{{body}}}".lstrip()


def to_object(self, plain=VariableReference.to_object):
    """Also keeps one unreadable variable from failing the request for all its siblings."""
    result = {"name": str(self.name), "variablesReference": 0}
    try:
        result = plain(self)
        result[self.result_name] = preview(self.value)
    except (gdb.error, UnicodeError) as error:
        result[self.result_name] = result.get(self.result_name) or f"<{error}>"
    return result


gdb.pretty_printers.append(rust_printer)
VariableReference.to_object = to_object
