"""gdb's part in saving and opening core dumps."""

import gdb
from gdb.dap import events
from gdb.dap.server import request, send_event
from gdb.dap.startup import DAPException

# In the order of the kernel's user_regs_struct.
REGISTERS: list[str] = (
    "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax "
    "rip cs eflags rsp ss fs_base gs_base ds es fs gs"
).split()


@request("grapnel/registers")
def registers(**_: object) -> dict[str, list]:
    """The thread that stopped comes first, which is where gdb starts in a core."""
    selected = gdb.selected_thread()
    threads = []
    for thread in sorted(selected.inferior.threads(), key=lambda t: (t != selected, t.num)):
        thread.switch()
        frame = gdb.newest_frame()
        threads.append([thread.ptid[1], [int(frame.read_register(name)) % 2**64 for name in REGISTERS]])
    selected.switch()
    return {"threads": threads}


def quoted(path: str) -> str:
    """The guest named the program, and gdb would run a second line as a command."""
    if "\n" in path:
        raise DAPException("gdb cannot open a path with a line break")
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"'


@request("grapnel/openCore")
def open_core(*, core: str, root: str, program: str, symbols: str, **_: object) -> None:
    gdb.set_parameter("sysroot", root)
    gdb.execute(f"file {quoted(program)}", to_string=True)
    if symbols != program:
        gdb.current_progspace().objfiles()[0].add_separate_debug_file(symbols)
    gdb.execute(f"core-file {quoted(core)}", to_string=True)
    # gdb takes the threads that it has just found for running ones.
    events.inferior_running = False
    stop = {"reason": "core dump", "threadId": gdb.selected_thread().global_num, "allThreadsStopped": True}
    send_event("stopped", stop)
