"""Derives a workload's signature and cases from a Python file, with no memory for its tensors."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils.flop_counter import FlopCounterMode

from . import Refusal
from .effects import NoChance, Writes
from .exchange import CUDA_NAMES, memory_of
from .fills import Fill, Fills
from .operation import Operation, Script, everything_on, outputs_of, without_memory

# Up to here, tensors that no fill describes are made for real and kept as files.
REAL_BYTES = 256 << 20
# A smaller example is only checked, if there is a larger one to time.
TIMED_BYTES = 4 << 20

Tensors = dict[str, Tensor]


class Examples:
    """The file's model and example inputs, with no memory for their tensors, and how each was drawn."""

    def __init__(self, script: Script) -> None:
        with Fills() as self.fills:
            model, self.arguments = without_memory(script.model), without_memory(script.examples)
        self.script, self.operation = script, Operation(model, self.arguments[0])
        self.first = self.operation.tensors(self.arguments[0])

    def needs_file(self, name: str) -> bool:
        fill = self.fills.of(self.first[name])
        return fill is None or not fill.exact

    def beyond_files(self) -> list[str]:
        """The tensors that no fill describes, and that are too large to keep."""
        held = self.operation.held
        given = sum(each.nbytes for each in pytree.tree_leaves(self.arguments) if isinstance(each, Tensor))
        weights = size_of(held) * len(self.arguments)
        large = (name for name in self.first if (weights if name in held else given) > REAL_BYTES)
        return [name for name in large if self.needs_file(name)]


