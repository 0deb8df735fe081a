"""The private hooks into Inductor: they catch each graph, mark its kernels and see its calls."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from .. import Refusal
from ..parts import Part, cut, is_of_attention, needless_masks, spread_masks
from .origins import TAG, hand_on, origins_of, shares_of


@dataclass(eq=False)
class Graph:
    # `inference`, `forward` or `backward`.
    stage: str
    module: Any = None
    parts: list[Part] = field(default_factory=list)
    # For each kernel, the share of its time that goes to each node, by the node's name.
    kernels: list[dict[str, float]] = field(default_factory=list)
    # Its code, without CUDA graphs, and the inputs that it writes.
    run: Any = None
    written: list[int] = field(default_factory=list)
    has_needless_mask: bool = False
    fault: str = ""

    def keep(self, module: fx.GraphModule, had_spread_mask: bool) -> None:
        """Inductor goes on to change the graph, so this takes a copy."""
        graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        graph.output(graph.graph_copy(module.graph, copies))
        for node, twin in copies.items():
            node.meta["custom"] = {**node.meta.get("custom", {}), TAG: twin.name}
        self.module = fx.GraphModule(module, graph)
        try:
            # A patch puts one attention kernel where such a mask has left products and a softmax.
            self.parts = [
                part
                for part in cut(graph)
                if not (
                    had_spread_mask and part.kind != "attention" and any(map(is_of_attention, part.nodes))
                )
            ]
            self.has_needless_mask = had_spread_mask or bool(needless_masks(graph))
        except Exception as error:
            self.fault = f"could not be cut into parts ({type(error).__name__}: {error})"


def without_cuda_graphs(call: Any) -> Any:
    """They are about to be put into the partitions of the object whose method this is."""
    owner = getattr(call, "__self__", None)
    return getattr(copy.copy(owner), call.__name__) if hasattr(owner, "partitions") else call


def frame_id() -> object:
    return torch._guards.CompileContext.current_compile_id()


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> Callable[[], None]:
    """`wrapper` takes the original, and then its arguments. Returns what undoes this."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))
    return lambda: setattr(owner, name, original)


def turn_off(config: Any, name: str) -> Callable[[], None]:
    """In every thread, whatever the program or its environment sets. Returns what undoes this."""
    entry = config._config[name]
    before, entry.env_value_force = entry.env_value_force, False
    return lambda: setattr(entry, "env_value_force", before)


class Hooks:
    """`on_call(graph, inputs, call)` makes each call of a compiled graph."""

    def __init__(self, on_compile: Callable[[], None], on_call: Callable[..., Any]) -> None:
        self.on_compile, self.on_call = on_compile, on_call
        self.compiling: list[Graph] = []
        # Dynamo's ids of the frames that have such a mask. A backward graph has that of its forward one.
        self.with_spread_mask: set[object] = set()

    def install(self, undo: Any) -> None:
        """`undo` is an ExitStack."""
        try:
            from torch._functorch import config as autograd_config
            from torch._inductor import compile_fx, config, output_code, scheduler

            undo.callback(wrap(compile_fx, "pre_grad_passes", self.look_at_masks))
            undo.callback(wrap(compile_fx, "fx_codegen_and_compile", self.compile))
            undo.callback(wrap(fx.Node, "replace_all_uses_with", hand_on))
            undo.callback(wrap(scheduler.Scheduler, "enter_context", self.mark))
            undo.callback(wrap(output_code.CompiledFxGraph, "__call__", self.call))
            # A cached graph would pass the hooks by, and one that overwrote its inputs could not run twice.
            for name in ("fx_graph_cache", "fx_graph_remote_cache"):
                undo.callback(turn_off(config, name))
            for name in ("enable_autograd_cache", "enable_remote_autograd_cache", "donated_buffer"):
                undo.callback(turn_off(autograd_config, name))
        except (ImportError, AttributeError, KeyError) as error:
            raise Refusal(
                f"PyTorch {torch.__version__} lacks a hook that profiling needs ({error})\n"
                "help: docs/models.md names the versions that work"
            ) from error
        torch._kopt_mark = None

    def look_at_masks(self, original: Any, module: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        if spread_masks(module.graph):
            self.with_spread_mask.add(frame_id())
        return original(module, *args, **kwargs)

    def compile(self, original: Any, module: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        from torch._inductor import config

        self.on_compile()
        stage = (
            "backward"
            if kwargs.get("is_backward")
            else "inference"
            if kwargs.get("is_inference")
            else "forward"
        )
        graph, own = Graph(stage), config.post_grad_custom_pre_pass

        def keep(given: fx.Graph) -> None:
            for each in own if isinstance(own, (list, tuple)) else filter(None, [own]):
                each(given)
            if given is module.graph:
                graph.keep(module, frame_id() in self.with_spread_mask)

        self.compiling.append(graph)
        try:
            with config.patch(post_grad_custom_pre_pass=keep):
                compiled = original(module, *args, **kwargs)
        finally:
            self.compiling.pop()
        if graph.module is not None and getattr(compiled, "current_callable", None):
            graph.run, graph.written = (
                without_cuda_graphs(compiled.current_callable),
                [*compiled.mutated_input_idxs],
            )
            compiled.kopt_graph = graph
        return compiled

    def mark(self, original: Any, scheduler: Any, scheduled: Any) -> None:
        """Writes a line before each kernel's launch, which does nothing unless the graph is being timed."""
        from torch._inductor.virtualized import V

        if self.compiling and not (V.graph.cpp_wrapper or V.graph.fx_wrapper):
            kernels = self.compiling[-1].kernels
            scheduler.flush()
            V.graph.wrapper_code.writeline(f"torch._kopt_mark and torch._kopt_mark({len(kernels)})")
            if not hasattr(scheduler, "kopt_libraries"):
                externs = (origins_of(each) for each in scheduler.nodes if each.is_extern())
                scheduler.kopt_libraries = {origins[-1] for origins in externs if origins}
            kernels.append(shares_of(scheduled, scheduler.kopt_libraries))
        original(scheduler, scheduled)

    def call(self, original: Any, compiled: Any, inputs: list[Any]) -> Any:
        if not hasattr(compiled, "kopt_graph"):
            return original(compiled, inputs)
        return self.on_call(compiled.kopt_graph, inputs, lambda: original(compiled, inputs))
