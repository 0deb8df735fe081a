"""A Triton winner's exports on a card: `KOPT_BIN=path/to/kopt pytest tests/gpu/test_triton_export.py`.

It has the tests of `tests/triton` that run kernels, and those that need a real card. What takes a process
of its own runs beside them.
"""

import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

sys.path.append(str(Path(__file__).resolve().parents[1] / "triton"))

from test_export_package import (  # noqa: E402, F401
    both_passes,
    card,
    inputs,
    test_an_entry_gives_inductor_each_kind_of_argument,
    test_both_kinds_of_descriptor_work_and_leave_the_programs_allocator,
    test_constant_inputs_are_prepared_once,
    test_inductor_compiles_the_launches_of_both_passes_once,
    test_inputs_are_written_with_the_types_that_were_checked,
    test_it_is_the_winners_source_and_its_picks_with_no_cubin,
)
from triton_exports import export, exported, load, own_test, random, run_of, same  # noqa: E402

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def cpp_test(name):
    """As the README says."""
    folder = export(name, "cpp")
    build = next(line for line in (folder / "README.md").read_text().splitlines() if line.startswith("nvcc"))
    done = subprocess.run(f"{build} && ./check", shell=True, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.count(": ok")


@pytest.fixture(scope="module", autouse=True)
def beside():
    names = [f"triton_{name}" for name in ("gate", "update", "layer", "tiles")]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run_of, names))
        list(pool.map(export, names, ["torch"] * len(names)))
        yield {
            "torch": pool.submit(own_test, "triton_tiles"),
            "cpp": pool.submit(cpp_test, "triton_tiles"),
            "kernelbench": pool.submit(export, "triton_layer", "kernelbench"),
        }


def test_a_graph_holds_both_passes():
    it = load("gate")
    both_passes(it.fast, inputs(9))
    exported.same_from_a_graph(both_passes, it, inputs(9))


def test_a_thread_of_its_own_on_the_current_stream():
    tiles, x = load("tiles").fast, random(13, 48)
    with ThreadPoolExecutor(1) as pool:
        same(pool.submit(tiles, x, 0.5, 2).result(), 0.5 * x + 2)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        same(tiles(x.add_(1), 0.5, 2), 0.5 * x + 2)


def test_the_kernelbench_file_launches_the_cubins(beside):
    model = runpy.run_path(beside["kernelbench"].result() / "model_new.py")["ModelNew"]().cuda()
    same(model(x := random(3, 32)), 0.5 * model.fc(x))


@pytest.mark.parametrize("target", ["torch", "cpp"])
def test_its_own_test_passes(beside, target):
    assert beside[target].result() == 2
