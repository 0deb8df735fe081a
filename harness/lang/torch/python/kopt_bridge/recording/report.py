"""Adds up what a recorder saw, by part."""

import contextlib
import statistics
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from . import floors
from .recorder import Recorder
from .sample import Sample, Use

Example = dict[str, Any]


def report(recorder: Recorder) -> dict[str, Any]:
    """As JSON."""
    wall, busy = recorder.timeline.totals()
    samples, alike, graphs = recorder.all_samples(), defaultdict(list), defaultdict(list)
    for sample in samples:
        graphs[sample.graph].append(sample)
        for use in sample.uses:
            alike[use.part.key].append((use, sample))
    card = recorder.timeline.card
    with torch.no_grad(), torch.autocast("cuda" if card else "cpu", enabled=False):
        parts = [summary(uses) for uses in alike.values()]
    return {
        "device": torch.cuda.get_device_name(card) if card else "CPU",
        "torch": torch.__version__,
        "job_ms": wall,
        "busy_ms": busy,
        "graphs": [
            {
                "pass": graph.stage,
                "calls": sum(each.calls for each in own),
                "ms": sum(each.calls * each.ms for each in own),
            }
            for graph, own in graphs.items()
        ],
        "parts": parts,
        "has_needless_mask": any(graph.has_needless_mask for graph in graphs),
        "warnings": sorted({f"a graph {graph.fault[:400]}" for graph in graphs if graph.fault}),
    }


def summary(uses: list[tuple[Use, Sample]]) -> dict[str, Any]:
    """Of all the places and sizes at which the job has one part."""
    costliest, where = max(uses, key=lambda each: each[0].ms * each[1].calls)
    by_sizes: dict[str, list[Example]] = defaultdict(list)
    for use, sample in uses:
        if use.example:
            is_greatest = sum(sample.sizes) == max(sum(s.sizes) for _, s in uses if s.graph is sample.graph)
            examples = [use.example, *(stretched(use, sample) if is_greatest else [])]
            for each in examples:
                ms = use.ms * sample.calls / len(examples)
                by_sizes[str(each["sizes"])].append(each | {"ms": ms})
    return {
        "key": costliest.part.key,
        "name": costliest.part.name,
        "source": costliest.part.source,
        "operations": costliest.part.operations,
        "modules": list(dict.fromkeys(path for use, _ in uses for path in use.part.modules)),
        "pass": where.graph.stage,
        "shape": costliest.shape,
        "count": sum(sample.calls for _, sample in uses),
        "ms": sum(use.ms * sample.calls for use, sample in uses),
        "floor_ms": sum(floors.floor_ms(use, sample.device) * sample.calls for use, sample in uses),
        "examples": [merged(repeats) for repeats in by_sizes.values()],
    }


def stretched(use: Use, sample: Sample) -> list[Example]:
    """The same values at the greatest sizes that the graph ran at, which the workload must reach."""
    if sample.greatest == sample.sizes:
        return []
    given = (node.meta.get("val") for node in sample.graph.module.graph.find_nodes(op="placeholder"))
    symbols = [each.node.expr if isinstance(each, torch.SymInt) else None for each in given if is_size(each)]
    values = {
        symbol: size for symbol, size in zip(symbols, sample.greatest, strict=False) if symbol is not None
    }

    def number(size: Any) -> int:
        return int(size.node.expr.xreplace(values)) if isinstance(size, torch.SymInt) else int(size)

    # A size that the graph finds from its values is none of its inputs.
    with contextlib.suppress(TypeError):
        sizes = [
            [*map(number, each.shape)] if isinstance(each, Tensor) else number(each)
            for each in use.part.fakes()
        ]
        draws = zip(use.example["draws"], use.example["sizes"], sizes, strict=True)
        return [
            use.example
            | {"sizes": sizes, "draws": [text.replace(str(old), str(new)) for text, old, new in draws]}
        ]
    return []


def is_size(value: object) -> bool:
    return isinstance(value, torch.SymInt) or type(value) is int


def merged(repeats: list[Example]) -> Example:
    """The values of a typical layer, and the greatest magnitudes of any."""
    typical = sorted(repeats, key=lambda each: statistics.fmean(each["peaks"]))[len(repeats) // 2]
    peaks = [max(each) for each in zip(*(each["peaks"] for each in repeats), strict=True)]
    return typical | {"peaks": peaks, "ms": sum(each["ms"] for each in repeats)}
