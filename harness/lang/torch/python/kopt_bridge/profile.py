"""Ranks a model's operations and chains by their time, and writes each as a PyTorch reference."""

import statistics
import time
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.fx import Interpreter, Node

from . import code, timing
from .graph import Region, Traced, kind_of, name_of

ROUNDS = 7


def example(tensor: Tensor) -> str:
    """An expression that draws values like these."""
    shape, dtype, values = list(tensor.shape), tensor.dtype, tensor.double()
    values = values[values.isfinite()] if values.isfinite().any() else values.new_zeros(1)
    least, most = values.min().item(), values.max().item()
    if not dtype.is_floating_point:
        return f"torch.randint({int(least)}, {int(most) + 1}, {shape}, dtype={dtype})"
    if least == most:
        least, most = (least / 2, 1.5 * least) if least else (-0.5, 0.5)
    elif least < 0:
        return f"torch.randn({shape}, dtype={dtype}) * {values.std().item():.3g} + {values.mean().item():.3g}"
    return f"torch.rand({shape}, dtype={dtype}) * {most - least:.3g} + {least:.3g}"


class Sampler(Interpreter):
    def __init__(self, traced: Traced, wanted: set[Node]) -> None:
        super().__init__(traced.module)
        self.wanted = wanted
        self.examples: dict[Node, str] = {}

    def run_node(self, node: Node) -> Any:
        value = super().run_node(node)
        if node in self.wanted:
            self.examples[node] = example(value)
        return value


class Stopwatch(Interpreter):
    """Times each operation where it stands, with its inputs as warm as the model leaves them."""

    def __init__(self, traced: Traced, on_gpu: bool) -> None:
        super().__init__(traced.module)
        self.on_gpu = on_gpu
        self.marks: dict[Node, list[tuple[Any, Any]]] = defaultdict(list)

    def mark(self) -> Any:
        if not self.on_gpu:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def run_node(self, node: Node) -> Any:
        if kind_of(node) not in ("light", "heavy"):
            return super().run_node(node)
        if self.on_gpu:
            # The card waits while the host queues the operation, so that only the card's time counts.
            torch.cuda._sleep(timing.CYCLES_PER_MS // 4)
        before, value = self.mark(), super().run_node(node)
        self.marks[node].append((before, self.mark()))
        return value

    def millis(self, node: Node) -> float:
        spans = [a.elapsed_time(b) if self.on_gpu else (b - a) * 1e3 for a, b in self.marks[node]]
        return float(statistics.median(spans or [0.0]))


def profile(source: str, gpu: int | None, top: int, precision: str) -> dict[str, Any]:
    on_gpu = timing.use_gpu(gpu)
    traced = Traced(source, "cuda" if on_gpu else "cpu", precision)
    stopwatch, alike = Stopwatch(traced, on_gpu), defaultdict(list)
    for region in traced.regions():
        alike[code.key(region)].append(region)
    alike.pop(None, None)
    with torch.no_grad():
        for _ in range(ROUNDS):
            stopwatch.run(*traced.values)
        if on_gpu:
            torch.cuda.synchronize()

        def millis(regions: list[Region]) -> float:
            return sum(stopwatch.millis(node) for region in regions for node in region.work())

        ranked = sorted(alike.items(), key=lambda item: -millis(item[1]))
        sampler = Sampler(traced, {node for _, regions in ranked[:top] for node in regions[0].inputs})
        sampler.run(*traced.values)

    total, parts = sum(map(stopwatch.millis, traced.nodes)), []
    for rank, (key, regions) in enumerate(ranked):
        region, reference = regions[0], None
        if rank < top:
            inputs = "".join(f"        {sampler.examples[node]},\n" for node in region.inputs)
            examples = f"def get_inputs():\n    return [\n{inputs}    ]\n"
            reference = "\n\n".join([code.PREAMBLE, code.function(region), examples])
        parts.append(
            {
                "key": key,
                "operations": [name_of(node) for node in region.work() if kind_of(node) != "part"],
                "shape": list(region.outputs[0].meta["val"].shape),
                "count": len(regions),
                "ms": millis(regions),
                "share": millis(regions) / total,
                "reference": reference,
            }
        )
    device = torch.cuda.get_device_name() if on_gpu else "CPU"
    return {"device": device, "total_ms": total, "parts": parts, "warnings": traced.warnings}
