"""An export of a PyTorch file replaces it. It starts strict here, so a call that passes ran the kernel."""

import copy
import inspect
import os
import pickle
import subprocess
import sys
import warnings

import pytest
import torch
from exported import DEVICE, export, load, own_test, random, same
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad


class Logged(torch.Tensor):
    pass


def scale_arguments(rows=5, cols=32, **options):
    return random(rows, cols, **options), {"w": random(cols, **options)}


def test_a_function_keeps_its_signature_defaults_and_result():
    it, (x, state), bias = load("scale"), scale_arguments(), random(32)
    assert inspect.signature(it.fast) == inspect.signature(it.op) and it.fast.__doc__ == it.op.__doc__
    assert it.package.op is it.fast is pickle.loads(pickle.dumps(it.fast))
    for _ in range(2):
        same(it.fast(x, state), it.op(x, state))
        same(it.fast(x, state, bias, gain=0.75), it.op(x, state, bias, gain=0.75))
        same(it.fast(state=state, x=x[:2]), it.op(x[:2], state))
    assert it.fast(x[:0], state)[0]["y"].shape == (0, 32)


UNCHECKED = {
    "does not have the shape": lambda: (scale_arguments(cols=16), {}),
    r"dim\(\) == 2` does not hold": lambda: ((random(32), {"w": random(32)}), {}),
    "is torch.float64": lambda: (scale_arguments(dtype=torch.float64), {}),
    "is on meta": lambda: ((random(5, 32).to("meta"), {"w": random(32).to("meta")}), {}),
    "mode == 'scaled'": lambda: (scale_arguments(), {"mode": "plain"}),
    "was made for": lambda: (scale_arguments(), {"gain": float("inf")}),
    "requires a gradient": lambda: (scale_arguments(requires_grad=True), {}),
}


@pytest.mark.parametrize("reason", UNCHECKED)
@pytest.mark.parametrize("compiled", [False, True])
def test_what_was_not_checked_goes_to_the_reference_with_one_warning_or_raises(reason, compiled):
    it, (positional, named) = load("scale"), UNCHECKED[reason]()
    it.fast(*scale_arguments())
    with pytest.raises(ValueError, match=f"scale is strict.*{reason}"):
        (torch.compile(it.fast, backend="eager") if compiled else it.fast)(*positional, **named)
    it.package.set_strict(False)
    torch.compiler.reset()
    fast = torch.compile(it.fast, backend="aot_eager", fullgraph=True) if compiled else it.fast
    with pytest.warns(it.package.FallbackWarning, match=reason):
        found = fast(*positional, **named)
    with warnings.catch_warnings():
        warnings.simplefilter("error", it.package.FallbackWarning)
        fast(*positional, **named)
    wanted = it.op(*positional, **named)
    same(found, wanted)
    assert found[0]["y"].requires_grad == wanted[0]["y"].requires_grad


def test_transforms_subclasses_and_other_cards_get_the_reference(monkeypatch):
    it, (x, state) = load("scale"), scale_arguments()
    it.fast(x, state)
    it.package.set_strict(False)

    def results(op):
        def y(x):
            return op(x, state)[0]["y"]

        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(y(forward_ad.make_dual(x, x))).tangent
        assert type(y(x.as_subclass(Logged))) is Logged
        return tangent, torch.vmap(y)(torch.stack([x, -x])), torch.func.grad(lambda x: y(x).sum())(x)

    with pytest.warns(it.package.FallbackWarning):
        same(results(it.fast), results(it.op))
    monkeypatch.setattr(it.package._driver, "ARCHITECTURE", "sm_50")
    with pytest.warns(it.package.FallbackWarning, match="this card is sm_.*--arch"):
        same(it.fast(x[:1], state), it.op(x[:1], state))


def test_cpu_tensors_need_no_driver_and_the_environment_makes_it_strict():
    script = "import torch, kopt_scale; print(kopt_scale.op(torch.ones(1, 32), {'w': torch.ones(32)})[0]['y'].sum())"
    lenient, strict = (
        subprocess.run(
            [sys.executable, "-c", script],
            cwd=export("scale", "torch"),
            env=os.environ | {"KOPT_STRICT": value},
            capture_output=True,
            text=True,
        )
        for value in "01"
    )
    assert lenient.stdout == "tensor(16.)\n" and "<string>:1: FallbackWarning" in lenient.stderr
    assert "ValueError: scale is strict" in strict.stderr and "`x` is on cpu" in strict.stderr


