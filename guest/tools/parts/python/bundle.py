"""usage: bundle.py PYDEVD DIRECTORY

Packs pydevd and our modules for the importer in the usher's boot.py: as `source` for any Python, and
as bytecode for this one. A bundle maps a module's name to its path and the pieces to run.
"""

import ast
import importlib.util
import marshal
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The modules' files seem to lie here.
ROOT = "/<grapnel>/"
# Compiling takes some 100 times the source's size in memory, and holds the GIL.
PIECE_BYTES = 16 << 10
FUTURE = "from __future__ import annotations\n"

WANTED = re.compile(
    r"(pydevd(_file_utils|_tracing)?|(_pydev|_pydevd)_bundle/.*|pydevd_plugins/.*|_pydevd_sys_monitoring/.*|(_pydevd_frame_eval|pydev_ipython)/(__init__|pydevd_frame_eval_main))\.py"
)
UNWANTED = re.compile(
    r"cython|ipython_console|_jy_|__main__|pydev_umd|pydev_monkey_qt|pydevd_gevent|bytecode_utils"
)

SETTINGS = {
    "PYDEVD_USE_CYTHON": "no",
    "PYDEVD_DISABLE_FILE_VALIDATION": "1",
    "PYDEVD_APPLY_PATCHING_TO_HIDE_PYDEVD_THREADS": "0",
}
EXTENSIONS = [
    (None, f"pydevd_plugins.extensions.types.pydevd_plugin_{name}_types", False)
    for name in ("numpy", "pandas")
]

# Patterns and their replacements, in the text that `ast.unparse` gives. Each must match.
EDITS: dict[str, dict[str, str]] = {
    # pydevd takes the process for its own. It is not.
    "pydevd": {
        r"^sys\.path\.insert\(0, this_dir\)$": "",
        r"^install_breakpointhook\(\)$": "",
        r"atexit\.register\(stoptrace\)": "pass",
        r"pydevd_tracing\.replace_sys_set_trace_func\(\)": "pass",
    },
    "_pydevd_bundle.pydevd_constants": {r"os\.getenv\(": f"{SETTINGS}.get("},
    "_pydev_bundle.pydev_log": {r"_debug_stream = sys\.stderr": "_debug_stream = NULL"},
    # Only features that we do not offer need these, which bring in a third of the standard library.
    "_pydev_bundle._pydev_saved_modules": {
        r"^with VerifyShadowedImport\('(xmlrpc|http).*\n.* as (\w+)\n.*": r"\2 = None",
    },
    "_pydev_bundle.pydev_imports": {r"^SimpleXMLRPCServer = .*": ""},
    "_pydevd_bundle.pydevd_comm": {
        r"^import pydevconsole$": "",
        r"^from \w+ import (pydevd_bytecode_utils)$": r"\1 = None",
    },
    "_pydev_bundle._pydev_completer": {r"^import pydevconsole$": "", r"pydevconsole\.IPYTHON": "False"},
    # There is no directory to search.
    "_pydevd_bundle.pydevd_extension_utils": {
        r"pkgutil\.walk_packages\(.*\)": str(EXTENSIONS),
        r"^import pkgutil$": "",
    },
    "pydevd_plugins": {r".*pkgutil.*": ""},
    "pydevd_plugins.extensions": {r".*pkgutil.*": ""},
    "pydevd_plugins.extensions.types": {r".*pkgutil.*": ""},
}


class WithoutProse(ast.NodeTransformer):
    """Drops docstrings, and the copy of DAP's specification that pydevd's schema holds."""

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        return ast.Pass() if isinstance(node.value, ast.Constant) else node

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        if ast.unparse(node.targets[0]) == "__props__" and isinstance(node.value, ast.Dict):
            node.value.values = [ast.Constant(None) for _ in node.value.values]
        return node


def edited(name: str, file: Path) -> str:
    source = ast.unparse(WithoutProse().visit(ast.parse(file.read_bytes()))).removeprefix("pass\n")
    for pattern, replacement in EDITS.get(name, {}).items():
        source, count = re.subn(pattern, replacement, source, flags=re.MULTILINE)
        if count == 0:
            sys.exit(f"{name} no longer has {pattern}")
    return source


def pieces(source: str) -> Iterator[str]:
    piece = start = FUTURE if FUTURE in source else ""
    for statement in ast.parse(source).body:
        piece += ast.unparse(statement) + "\n"
        if len(piece) > PIECE_BYTES:
            yield piece
            piece = start
    yield piece


def main(pydevd: Path, directory: Path) -> None:
    here = Path(__file__).parent
    files = {str(file.relative_to(pydevd)): file for file in pydevd.rglob("*.py")}
    files = {
        path: file for path, file in files.items() if WANTED.fullmatch(path) and not UNWANTED.search(path)
    }
    files |= {str(file.relative_to(here)): file for file in here.glob("grapnel_debugpy/*.py")}

    sources, bytecode = {}, {}
    for path, file in sorted(files.items()):
        name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        source = edited(name, file)
        sources[name] = (ROOT + path, list(pieces(source)))
        bytecode[name] = (ROOT + path, [marshal.dumps(compile(source, ROOT + path, "exec"))])
    # A directory without an __init__.py is a package too.
    for package in sorted({name.rpartition(".")[0] for name in sources} - {"", *sources}):
        sources[package] = bytecode[package] = (f"{ROOT}{package.replace('.', '/')}/__init__.py", [])

    directory.mkdir(parents=True, exist_ok=True)
    for name, bundle in {"source": sources, importlib.util.MAGIC_NUMBER.hex(): bytecode}.items():
        # Every Python reads this version of the format.
        (directory / name).write_bytes(marshal.dumps(bundle, 2))


main(*map(Path, sys.argv[1:]))
