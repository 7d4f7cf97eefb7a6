"""A program to debug. It runs the function that each line of its input names, and prints the result."""

import builtins
import io
import os
import sys
import time


def add() -> int:
    total = 40  # marker: entry
    total += 2
    return total


def in_thread() -> int:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor() as pool:
        return pool.submit(add).result()


def in_child() -> int:
    import warnings

    warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    if os.fork() == 0:
        os._exit(add())
    return os.waitstatus_to_exitcode(os.wait()[1])


def fail() -> str:
    import traceback

    def divide(divisor: int) -> float:
        return 1 / divisor  # marker: fails

    try:
        divide(0)
    except ZeroDivisionError:
        traceback.print_exc(file=io.StringIO())
    return "failed"


def spin() -> str:
    print("spinning", flush=True)
    while not hasattr(builtins, "enough"):
        pass
    return "spun"


def hold_gil() -> str:
    import ctypes

    print("holding", flush=True)
    ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)
    return "released"


def sleep_in_c() -> int:
    """The seconds that were left when the sleep ended."""
    import ctypes

    print("sleeping", flush=True)
    return ctypes.CDLL(None).sleep(3)


def take_signals() -> str:
    import signal

    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
    return "ticking"


def forbid(call: int, action: int) -> int:
    import ctypes
    import struct

    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, call), (0x06, 0, 0, action), (0x06, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    no_new_privileges, set_seccomp, prctl = 38, 22, ctypes.CDLL(None).prctl
    return prctl(no_new_privileges, 1, 0, 0, 0) or prctl(
        set_seccomp, 2, struct.pack("HP", len(steps), ctypes.addressof(code))
    )


def die_for_mount() -> int:
    return forbid(165, 0x80000000)


def die_for_socket() -> int:
    return forbid(41, 0x80000000)


def traces() -> str:
    """All that a debugger could have left changed."""
    import _thread
    import threading

    tools = (
        [sys.monitoring.get_tool(0), sys.monitoring.get_local_events(0, add.__code__)]
        if sys.version_info >= (3, 12)
        else []
    )
    hooks = [
        sys.gettrace(),
        threading._trace_hook,
        sys.settrace,
        sys.breakpointhook,
        sys.excepthook,
        sys.stdout,
        sys.stderr,
    ]
    names = [
        len(vars(builtins)),
        len(globals().keys() - {"__warningregistry__"}),
        sys.path,
        len(os.environ),
        sys.dont_write_bytecode,
    ]
    threads = (
        [thread.name for thread in threading.enumerate()],
        threading.main_thread().ident == _thread.get_ident(),
    )
    return repr(
        [tools, hooks, names, threads, [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]]
    )


def has_debugger() -> bool:
    return "pydevd" in sys.modules


def main_thread() -> bool:
    import threading

    return threading.current_thread() is threading.main_thread() and threading.main_thread().is_alive()


def calls_per_ms() -> int:
    start = time.process_time()
    for _ in range(100_000):
        abs_of(-1)
    return round(100 / (time.process_time() - start))


def abs_of(number: int) -> int:
    return abs(number)


def main() -> None:
    print("ready", flush=True)
    for line in sys.stdin:
        print(globals()[line.strip()](), flush=True)


main()