def test_an_input_is_copied_only_where_that_is_cheap(monkeypatch):
    scale, layer, state = load("scale"), load("layer"), {"w": random(64)[1:33]}
    for each in (scale, layer):
        monkeypatch.setattr(each.package._refusal, "FEW", 100)
    for x in [random(32, 30).t(), random(5, 64)[:, 32:], torch._neg_view(random(5, 32))] * 2:
        same(scale.fast(x, state), scale.op(x, state))
    with pytest.raises(ValueError, match="`x` is not contiguous"):
        layer.package.Model().to(DEVICE)(random(32, 30).t())


@pytest.mark.parametrize("backend", [None, "inductor"])
def test_an_update_in_place_takes_new_scalars_with_no_new_plan_or_graph(backend):
    it, counter = load("update"), CompileCounterWithBackend(backend)
    fast = torch.compile(it.fast, backend=counter, fullgraph=True) if backend else it.fast
    ours = [torch.nn.Parameter(random(100)), random(100), random(100)]
    theirs = copy.deepcopy(ours)
    it.package._plan.plan_for.cache_clear()
    for step in range(3, 20):
        version = ours[0]._version
        assert fast(*ours, 0.5 - step / 100, step) is ours[0] and ours[0]._version > version
        it.op(*theirs, 0.5 - step / 100, step)
    same(ours, theirs)
    assert torch.is_grad_enabled()
    assert it.package._plan.plan_for.cache_info().misses == 1 and counter.frame_count <= 2


@pytest.mark.parametrize(
    ("reason", "views"),
    [
        ("overlaps", lambda all: (all[:8], all[:8], all[16:24])),
        ("overlaps", lambda all: (all[:8], all[16:24], all[4:12])),
        ("not aligned", lambda all: (all[1:9], all[12:20], all[20:28])),
        ("not contiguous", lambda all: (all[:16:2], all[16:24], all[24:])),
    ],
)
def test_tensors_that_cannot_be_changed_where_they_are_get_the_reference(reason, views):
    it, ours = load("update"), random(32)
    theirs = ours.clone()
    it.fast(random(8), random(8), random(8), 0.25, 3)
    it.package.set_strict(False)
    with pytest.warns(it.package.FallbackWarning, match=reason):
        it.fast(*views(ours), 0.25, 3)
    it.op(*views(theirs), 0.25, 3)
    same(ours, theirs)


def test_a_number_in_place_of_a_tensor_gets_the_reference_after_a_call_that_did_not():
    it, ours = load("update"), [random(8), random(8)]
    it.fast(ours[0], random(8), ours[1], 0.25, 3)
    theirs = copy.deepcopy(ours)
    it.package.set_strict(False)
    with pytest.warns(it.package.FallbackWarning, match=r"isinstance\(grad"):
        it.fast(ours[0], 2.0, ours[1], 0.25, 3)
    it.op(theirs[0], 2.0, theirs[1], 0.25, 3)
    same(ours, theirs)


def test_a_module_loads_the_originals_state_and_follows_its_settings():
    it, x = load("layer"), random(4, 32)
    original, fast = it.Model().to(DEVICE), it.package.Model().to(DEVICE)
    fast.load_state_dict(original.state_dict())
    prepared = it.package.layer_prepare(fast, x)
    for each in (
        fast,
        pickle.loads(pickle.dumps(fast)),
        torch.compile(fast, backend="aot_eager", fullgraph=True),
    ):
        same(each(x), original(x))
    same(prepared(fast, x), original(x))
    same(prepared(fast, x[:2]), original(x[:2]))
    fast.fc.weight.mul_(2)
    same([fast(x), prepared(fast, x)], [2 * original(x)] * 2)
    fast.slope = 2.0
    with pytest.raises(ValueError, match="self.slope == 0.5"):
        fast(x)


@pytest.mark.parametrize("compiled", [False, True])
def test_autocast_gives_the_references_types(compiled):
    scale, layer, (x, state) = load("scale"), load("layer"), scale_arguments()
    model = layer.package.Model().to(DEVICE)
    fast, fast_model = (
        torch.compile(each, backend="aot_eager", fullgraph=True) if compiled else each
        for each in (scale.fast, model)
    )
    assert fast_model(x).dtype == torch.float32
    layer.package.set_strict(False)
    with (
        torch.autocast(DEVICE, torch.bfloat16),
        pytest.warns(layer.package.FallbackWarning, match="autocast"),
    ):
        for _ in range(2):
            same(fast(x, state), scale.op(x, state))
            same(fast_model(x), layer.Model.forward(model, x))


@pytest.mark.parametrize("name", ["scale", "update", "gate", "layer", "pair"])
def test_the_exports_own_test_passes(name):
    assert own_test(name) > 0
