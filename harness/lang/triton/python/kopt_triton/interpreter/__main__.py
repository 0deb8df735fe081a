"""Opens the file that tensors pass through, gives up starting programs, and only then reads a kernel."""

import ctypes
import json
import os
import sys

from .server import serve

PR_SET_SECCOMP, SECCOMP_MODE_FILTER, STEP_BYTES = 22, 2, 8


class Filter(ctypes.Structure):
    _fields_ = [("steps", ctypes.c_ushort), ("code", ctypes.c_char_p)]


def confine(code: bytes) -> None:
    """It fails only on a system that cannot confine the emulator either, which kopt has reported."""
    if code:
        program = Filter(len(code) // STEP_BYTES, code)
        ctypes.CDLL(None).prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), ctypes.byref(program))


greeting = json.loads(sys.stdin.buffer.readline())
exchange = os.open(greeting["exchange"], os.O_RDWR)
confine(bytes(greeting["filter"]))
print(json.dumps("done"), flush=True)
serve(exchange)
