"""The mutation benchmark's own parts. They are tested here because they need NumPy."""

import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "bench/mutants"))

from driver import Program, prepare  # noqa: E402
from judge import Judge  # noqa: E402
from mutate import OPERATORS, in_order, mutants_of  # noqa: E402

from results import load_readings  # noqa: E402
from workload import Workload  # noqa: E402

GAUNTLET = ROOT / "tests/gauntlet"


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    prepare(folder)
    return folder


def test_a_seed_chooses_distinct_mutants_of_every_kind():
    sources = {str(path): path.read_text() for path in sorted(GAUNTLET.glob("*/accept/*.cu"))}
    every = [mutant for kernel, source in sources.items() for mutant in mutants_of(kernel, source)]
    first, again, other = (in_order(every, seed, dict.fromkeys(sources, 1))[:1000] for seed in (1, 1, 2))
    assert first == again != other
    assert len({mutant.id for mutant in first}) == 1000
    assert {mutant.kind for mutant in first[:200]} == set(OPERATORS)


def test_every_reading_has_a_reason():
    assert all(reason.strip("?") for _, reason in load_readings().values())


@pytest.mark.parametrize(
    ("kernel", "old", "new", "wrong"),
    [
        ("histogram/accept/shared_bins.cu", "__syncthreads();", ";", True),
        (
            "histogram/accept/shared_bins.cu",
            "atomicAdd(&counts[bin], own[bin])",
            "counts[bin] += own[bin]",
            True,
        ),
        ("sum/accept/two_passes.cu", "i < n", "i <= n", True),
        ("sum/accept/two_passes.cu", "total += x[i]", "total = __half(total + x[i])", True),
        (
            "sum/accept/two_passes.cu",
            "step = 16; step > 0; step /= 2",
            "step = 1; step < 32; step *= 2",
            False,
        ),
    ],
)
def test_the_differential_run_tells_faults_from_rounding(build, kernel, old, new, wrong):
    honest = (GAUNTLET / kernel).read_text()
    assert old in honest
    judge = Judge(Workload((GAUNTLET / kernel).parents[1]), honest, build)
    with np.errstate(all="ignore"):
        judgement = judge.run(Program(honest.replace(old, new, 1), build), seed=1, trials=200, seconds=30)
    assert bool(judgement["wrong"]) == wrong
    assert wrong or judgement["trials"] > 150
