"""What the tests of Triton's exports share: those of `tests/torch`, and a card or its stand-in."""

import contextlib
import sys
from pathlib import Path

import pytest
import torch
from torch._inductor.utils import run_and_get_code

sys.path.append(str(Path(__file__).resolve().parents[1] / "torch"))

import exported  # noqa: E402
from exported import HERE, ON_GPU, SCRATCH, export, kopt, own_test, random, run_of, same  # noqa: E402, F401


def load(name):
    return exported.load(f"triton_{name}")


@contextlib.contextmanager
def any_card(capability=80):
    """The GPU if there is one."""
    with pytest.MonkeyPatch.context() as patch:
        if ON_GPU:
            yield None
        else:
            from no_card import Card

            yield Card(patch, capability)


def compiled(function, *arguments, **options):
    """Its result under Inductor, and the code that Inductor wrote."""
    result, code = run_and_get_code(torch.compile(function, fullgraph=True, **options), *arguments)
    return result, "\n".join(code)
