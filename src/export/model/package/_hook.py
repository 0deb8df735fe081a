"""The pass that Inductor runs on each graph, for inference, forward and backward alike."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch._inductor import config, custom_graph_pass
from torch._inductor.runtime.cache_dir_utils import cache_dir
from torch.fx import Graph

from . import _contents, _parts, _sizes
from ._kernel import kernel
from ._notice import say, unhooked

DYNAMIC_MASK = (
    "attention keeps its mask, because a size of that has changed and so is dynamic\n"
    "help: pad to one size, or compile for each with dynamic=False"
)


class Pass(custom_graph_pass.CustomGraphPass):
    """Inductor copies it, so it holds only the kernels' names. `then` is a pass of the program's own."""

    def __init__(self, names: Iterable[str], then: Callable[[Graph], None] | None = None) -> None:
        self.names, self.then = sorted(names), then
        self.keys = {_contents.KEYS[name]: kernel(name).name for name in self.names if name != _parts.MASKS}
        self.digest = _contents.digest()
        # Code that was cached after a failure is plain, and a later process would not know.
        self.failure = Path(cache_dir(), f"{self.digest}-{torch.__version__}.txt")
        if self.failure.exists():
            say(self.failure.read_text(encoding="utf-8"))

    def uuid(self) -> object:
        """Inductor's caches take this for all that the pass does. With None they are not used."""
        theirs = getattr(self.then, "uuid", lambda: None)() if self.then else "alone"
        return theirs and (self.digest, self.wanted(), theirs)

    def wanted(self) -> list[str]:
        if _contents.NEEDS_CUDA_GRAPHS and not config.triton.cudagraphs:
            say(f'plain torch.compile is used, because the kernels gain only with mode="{_contents.MODE}"')
            return []
        return self.names

    def __call__(self, graph: Graph) -> None:
        if self.wanted():
            before = copy.deepcopy(graph)
            try:
                self.patch(graph)
            # What is private to PyTorch may break in any way.
            except Exception as error:
                restore(graph, before)
                with contextlib.suppress(OSError):
                    self.failure.write_text(unhooked(error), encoding="utf-8")
        if self.then:
            self.then(graph)

    def patch(self, graph: Graph) -> None:
        for part in _parts.cut(graph):
            if part.key not in self.keys:
                continue
            own = kernel(self.keys[part.key])
            if (own.counts, own.writes) != ((len(part.inputs), len(part.outputs)), sorted(part.writes)):
                say(f"{own.name} is left out, because its workload no longer has the part's arguments")
            elif reason := _sizes.refusal(own, part.fakes(), graph):
                say(f"the compiler's code is used for a call of {own.name}, because {reason}")
            else:
                _parts.replace(graph, part, own.operator)
        if _parts.MASKS in self.names:
            _parts.drop_masks(graph)
            if _parts.has_dynamic_mask(graph):
                say(DYNAMIC_MASK)


class JointPass(Pass):
    """Runs while forward and backward are one graph. Later, the backward one may get its mask as an input."""

    def patch(self, graph: Graph) -> None:
        if _parts.has_backward(graph):
            _parts.drop_masks(graph)


class EarlyPass(Pass):
    """Runs before PyTorch chooses attention's kernel."""

    def patch(self, graph: Graph) -> None:
        _parts.fill_masks(graph)


PASSES = {
    "post_grad_custom_pre_pass": Pass,
    "joint_custom_pre_pass": JointPass,
    "pre_grad_custom_pass": EarlyPass,
}


def restore(graph: Graph, before: Graph) -> None:
    for node in graph.nodes:
        node.args, node.kwargs = (), {}
    inputs = dict(zip(before.find_nodes(op="placeholder"), graph.find_nodes(op="placeholder")))
    for node in [each for each in graph.nodes if each.op not in ("placeholder", "output")]:
        graph.erase_node(node)
    with graph.inserting_before(graph.output_node()):
        graph.output_node().args = (graph.graph_copy(before, inputs),)


def joined(setting: str, names: list[str]) -> object:
    """A value for the setting that keeps the passes that it has."""
    present, kind = getattr(config, setting), PASSES[setting]
    if hasattr(custom_graph_pass, "get_custom_graph_passes"):
        others = custom_graph_pass.get_custom_graph_passes(present)
        return [kind(names), *(each for each in others if not isinstance(each, Pass))]
    return kind(names, present.then if isinstance(present, Pass) else present)


def settings(names: list[str] | None = None) -> dict[str, object]:
    """Inductor's, for these kernels or else all that the package has."""
    if names is None:
        names = [*_contents.KEYS, *[_parts.MASKS] * _contents.DROPS_MASKS]
    return {
        each: joined(each, names) for each, kind in PASSES.items() if kind is Pass or _parts.MASKS in names
    }


def install() -> None:
    for setting, value in settings().items():
        setattr(config, setting, value)
        # Newer releases keep a setting for each thread, and start a thread with the default.
        config._config[setting].default = value
