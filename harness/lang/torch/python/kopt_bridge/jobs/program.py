"""Runs a user's program, with a function of kopt's started in each of its processes that imports PyTorch."""

import importlib
import json
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import Refusal, launch
from ..server import explain

LAST_BYTES = 2000
STARTUP = """import sys
sys.path.append({package!r})
from kopt_bridge.jobs.program import start
start({folder!r})
"""
NO_MODEL = (
    "the program ran no PyTorch model\n"
    "help: it must call an nn.Module that has parameters, or a function under torch.compile, "
    "in a Python that was started without -I, -E or -S"
)


def name_of(function: Callable[..., Any]) -> str:
    return f"{function.__module__}:{function.__name__}"


def named(name: str) -> Any:
    module, _, function = name.partition(":")
    return getattr(importlib.import_module(module), function)


class Answer:
    """How a function in the program's process gets a result back to kopt."""

    def __init__(self, folder: str) -> None:
        self.folder, self.given = folder, False

    def give(self, make: Callable[[], Any]) -> None:
        """Only the first call counts."""
        if self.given:
            return
        self.given = True
        try:
            answer = {"done": make()}
        except Exception as error:
            answer = {"failed": explain(error)}
        file = Path(self.folder, f"{os.getpid()}.part")
        file.write_text(json.dumps(answer), encoding="utf-8")
        file.replace(file.with_suffix(".answer"))

    def give_at_exit(self, make: Callable[[], Any]) -> None:
        """Not in a process that this one forks. Threads can then still be started, as compiling needs."""
        importlib.import_module("concurrent.futures.thread")
        importlib.import_module("concurrent.futures.process")
        own = os.getpid()
        threading._register_atexit(lambda: self.give(make) if os.getpid() == own else None)  # type: ignore[attr-defined]


def start(folder: str) -> None:
    asked = json.loads(Path(folder, "request.json").read_text(encoding="utf-8"))
    answer = Answer(folder)
    try:
        named(asked["function"])(answer, **asked["request"])
    except Exception as error:

        def fail(error: Exception = error) -> None:
            raise error

        answer.give(fail)
        raise SystemExit(1) from error


def run(job: dict[str, Any], function: Callable[..., None], /, **request: Any) -> list[Any]:
    """Calls `function(answer, **request)` before the program uses PyTorch. Returns each process's answer."""
    command = job["command"]
    if not Path(job["folder"]).is_dir():
        raise Refusal(
            f"the program's folder, {job['folder']}, is gone\nhelp: profile it again where it is now"
        )
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        asked = {"function": name_of(function), "request": request}
        Path(folder, "request.json").write_text(json.dumps(asked), encoding="utf-8")
        startup = STARTUP.format(package=str(Path(__file__).parents[2]), folder=folder)
        variables = launch.environment(startup, folder)
        try:
            status = subprocess.call(
                command, cwd=job["folder"], env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        except OSError as error:
            raise Refusal(
                f"cannot start `{command[0]}`: {error.strerror}\nhelp: give the command as you would run it,"
                " as in `kopt profile -- python train.py`"
            ) from error
        answers = [json.loads(file.read_bytes()) for file in sorted(Path(folder).glob("*.answer"))]
        ended = any(Path(folder).glob("*.ended"))
        log.seek(max(0, log.seek(0, os.SEEK_END) - LAST_BYTES))
        last = log.read().decode(errors="replace").strip()
    if status and not ended:
        failures = "".join(f"{each['failed']}\n" for each in answers[:1] if "failed" in each and not last)
        raise Refusal(
            f"the program failed, with status {status}. Its last output:\n{last}\n{failures}"
            "help: check that it runs by itself. It gets no input, and no variable that is named like a key"
        )
    for each in answers:
        if "failed" in each:
            raise Refusal(each["failed"])
    if not answers:
        raise Refusal(NO_MODEL)
    return [each["done"] for each in answers]


def end(answer: Answer) -> None:
    """Stops the program as `sys.exit` would. Whatever status it then has is no failure."""
    Path(answer.folder, f"{os.getpid()}.ended").touch()
    raise SystemExit(0)