def size_of(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


class Real:
    """The file's tensors with their values, made when they are first needed."""

    def __init__(self, script: Script, operation: Operation) -> None:
        self.script, self.operation = script, operation
        self.made: dict[int | None, Tensors] = {}

    def tensor(self, name: str, case: int) -> Tensor:
        key = None if name in self.operation.held else case
        if key not in self.made:
            torch.manual_seed(0)
            with everything_on("cpu"):
                if key is None:
                    self.made[key] = Operation(self.script.model(), self.example()).held
                else:
                    self.made[key] = self.operation.tensors(self.script.examples()[case])
        return self.made[key][name].detach().contiguous()

    def example(self) -> list[Any]:
        return without_memory(self.script.inputs)


def run(file: Examples, tensors: Tensors, device: str) -> tuple[list[Tensor], int]:
    """The outputs, and the arithmetic of any products and convolutions."""
    model = file.operation.model
    arguments = file.operation.bind({name: tensor.detach().to(device) for name, tensor in tensors.items()})
    with torch.no_grad(), everything_on(device), NoChance(), FlopCounterMode(display=False) as counter:
        with Writes(model, arguments, file.script.tensors()).watching():
            result = model(*arguments)
        return outputs_of(result), counter.get_total_flops()


def shapes(cases: list[Tensors], inputs: int, operation: Operation) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each tensor's shape, and each scalar's values. Extents that vary together are one scalar."""
    scalars: dict[tuple[int, ...], str] = {}
    found, is_free = {}, True
    for position, name in enumerate(cases[0]):
        if len({(case[name].dim(), case[name].dtype) for case in cases}) > 1:
            raise Refusal(f"`{name}` differs in rank or type between examples\nhelp: vary only sizes")
        extents = list(zip(*(case[name].shape for case in cases), strict=True))
        for values in extents:
            if len(set(values)) > 1 and values not in scalars:
                scalars[values] = operation.name(f"n{len(scalars)}")
                is_free &= position < inputs
        found[name] = [scalars.get(values, values[0]) for values in extents]
    named = {name: values for values, name in scalars.items()}
    return found, {"values": named, "is_free": is_free}


def describe(source: str, folder: str) -> dict[str, Any]:
    script = Script(source, "reference.py")
    file = Examples(script)
    operation, model, beyond_files = file.operation, file.operation.model, file.beyond_files()
    inputs, real = [operation.tensors(example) for example in file.arguments], Real(script, operation)
    if not inputs[0]:
        raise Refusal("it takes no tensor\nhelp: return at least one from `get_inputs`")

    cases, flops = [], []
    for number, tensors in enumerate(inputs):
        try:
            outputs, count = run(file, tensors, "meta")
        except (RuntimeError, NotImplementedError):
            if size_of(tensors) > REAL_BYTES:
                raise
            outputs, count = run(file, {name: real.tensor(name, number) for name in tensors}, "cpu")
        names = ["out"] if len(outputs) == 1 else [f"out{place}" for place in range(len(outputs))]
        cases.append(tensors | dict(zip(names, outputs, strict=True)))
        flops.append(count)
    for name, tensor in cases[0].items():
        if tensor.dtype not in CUDA_NAMES:
            raise Refusal(
                f"`{name}` is {tensor.dtype}, which kopt lacks\nhelp: use a real float or integer type"
            )

    shape_of, scalars = shapes(cases, len(inputs[0]), operation)
    specs: dict[str, Any] = {name: {"shape": shape} for name, shape in shape_of.items()}
    files: list[dict[str, str]] = [{} for _ in cases]
    for name, tensor in inputs[0].items():
        is_held, fill = name in operation.held, file.fills.of(tensor)
        if file.needs_file(name) and name not in beyond_files:
            for number, named in enumerate(files):
                named[name], values = f"{name}-{number}.bin", real.tensor(name, number)
                Path(folder, named[name]).write_bytes(memory_of(values))
        else:
            guess = (
                Fill("uniform", (0.5, 1.5), False)
                if tensor.is_floating_point()
                else Fill("integers", (0, 2), False)
            )
            fill = fill or guess
            specs[name]["fill"] = str(fill.varied() if is_held and tensor.is_floating_point() else fill)
        # A buffer, such as a variance or a mask, often has a domain.
        if is_held and not isinstance(tensor, torch.nn.Parameter):
            specs[name]["probe"] = False

    pointers = (
        f"{'const ' * (name in inputs[0])}{CUDA_NAMES[each.dtype]}* {name}" for name, each in cases[0].items()
    )
    sizes = (
        f"{'int' if max(values) < 2**31 else 'long long'} {name}"
        for name, values in scalars["values"].items()
    )
    largest = max(map(size_of, cases))
    listed = [
        {
            "purpose": "correctness" if size_of(case) < min(TIMED_BYTES, largest) else "performance",
            "scalars": {name: values[number] for name, values in scalars["values"].items()},
            "files": files[number],
            "size_summary": ", ".join(
                f"{name} {'×'.join(map(str, case[name].shape)) or 'scalar'}" for name in list(inputs[0])[:3]
            ),
        }
        for number, case in enumerate(cases)
    ]
    problem = {"signature": f"void op({', '.join([*pointers, *sizes])})", "tensors": specs, "cases": listed}
    if scalars["is_free"] and not any(files):
        problem["ranges"] = {
            name: {"min": min(values), "max": max(values), "multiple_of": math.gcd(16, *values)}
            for name, values in scalars["values"].items()
        }
    if any(flops):
        problem["flops"] = by_case(flops, listed)
    summary = (
        model.__doc__ if hasattr(script.module, "Model") else model.forward.__doc__
    ) or script.module.__doc__
    paths = [f"`{name}` is `{slot.path}`" for slot, name in operation.slots if isinstance(name, str)]
    description = (
        " ".join((summary or "").strip().split("\n\n")[0].split()) or "What the PyTorch reference computes."
    )
    description += (
        " All tensors are contiguous and row-major." + f" In the model, {', '.join(paths)}." * bool(paths)
    )
    if any(slot.is_statistic for slot, _ in operation.slots) and model.training:
        description += " The model is in training mode, so normalization uses the batch's own statistics."
    description += " Dropout is off." * bool(operation.dropouts)
    return {"description": description, "cases": problem}


def by_case(values: list[int], cases: list[dict[str, Any]]) -> str:
    """An expression that gives each case its value."""
    tests = (
        " && ".join(f"{name} == {size}" for name, size in case["scalars"].items()) or "1" for case in cases
    )
    return "".join(f"{test} ? {value} : " for test, value in zip(tests, values[:-1], strict=False)) + str(
        values[-1]
    )
