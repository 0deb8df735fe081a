"""Reads a workload's folder, without kopt."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from syntax import Names, Unsupported, evaluate, split

# NumPy's names, and `bfloat16`.
TYPES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "bfloat16": "bfloat16",
    "bool": "bool",
    "int": "int32",
    "unsigned": "uint32",
    "unsigned int": "uint32",
    "unsigned char": "uint8",
    "long long": "int64",
    "size_t": "uint64",
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


def type_named(name: str) -> str:
    if name not in TYPES:
        raise Unsupported(f"the type `{name}`")
    return TYPES[name]


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str
    is_output: bool
    fields: dict[str, Any]

    @property
    def is_float(self) -> bool:
        return "float" in self.type

    @property
    def fill(self) -> str | None:
        fill: str | None = self.fields.get("fill", None if self.is_output else "normal(0, 1)")
        return fill

    def shape(self, scalars: Names) -> list[int]:
        return [evaluate(size, scalars) for size in self.fields["shape"]]

    def strides(self, scalars: Names) -> list[int]:
        shape = self.shape(scalars)
        dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return [evaluate(stride, scalars) for stride in self.fields.get("strides", dense)]

    def span(self, scalars: Names) -> int:
        """The number of elements from the first to the last, with the gaps."""
        shape = self.shape(scalars)
        steps = zip(shape, self.strides(scalars), strict=True)
        return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in steps)


class Workload:
    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_text())["workload"]
        if not config.get("reference", "").endswith(".cu") or "signature" not in config:
            raise Unsupported("no plain CUDA reference")
        cases = json.loads((folder / config["input_cases"]).read_text())
        self.reference = (folder / config["reference"]).read_text()
        self.setup = (folder / cases["setup"]).read_text() if "setup" in cases else None
        self.canonical = (folder / cases["canonical"]).read_text() if "canonical" in cases else None
        self.ranges: dict[str, dict[str, float]] = cases.get("ranges", {})
        self.constraints: list[str] = cases.get("constraints", [])
        self.cases: list[dict[str, float]] = [case.get("scalars", {}) for case in cases["cases"]]
        self.tensors: list[Tensor] = []
        self.floats: set[str] = set()
        for parameter in split(config["signature"].split("(", 1)[1].rsplit(")", 1)[0]):
            *words, name = re.findall(r"\w+", parameter.replace("__restrict__", ""))
            element = type_named(" ".join(word for word in words if word != "const"))
            if "*" in parameter:
                self.tensors.append(Tensor(name, element, "const" not in words, cases["tensors"][name]))
            elif "float" in element:
                self.floats.add(name)

    def elements(self, scalars: Names) -> int:
        return sum(tensor.span(scalars) for tensor in self.tensors)
