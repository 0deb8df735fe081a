"""Tries a package of kernels in the profiled job, and says which to keep."""

import importlib
import math
import statistics
import sys
import warnings
from typing import Any

import torch

from . import Refusal, jobs, timing
from .jobs import Step
from .parts import MASKS
from .patching import choice, sides
from .patching.accuracy import Check
from .patching.sides import Side

GRAPHS = "reduce-overhead"
# CUDA graphs are tried if the card works for less of the job's time than this.
BUSY = 0.95
LISTED_KERNELS = 12
EAGER_IS_FASTER = (
    "this job is faster in eager PyTorch than under torch.compile, with the patch or without\n"
    "help: leave it uncompiled, or have a model write kernels for the parts that have none"
)


def patch(job: dict[str, Any], gpu: int | None, precision: str, **request: Any) -> Any:
    if gpu is not None and not torch.cuda.is_available():
        raise Refusal(timing.NO_GPU)
    # A program has chosen its own mode, and may hold on to an output that a CUDA graph would write over.
    request |= {"precision": precision, "may_graph": "source" in job}
    return jobs.visit(job, choose, gpu, precision, **request)


def faster_mode(plain: Side, notes: list[str]) -> Side:
    """torch.compile as it is, or with CUDA graphs."""
    busy_ms = plain.usage.busy_ms
    if not busy_ms or busy_ms > BUSY * plain.ms(plain.repeats) or any(step.generates for step in plain.steps):
        return plain
    graphed = Side(plain.steps, GRAPHS, lengths=plain.lengths)
    try:
        return graphed if choice.wins(sides.race(plain, graphed)) else plain
    except RuntimeError as error:
        notes.append(f"torch.compile's mode {GRAPHS} is left out: {str(error).strip()[:300]}")
        return plain


def usage(side: Side) -> dict[str, object]:
    found = side.usage
    kernels = [{"name": name, "ms": ms} for name, ms in found.kernels.most_common(LISTED_KERNELS)]
    return {"busy_ms": found.busy_ms, "peak_bytes": found.peak_bytes, "kernels": kernels}


def choose(
    steps: list[Step],
    folder: str,
    package: str,
    shares: dict[str, float],
    precision: str,
    may_graph: bool,
    graphs_ms: float | None = None,
    has_needless_mask: bool = False,
) -> dict[str, Any]:
    """`shares` has the name of each kernel in `package`, with its part's share of the compiled graphs' time.

    That is `graphs_ms` if the profile timed the same calls, and otherwise is taken for all of the card's."""
    sys.path.insert(0, folder)
    warnings.simplefilter("ignore", importlib.import_module(package).PatchWarning)
    notice, notes = importlib.import_module(f"{package}._notice"), list[str]()
    sides.make_replays_optional()
    default = Side(steps)
    _ = default.repeats
    plain = faster_mode(default, notes) if may_graph else default
    check = Check(steps, plain.unreplayed, precision)
    total_ms = min(graphs_ms or math.inf, plain.usage.busy_ms or plain.ms(plain.repeats))
    before_ms = {name: share * total_ms for name, share in shares.items()}
    before_ms |= {MASKS: plain.usage.attention_ms()} if has_needless_mask else {}
    try:
        chooser = choice.Choice(package, before_ms, plain, check)
    # What is private to PyTorch may break in any way.
    except Exception as error:
        notice.unhooked(error)
        chooser = None
    best = chooser.best() if chooser else None

    needs_graphs = False
    if chooser and best and plain.mode:
        needs_graphs = not choice.wins(sides.race(default, chooser.side(best.names, None)))
    eager = Side(steps, name="eager", lengths=plain.lengths)
    compiled_ms = (
        best.race.before_ms if best else statistics.median(plain.ms(plain.repeats) for _ in range(5))
    )
    kernels = {
        name: {
            "verdict": chooser.verdicts[name] if chooser else choice.FAILS,
            "before_ms": before_ms[name] or None,
            "after_ms": chooser.after_ms.get(name) if chooser else None,
        }
        for name in before_ms
    }
    eager_ms = statistics.median(eager.ms(eager.repeats) for _ in range(3))
    patched_ms = best.race.after_ms if best else compiled_ms
    notes += [EAGER_IS_FASTER] * (eager_ms < patched_ms)
    return check.summary(best.findings if best else check.findings(plain.unreplayed)) | {
        "device": torch.cuda.get_device_name() if torch.cuda.is_initialized() else "CPU",
        "torch": str(torch.__version__),
        "eager_ms": eager_ms,
        "compiled_ms": compiled_ms,
        "patched_ms": patched_ms,
        "over_compiled": best and {"speedup": best.race.speedup, "interval": best.race.interval},
        "mode": plain.mode,
        "needs_cuda_graphs": needs_graphs,
        "trains": any(step.backward for step in steps),
        "before": usage(plain),
        "after": usage(best.side if best else plain),
        "tried": kernels,
        "warnings": list(
            dict.fromkeys(
                [*notes, *check.warnings, *(chooser.warnings if chooser else []), *sorted(notice.said)]
            )
        ),
    }
