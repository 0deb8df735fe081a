"""The settings that PyTorch is timed under, and those that it answers under."""

from unittest.mock import Mock

import pytest
import torch
from kopt_bridge import timing
from kopt_bridge.jobs import Step
from kopt_bridge.patching.exact import exact
from kopt_bridge.server import respond

SWITCHES = """import torch
torch.backends.fp32_precision = "tf32"

def op(x):
    return x * torch.backends.cuda.matmul.allow_tf32 + 2 * x * torch.backends.cudnn.allow_tf32

def get_inputs():
    return [torch.ones(1)]
"""
CONVOLUTION = """import torch
torch.backends.fp32_precision = "tf32"

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(2, 2, 3)

    def forward(self, x):
        return self.conv(x).relu()

def get_inputs():
    return [torch.randn(1, 2, 8, 8)]
"""
PRODUCTS, CONVOLUTIONS = 1, 2


@pytest.fixture(autouse=True)
def defaults_afterwards():
    yield
    timing.set_tf32("full", timed=True)


@pytest.fixture
def ask(tmp_path, monkeypatch):
    """Returns the reference's output, in which each switch that was on has a bit."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(timing, "device_ms", lambda call, *_: call()["out"].tolist())
    file = tmp_path / "exchange"
    file.write_bytes(b"\x00\x00\x80\x3f" * 2)
    tensors = [
        {"name": name, "dtype": "float32", "shape": [1], "strides": None, "gradient_of": None}
        | {"input": name == "x", "output": name == "out", "place": {"file": offset}}
        for name, offset in (("x", 0), ("out", 4))
    ]

    common = {"source": SWITCHES, "tensors": tensors, "scalars": {}, "file": str(file), "gpu": None}

    def run(**request):
        answer = respond(common | request)
        assert "done" in answer, answer
        return (answer["done"] or memoryview(file.read_bytes()).cast("f")[1:])[0]

    return run


def test_the_baseline_has_pytorchs_defaults_and_the_oracle_stays_exact(ask):
    timed = {"command": "time", "compiled": False, "warmup": 0, "launches": 1}
    assert ask(**timed, precision="full") == CONVOLUTIONS
    assert ask(**timed, precision="tf32-conv") == ask(command="answer", precision="tf32-conv") == CONVOLUTIONS
    assert ask(command="answer", precision=None) == ask(command="answer", precision="full") == 0
    assert (
        ask(**timed, precision="tf32") == ask(command="answer", precision="tf32") == PRODUCTS + CONVOLUTIONS
    )


def test_a_file_that_sets_the_newer_switch_is_profiled_with_the_defaults():
    answer = respond(
        {"command": "profile", "job": {"source": CONVOLUTION}, "gpu": None, "top": 1, "precision": "full"}
    )
    assert answer["done"]["parts"]
    assert (torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32) == (False, True)


def test_a_whole_model_is_judged_exactly_and_then_timed_with_the_defaults_again():
    timing.set_tf32("full", timed=True)
    model, seen = torch.nn.Conv2d(2, 2, 1).bfloat16(), set()
    model.register_forward_hook(
        lambda _, given, made: seen.add((made.dtype, torch.backends.cudnn.conv.fp32_precision))
    )
    exact(Step(model, (torch.ones(1, 2, 2, 2).bfloat16(),), {}))
    assert seen == {(torch.float32, "ieee")} and torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(("needed_ms", "wanted"), [(0, {1.0}), (0.5, {1.0}), (9, {5.0})])
def test_a_busy_host_adds_nothing_to_a_time(monkeypatch, needed_ms, wanted):
    """A scripted card, on which a call takes 5 ms in place of 1 unless the card waits long enough."""

    def queued_ms(call, sweep, count, wait_ms):
        return [(1.0, True) if wait_ms > needed_ms and at % 3 else (5.0, False) for at in range(count)]

    monkeypatch.setattr(timing, "queued_ms", queued_ms)
    monkeypatch.setattr(torch, "zeros", lambda *_, **__: torch.ones(1))
    for name, answer in {
        "current_device": 0,
        "get_device_properties": Mock(L2_cache_size=0),
        "synchronize": None,
    }.items():
        monkeypatch.setattr(torch.cuda, name, Mock(return_value=answer))
    assert set(timing.device_ms(lambda: None, 2, 9)) == wanted
