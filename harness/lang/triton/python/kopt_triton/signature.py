"""Tells Triton of an entry's arguments, as its own launcher would."""

from dataclasses import dataclass, field
from typing import Any

from .errors import Refused

# Triton's name for each of kopt's types.
TYPES = {
    "bool": "u1",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"fp{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16",
    "float8_e4m3": "fp8e4nv",
    "float8_e5m2": "fp8e5",
}
DTYPES = {"i1": "bool"} | {theirs: ours for ours, theirs in TYPES.items()}
WORDS = {"None": None, "True": True, "False": False}

# One of the `entries` of a `Unit`, or one of its arguments. See `harness/spec/plan/entry.rs`.
Json = dict[str, Any]


@dataclass
class Signature:
    """The last three arguments of `ASTSource`."""

    types: dict[str, str] = field(default_factory=dict)
    constants: dict[tuple[int], object] = field(default_factory=dict)
    hints: dict[tuple[int], list[list[object]]] = field(default_factory=dict)


def constant(text: str) -> int | float | None:
    return WORDS[text] if text in WORDS else int(text) if text.lstrip("-").isdigit() else float(text)


def signature_of(function: Any, entry: Json) -> Signature:
    signature = Signature()
    for at, parameter in enumerate(function.params):
        if at >= len(entry["arguments"]):
            # Nothing can change a default, so it is compiled in.
            signature.types[parameter.name], signature.constants[(at,)] = "constexpr", parameter.default
            continue
        argument = entry["arguments"][at]
        if argument["kind"] == "constant" and is_compiled_in(argument, parameter):
            signature.types[parameter.name] = "constexpr"
            signature.constants[(at,)] = constant(argument["value"])
            continue
        kind = signature.types[parameter.name] = type_of(argument, parameter, entry["function"])
        is_hinted = not (parameter.do_not_specialize or parameter.do_not_specialize_on_alignment)
        if argument.get("aligned") and is_hinted and not kind.startswith(("fp", "bf", "u1")):
            signature.hints[(at,)] = [["tt.divisibility", 16]]
    return signature


def is_compiled_in(argument: Json, parameter: Any) -> bool:
    """All are but a 1, for a parameter that has a type or is not to be specialized."""
    is_free = not (parameter.annotation_type or parameter.do_not_specialize)
    return bool(parameter.is_constexpr or argument["value"] != "1" or is_free)


def type_of(argument: Json, parameter: Any, function: str) -> str:
    dtype, annotated = TYPES[argument.get("dtype", "int32")], str(parameter.annotation_type)
    is_pointer = argument["kind"] == "pointer"
    if parameter.is_constexpr or (annotated and annotated.startswith("*") != is_pointer):
        reason = f"is annotated `{parameter.annotation}`, but the launch gives it a {argument['kind']}"
        raise Refused(f"the parameter `{parameter.name}` of `{function}` {reason}")
    if argument["kind"] == "descriptor":
        return f"tensordesc<{dtype}{argument['block']}>"
    return annotated or (("*k" if parameter.is_const else "*") if is_pointer else "") + dtype
