"""The first Python that runs in the function. It fetches the rest from the usher, and touches no file."""

from __future__ import annotations

import sys


class Importer:
    """Serves the modules of a bundle, each once."""

    def __init__(self, bundle: dict[str, tuple[str, list[str | bytes]]]) -> None:
        self.bundle = bundle

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in self.bundle:
            return None
        file, _ = self.bundle[name]
        spec = sys.modules["_frozen_importlib"].ModuleSpec(
            name, self, origin=file, is_package=file.endswith("/__init__.py")
        )
        spec.has_location = True
        return spec

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: object) -> None:
        import marshal

        file, pieces = self.bundle[module.__name__]
        for piece in pieces:
            code = (
                marshal.loads(piece)
                if isinstance(piece, bytes)
                else compile(piece, file, "exec", dont_inherit=True)
            )
            exec(code, vars(module))
        self.bundle.pop(module.__name__, None)


def receive(connection: object, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        count = connection.recv_into(rest)
        if count == 0:
            raise EOFError
        rest = rest[count:]
    return data


def load(connection: object) -> None:
    import marshal

    if "grapnel_debugpy" in sys.modules:
        return connection.sendall(b"loaded\n")
    if "pydevd" in sys.modules:
        raise RuntimeError("it has loaded a debugpy or pydevd of its own, so connect to that one")
    connection.sendall(sys.modules["_frozen_importlib_external"].MAGIC_NUMBER.hex().encode() + b"\n")
    size = int.from_bytes(receive(connection, 4), "little")
    sys.meta_path = [Importer(marshal.loads(receive(connection, size))), *sys.meta_path]


def boot(address: str, secret: bytes) -> None:
    import _signal
    import _socket

    # Our threads inherit this. They must take none of the function's signals, nor end it with SIGPIPE.
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    connection = _socket.socket(_socket.AF_UNIX)
    had_threading, was_sparing = "threading" in sys.modules, sys.dont_write_bytecode
    try:
        connection.setblocking(True)
        connection.connect(address)
        # If the usher has given up, anybody could have taken its address.
        if receive(connection, len(secret)) != secret:
            raise PermissionError
    except (OSError, EOFError):
        return connection.close()
    try:
        sys.dont_write_bytecode = True
        load(connection)
        from grapnel_debugpy.entry import start

        start(connection, had_threading)
    except Exception as error:
        cause = str(error) or repr(error)
        if isinstance(error, ModuleNotFoundError):
            cause = f"its Python lacks the standard module {error.name}, which debugpy needs; deploy a whole standard library"
        try:
            connection.sendall(b"!" + " ".join(cause.split()).encode(errors="replace") + b"\n")
        finally:
            connection.close()
    finally:
        sys.dont_write_bytecode = was_sparing
