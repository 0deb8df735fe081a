"""Makes a kernel file of a user's own Triton file. It needs no Triton, and runs none of that file.

The request is one JSON object on stdin, and so is the answer on stdout.
"""

from __future__ import annotations

import ast
import dataclasses
import io
import json
import re
import sys
import tokenize
from pathlib import Path
from typing import Any

from configurations import statements
from device_code import JIT, DeviceCode, decorator_path, definition
from host_code import HostCode, text_of
from parameters import check_launch, overridden
from plain import is_plain
from reader import Reader
from values import Module, Refusal
from writing import text_of_function

#: `narrow.rs` reads both.
HOST, OWN = "# host: ", "# own: "


def commented(mark: str, text: str) -> str:
    return "\n".join((mark + line).rstrip() for line in text.split("\n") if line.strip())


def licence(module: Module) -> str:
    """The words at the top of a file, if they are of its rights."""
    comments = module.lines[: module.tree.body[0].lineno - 1]
    text = "\n".join([*(line.lstrip("# ") for line in comments), ast.get_docstring(module.tree) or ""])
    words = "\n".join(line for line in text.split("\n") if "kopt:" not in line)
    return commented("# ", words) if re.search("licen[cs]e|copyright", words, re.IGNORECASE) else ""


def plan_of(text: str) -> dict[int, str]:
    """The plan's lines, by their numbers. One that is in a string is none."""
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    comments = (each for each in tokens if each.type == tokenize.COMMENT)
    return {each.start[0]: each.string for each in comments if re.match(r"\s*#\s*kopt:", each.line)}


def gather(host: HostCode, kernels: list[str], must_all_fit: bool) -> tuple[DeviceCode, list[str]]:
    """A kernel that cannot be taken is left out, unless the user means it."""
    code, refusals = DeviceCode(host.reader), []
    kept: list[str] = []
    for name in kernels:
        trial = DeviceCode(
            host.reader, *(getattr(code, each.name).copy() for each in dataclasses.fields(code)[1:])
        )
        try:
            trial.add_kernel(name, host.module)
        except Refusal as refusal:
            refusals.append(refusal)
            code.notices.append(f"`{name}` is left out, since {str(refusal).splitlines()[0]}")
        else:
            code, kept = trial, [*kept, name]
    if refusals and (must_all_fit or not kept):
        raise refusals[0]
    if not kept:
        raise Refusal("it has no kernel at its top level\nhelp: move it out of its function or class")
    return code, kept


def check_launchers(host: HostCode, kernels: list[str], request: dict[str, Any], notices: list[str]) -> None:
    """A plan launches only kernels, so whatever PyTorch computes around them is lost."""
    named = [each for name in request["functions"] for each in host.named(name)]
    call = host.computing_call(host.reached(named) if named else host.launchers(kernels))
    if call and named and request["is_reference"]:
        raise Refusal(
            f"its launcher has PyTorch do some of the work, with {call}, which the kernels would lack\n"
            "help: name the kernel with --function, or give the operation in PyTorch as --reference"
        )
    if call:
        notices.append(
            f"a launcher has PyTorch do some of the work, with {call}; kopt takes only the kernels"
        )


def convert(request: dict[str, Any]) -> dict[str, Any] | None:
    if request["may_stay"] and is_plain(request["text"]):
        return None
    file = Path(request["file"]).resolve()
    reader = Reader(file, [Path(folder).resolve() for folder in request["folders"]])
    host = HostCode(reader, reader.read(file, request["text"]))
    wanted = [name for name in request["launched"] if name in host.jitted] or request["functions"]
    code, kernels = gather(host, host.kernels(wanted), bool(wanted))
    check_launchers(host, kernels, request, code.notices)

    modules = list(dict.fromkeys([host.module, *(each.module for each in code.functions.values())]))
    if modules[1:]:
        code.notices.append(
            f"it includes what it imports from {', '.join(each.file.name for each in modules[1:])}"
        )
    head = [
        *map(licence, modules),
        "\n".join(plan_of(request["text"]).values()),
        "\n".join(code.imports.values()),
        "\n".join(code.constants.values()),
    ]
    blocks, taken = ["\n\n".join(filter(None, head))], set(code.constants)
    for name in sorted(code.functions, key=lambda name: name in kernels):
        function = code.functions[name]
        decorators = definition(function).decorator_list
        others = [each for each in decorators if decorator_path(reader, function, each) not in JIT]
        lines = [commented(HOST, text_of(each, function.module)) for each in others]
        is_lost = reader.doubts.has_lost_any(function.configs)
        lines += [OWN + each for each in statements(function, is_lost, taken, code.notices)]
        needed = overridden(reader, function, name, host.module) if name in kernels else {}
        if name in request["launched"]:
            check_launch(name, request["launched"][name], needed)
        text = text_of_function(code, name, required=max(needed, default=-1) + 1)
        plan = plan_of(text)
        body = [line for number, line in enumerate(text.split("\n"), 1) if number not in plan]
        blocks.append("\n".join(lines + body))
    blocks += [commented(HOST, text) for text in host.quoted(kernels)]
    files = [str(each) for each in reader.modules if each != file]
    return {
        "text": "\n\n\n".join(blocks) + "\n",
        "notices": list(dict.fromkeys(code.notices)),
        "files": files,
    }


def main() -> None:
    try:
        answer = {"Ok": convert(json.load(sys.stdin.buffer))}
    except Refusal as refusal:
        print(json.dumps({"Err": str(refusal)}))
    except (RecursionError, MemoryError):
        print(
            json.dumps(
                {"Err": "it is nested too deeply to read\nhelp: move the kernels to a file of their own"}
            )
        )
    else:
        print(json.dumps(answer))


if __name__ == "__main__":
    main()
