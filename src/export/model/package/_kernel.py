"""One exported kernel, as an operator that can take a part's place in a graph."""

from __future__ import annotations

import functools
import importlib
import inspect

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ._notice import say

library = torch.library.Library(__package__, "DEF")


class Kernel:
    def __init__(self, name: str) -> None:
        export = importlib.import_module(f".kernels.{name}", __package__)
        export.set_strict()
        self.name, self.function, self.original = name, getattr(export, name), export._reference.function
        self.has_run = False

        workload, parameters = export._workload, list(inspect.signature(self.original).parameters)
        self.writes = sorted(parameters.index(workload.GIVEN[at].name) for at in workload.CHANGED)
        self.counts = len(parameters), len(workload.MADE)
        tensors = {each.name for each in workload.GIVEN}
        kinds = [
            f"Tensor(a{at}!)" if at in self.writes else "Tensor" if each in tensors else "SymInt"
            for at, each in enumerate(parameters)
        ]
        given = ", ".join(map(" ".join, zip(kinds, parameters)))
        made = "Tensor" if len(workload.MADE) == 1 else f"({', '.join(['Tensor'] * len(workload.MADE))})"
        # Now, and not when a graph needs it: code from Inductor's cache calls it with no graph in sight.
        library.define(f"{name}({given}) -> {made}", tags=[torch.Tag.needs_contiguous_strides])
        library.impl(name, self.run, "CompositeExplicitAutograd")
        self.operator = getattr(getattr(torch.ops, __package__), name).default
        torch.library.register_fake(self.operator, self.reference, lib=library)

    def reference(self, *arguments: object) -> object:
        return pytree.tree_map_only(Tensor, Tensor.contiguous, self.original(*arguments))

    def run(self, *arguments: object) -> object:
        try:
            made = self.function(*arguments)
        # Nothing was launched. A backward graph, which cannot be compiled anew for other sizes, gets here.
        except ValueError as error:
            say(f"{self.name} runs in eager PyTorch, because {reason_of(error)}")
            return self.reference(*arguments)
        self.has_run = True
        return made

    def refusal(self, fakes: list) -> str | None:
        """Why it does not serve such arguments. On symbolic sizes, its limits become the graph's guards."""
        mode = next(each.fake_mode for each in fakes if isinstance(each, Tensor))
        with mode, torch.no_grad():
            try:
                self.function(*fakes)
            except ValueError as error:
                return reason_of(error)
        return None


def reason_of(error: ValueError) -> str:
    return str(error).split(", because ", 1)[-1]


# An operator can be defined only once.
kernel = functools.cache(Kernel)
