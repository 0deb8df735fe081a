"""Turns a file's text into its functions, once it has been screened."""

import linecache
import traceback
from typing import Any

from .errors import FILE, at_line
from .screen import normalized, screen


def load(source: str) -> dict[str, Any]:
    """The file's names. Raises `Refused`. A process holds one file, since Triton reads its text later."""
    source = normalized(source)
    tree = screen(source)
    linecache.cache[FILE] = (len(source), None, [line + "\n" for line in source.split("\n")], FILE)
    names: dict[str, Any] = {"__name__": "kernel"}
    try:
        exec(compile(tree, FILE, "exec"), names)
    except SyntaxError as error:
        raise at_line(source, error.lineno or 1, f"syntax error: {error.msg}") from None
    except Exception as error:
        lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_globals is names]
        raise at_line(source, lines[-1] if lines else 1, f"{type(error).__name__}: {error}") from None
    return names
