"""One graph at one set of sizes: what its parts take in time, and what their arguments really hold."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx
from torch._inductor.utils import clone_preserve_strides

from ..parts import Part, example
from .compiler import Graph
from .kernels import kernel_ms

# In the names of the operators that multiply by their second argument.
PRODUCTS = ("mm.", "convolution", "attention")


@dataclass
class Use:
    """One place where a graph has a part."""

    part: Part
    ms: float
    # These stay empty if the graph's values could not be had.
    example: dict[str, Any] = field(default_factory=dict)
    flops: int = 0
    bytes: int = 0
    dtype: torch.dtype = torch.float32
    shape: list[int] = field(default_factory=list)


@dataclass(eq=False)
class Sample:
    graph: Graph
    sizes: tuple[int, ...]
    device: torch.device
    ms: float = 0.0
    uses: list[Use] = field(default_factory=list)
    # With those at sizes near these.
    calls: int = 0
    greatest: tuple[int, ...] = ()

    def count(self, sizes: tuple[int, ...]) -> None:
        self.calls, self.greatest = self.calls + 1, max(self.greatest, sizes, key=sum)


class Values(fx.Interpreter):
    """Runs the graph one operator at a time, and shows each part its arguments as soon as it has them all."""

    def __init__(self, graph: Graph, uses: list[Use]) -> None:
        super().__init__(graph.module)
        self.extra_traceback = False
        self.held: dict[int, dict[fx.Node, Any]] = defaultdict(dict)
        self.takers: dict[fx.Node, list[Use]] = defaultdict(list)
        self.givers = {use.part.outputs[0]: use for use in uses if use.part.outputs}
        for use in uses:
            for node in nodes_of(use.part):
                self.takers[node].append(use)

    def run_node(self, node: fx.Node) -> Any:
        value = super().run_node(node)
        if node in self.givers:
            self.givers[node].shape = list(value.shape)
        for use in self.takers.get(node, ()):
            self.held[id(use)][node] = value
            if len(self.held[id(use)]) == len(nodes_of(use.part)):
                describe(use, self.held.pop(id(use)))
        return value


def nodes_of(part: Part) -> set[fx.Node]:
    return {each for each in part.inputs if isinstance(each, fx.Node)}


def describe(use: Use, values: dict[fx.Node, Any]) -> None:
    arguments = use.part.arguments(
        [values[each] if isinstance(each, fx.Node) else each for each in use.part.inputs]
    )
    use.flops, use.bytes = use.part.cost(arguments)
    products = (node for node in use.part.nodes if any(word in str(node.target) for word in PRODUCTS))
    use.dtype = next((node.args[1].meta["val"].dtype for node in products), use.dtype)
    use.example = example(arguments)


def take(graph: Graph, sizes: tuple[int, ...], inputs: list[Any]) -> Sample:
    """It changes neither the inputs nor the random state, so the job goes on as it would have."""
    cards = sorted({each.device.index for each in inputs if isinstance(each, Tensor) and each.is_cuda})
    sample = Sample(graph, sizes, torch.device("cuda", cards[0]) if cards else torch.device("cpu"))

    def private() -> list[Any]:
        """Compiled code takes its inputs to be aligned, as a copy is."""
        return [
            clone_preserve_strides(each) if at in graph.written else aligned(each)
            for at, each in enumerate(inputs)
        ]

    try:
        with torch.no_grad(), torch.random.fork_rng(cards):
            times, by_node = kernel_ms(graph.run, private, bool(cards)), defaultdict[str, float](float)
            for number, shares in enumerate(graph.kernels):
                for name, share in shares.items():
                    by_node[name] += share * times.get(number, 0.0)
            sample.ms = sum(times.values())
            # Two parts may both have a cast, whose time counts once.
            sample.uses = [
                Use(part, sum(by_node.pop(node.name, 0.0) for node in part.nodes)) for part in graph.parts
            ]
            Values(graph, sample.uses).run(*private())
    except Exception as error:
        if "CUDA error" in str(error):
            raise
        graph.fault = f"could not be run again to be measured ({type(error).__name__}: {error})"
    return sample


def aligned(value: Any) -> Any:
    is_off = isinstance(value, Tensor) and value.is_cuda and value.data_ptr() % 16
    return value.clone() if is_off else value
