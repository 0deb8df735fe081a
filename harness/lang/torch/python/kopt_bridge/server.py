"""Answers requests, each a line of JSON on stdin, with a line of JSON on stdout."""

import contextlib
import importlib
import json
import os
import sys
import traceback
from typing import Any

from . import USER_FILES, Refusal, Unshared

# Each is a function of the module of that name, or of the one given.
COMMANDS = {
    "describe": "describe",
    "convert": "definition.convert",
    "review": "review",
    "answer": "oracle",
    "fit": "oracle",
    "find_model": "baseline",
    "time": "oracle",
    "profile": "profile",
    "patch": "patch",
}
# PyTorch's words where code asks for a GPU that it cannot have.
NO_GPU = ("not compiled with CUDA", "No CUDA GPUs", "no NVIDIA driver")


def explain(error: BaseException) -> str:
    """The error, with the last line of the user's file that led to it."""
    if isinstance(error, Refusal):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in USER_FILES]
    place = f"line {frames[-1].lineno}: " if frames else ""
    text = f"{place}{type(error).__name__}: {str(error).strip()[:1500]}"
    if frames and any(words in text for words in NO_GPU):
        text += "\nhelp: this PyTorch has no GPU, so take the device from an input, as in `.to(x.device)`"
    return text


def respond(request: dict[str, Any]) -> dict[str, Any]:
    try:
        importlib.import_module("torch")
    except ImportError as error:
        return {"unusable": f"it cannot import PyTorch ({error})"}
    command = request.pop("command")
    try:
        module = importlib.import_module(f".{COMMANDS[command]}", __package__)
        return {"done": getattr(module, command)(**request)}
    except Unshared as error:
        return {"unshared": str(error)}
    except (Exception, SystemExit) as error:
        # A failed assertion on the card leaves its context unusable. Older PyTorch has no type for that.
        return {"poisoned" if "CUDA error" in str(error) else "failed": explain(error)}


def serve() -> None:
    # The user's code may print or read, so the protocol keeps the two streams to itself.
    requests, responses = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.dont_write_bytecode = True
    # Before it is asked, which may be in a turn on the card. A failure shows again in `respond`.
    with contextlib.suppress(Exception):
        importlib.import_module("torch")
    for line in requests:
        print(json.dumps(respond(json.loads(line))), file=responses, flush=True)
