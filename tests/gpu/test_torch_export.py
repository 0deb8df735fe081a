"""PyTorch exports on a card: `KOPT_BIN=path/to/kopt pytest tests/gpu/test_torch_export.py`.

These are the tests that `tests/torch` runs on a stand-in driver, and those that need a real one.
"""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

sys.path.append(str(Path(__file__).resolve().parents[1] / "torch"))

from exported import load, random, same, same_from_a_graph  # noqa: E402
from test_export_eager import *  # noqa: E402, F403
from test_export_gradient import *  # noqa: E402, F403
from test_export_gradient import both_passes, inputs  # noqa: E402
from test_export_stand_in import *  # noqa: E402, F403

if importlib.util.find_spec("kernels"):
    from test_export_hub import *  # noqa: F403

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_a_graph_holds_both_passes():
    same_from_a_graph(both_passes, load("gate"), inputs())


def test_graphed_callables():
    it, given = load("gate"), inputs()
    graphed = torch.cuda.make_graphed_callables(it.fast, inputs())
    same(both_passes(graphed, given), both_passes(it.op, given))


@pytest.mark.parametrize("change", [0, 0.01])
def test_torch_compiles_own_graphs_freeze_no_float(change):
    it = load("gate")
    fast = torch.compile(lambda x, *rest: it.fast(2 * x, *rest) + 1, mode="reduce-overhead", fullgraph=True)
    for step in range(7):
        given, gain = inputs(), 0.5 + change * step
        torch.compiler.cudagraph_mark_step_begin()
        same(
            both_passes(fast, given, gain), both_passes(lambda x, *rest: it.op(2 * x, *rest) + 1, given, gain)
        )


def test_a_call_follows_the_current_stream():
    it, x, state = load("scale"), random(5, 32), {"w": random(32)}
    it.fast(x, state)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        same(it.fast(x.add_(1), state), it.op(x, state))


def test_a_thread_whose_first_use_of_cuda_is_a_call():
    it, ours = load("update"), [random(9) for _ in range(3)]
    theirs = [each.clone() for each in ours]
    it.fast(*ours, 0.25, 3)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(it.fast, *ours, 0.25, 4).result()
    for step in (3, 4):
        it.op(*theirs, 0.25, step)
    same(ours, theirs)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_tensors_on_a_device_that_is_not_the_current_one():
    it = load("gate")
    for device in (0, 1, 0, 1):
        given = [each.to(device) for each in inputs()]
        same(both_passes(it.fast, given), both_passes(it.op, given))
