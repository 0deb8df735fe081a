"""Which kernels a patch keeps: the accuracy check, and the paired measurement. Kernels and times are scripted."""

import contextlib
import itertools
import json

import pytest
import torch
from kopt_bridge.jobs import Step, variant
from kopt_bridge.patching import errors, sides, state
from kopt_bridge.patching.accuracy import Check
from kopt_bridge.patching.exact import exact
from kopt_bridge.server import respond
from patches import Package, parts_of

LAYERS = """import torch
class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(64, 128), torch.nn.Linear(128, 64)
    def forward(self, x):
        wide = x.float()
        normed = (wide * wide.square().mean(-1, keepdim=True).rsqrt()).to(x.dtype)
        return x + self.down(torch.nn.functional.gelu(self.up(normed)))
def Model():
    return torch.nn.Sequential(*(Layer() for _ in range(4))).bfloat16()
def get_inputs():
    return [torch.randn(128, 64).bfloat16()]
"""
exec(LAYERS, SCRIPT := {"__name__": __name__})


def eager():
    return variant("eager")


@pytest.fixture(scope="module")
def found():
    return parts_of(torch.no_grad()(lambda compile: compile(SCRIPT["Model"]())(*SCRIPT["get_inputs"]())))


@pytest.fixture
def choose(found, tmp_path, monkeypatch):
    """The package, and a function that tries it. The job takes 100 ms, and each kernel adds what `costs` says.

    It takes 4 GiB, and a kernel adds the bytes that `scratch` says."""
    package = Package(tmp_path, found)

    def run(costs, scratch=()):
        def peak(run):
            package.calls()
            made = run()
            ran = {name for name, calls in zip(package.parts, package.calls(), strict=True) if calls}
            return made, (4 << 30) + sum(size for name, size in scratch if name in ran)

        def ms(side, repeats=1):
            package.calls()
            with side.entered():
                side.steps[0]()
            return 100 + sum(
                costs[name] for name, calls in zip(package.parts, package.calls(), strict=True) if calls
            )

        def usage(side):
            operators = {f"{package.name}::{name}": 30.0 + cost for name, cost in costs.items()}
            with side.entered():
                return sides.Usage(100.0, operators, peak_bytes=peak(side.steps[0])[1])

        monkeypatch.setattr(sides.Side, "ms", ms)
        monkeypatch.setattr(sides.Side, "usage", property(usage))
        monkeypatch.setattr(sides.Side, "repeats", property(lambda side: ms(side) and 1))
        monkeypatch.setattr(sides, "with_peak", peak)
        monkeypatch.setattr(sides, "MOST_ROUNDS", 9)
        monkeypatch.setattr("kopt_bridge.patch.usage", lambda side: {})
        request = {"command": "patch", "job": {"source": LAYERS}, "gpu": None, "precision": "full"}
        request |= {"folder": str(tmp_path), "package": package.name, "shares": dict.fromkeys(costs, 0.3)}
        done = json.loads(json.dumps(respond(request), allow_nan=False))["done"]
        return done, {name: each["verdict"] for name, each in done["tried"].items()}

    torch.compiler.reset()
    return package, run


@pytest.mark.hooks
def test_a_kernel_that_drops_the_bias_of_one_layer_is_rejected_and_the_rest_are_kept(choose):
    (package, run), calls = choose, itertools.count()
    name, kernel = package.kernel("addmm", "erf")

    def without_the_third_bias(*given):
        is_third = type(given[0]) is not torch._subclasses.FakeTensor and next(calls) % 4 == 2
        return kernel.op(*(each * 0 if is_third and each.shape == (128,) else each for each in given))

    kernel.instead = without_the_third_bias
    done, verdicts = run(dict.fromkeys(package.parts, -5))
    assert verdicts.pop(name) == "changes the output" and set(verdicts.values()) == {"kept"}
    assert (done["compiled_ms"], done["patched_ms"]) == (100, 100 - 5 * len(verdicts))
    assert done["against"] == "float32" and 0 < done["error"] < done["allowed_error"]


def test_no_kernel_is_blamed_for_an_error_that_none_makes_alone(choose, monkeypatch):
    package, run = choose
    name, kernel = package.kernel("addmm", "erf")
    kernel.instead = lambda *given: 2 * kernel.op(*given)
    monkeypatch.setattr("kopt_bridge.patching.choice.Choice.culprits", lambda *_: [])
    assert run({name: -5})[1] == {name: "changes the output with the others"}


def test_a_kernel_that_slows_the_job_is_left_out_and_so_are_all_if_none_gains(choose):
    package, run = choose
    slow, _ = package.kernel("addmm", "erf")
    done, verdicts = run(dict.fromkeys(package.parts, -5) | {slow: 2})
    assert verdicts.pop(slow) == "no gain" and set(verdicts.values()) == {"kept"}
    assert done["over_compiled"]["speedup"] == pytest.approx(100 / (100 - 5 * len(verdicts)))

    done, verdicts = run({slow: -0.2})
    assert (verdicts, done["over_compiled"], done["patched_ms"]) == ({slow: "no gain"}, None, 100)


def test_a_kernel_that_raises_the_jobs_peak_of_memory_is_left_out(choose):
    package, run = choose
    large, _ = package.kernel("addmm", "erf")
    scratch = dict.fromkeys(package.parts, 8 << 20) | {large: 1 << 30}
    _, verdicts = run(dict.fromkeys(package.parts, -5), scratch.items())
    assert verdicts.pop(large) == "takes more memory" and set(verdicts.values()) == {"kept"}


def test_a_lead_counts_only_if_nearly_every_round_has_it():
    clear, noisy = ([(110, 100)] * wins + [(99, 100)] * (9 - wins) for wins in (8, 7))
    assert (sides.outcome(clear).interval, sides.outcome(noisy).interval) == ((1.1, 1.1), (0.99, 1.1))
    assert sides.outcome([(100 + at, 100) for at in range(41)]).interval == (1.13, 1.27)


def test_the_two_sides_take_turns_to_go_first(monkeypatch):
    clock = itertools.count(100)
    monkeypatch.setattr(sides.Side, "ms", lambda side, repeats=1: next(clock) * (0.5 if side.mode else 1))
    race = sides.race(sides.Side([Step(None, (), {})]), sides.Side([Step(None, (), {})], "faster"))
    assert race.interval[0] < 2 < race.interval[1] and race.speedup == pytest.approx(2, rel=0.01)


@contextlib.contextmanager
def changed(module, change):
    """Eager PyTorch, with a change to one module's output."""
    with module.register_forward_hook(lambda _, given, made: change(made)), eager():
        yield


def wrong(check, way):
    return {each.kind for each in check.findings(way) if each.excess > 1}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_the_check_sees_small_faults_in_outputs_and_in_gradients_alone(dtype):
    torch.manual_seed(0)
    model, x = SCRIPT["Model"]().to(dtype), torch.randn(128, 64).to(dtype)
    check, layer = Check([Step(model, (x,), {}, backward=True)], eager, "full"), model[2].down
    assert check.cases[0].against == ("float32" if dtype is torch.bfloat16 else "float64")

    def rounded_otherwise(made):
        return made * 3 / 3

    def steeper(made):
        made.register_hook(lambda gradient: gradient * 1.05)

    def with_one(value):
        return lambda made: made.index_put((torch.tensor(5), torch.tensor(7)), made.new_tensor(value))

    assert wrong(check, lambda: changed(layer, rounded_otherwise)) == set()
    assert "output" in wrong(check, lambda: changed(layer, lambda made: made - layer.bias.detach() / 4))
    assert wrong(check, lambda: changed(layer, steeper)) == {"gradient"}
    for value in (2.0, torch.nan):
        assert "output" in wrong(check, lambda value=value: changed(layer, with_one(value)))


def test_a_patch_may_round_as_the_model_does_where_the_compiler_rounds_less():
    class Stream(torch.nn.Module):
        kept_as, lean = torch.bfloat16, 0.0

        def forward(self, x):
            total = x.to(torch.promote_types(x.dtype, self.kept_as))
            for step in range(1, 17):
                total = total + x.roll(step, 0) / 8
            return (total * (1 + self.lean)).to(x.dtype)

    @contextlib.contextmanager
    def setting(**values):
        with eager(), pytest.MonkeyPatch.context() as patch:
            for name, value in values.items():
                patch.setattr(Stream, name, value)
            yield

    torch.manual_seed(0)
    step = Step(Stream(), (torch.randn(256, 64).bfloat16(),), {})
    check = Check([step], lambda: setting(kept_as=torch.float32), "full")
    (spread,) = (each for each in check.findings(eager) if each.measure == "rms")
    assert spread.patched > 3 * spread.compiled and wrong(check, eager) == set()
    assert wrong(check, lambda: setting(lean=0.01)) == {"output"}


def test_the_right_answer_has_none_of_the_float32_that_the_model_names():
    model, x = SCRIPT["Model"]().float(), torch.randn(8, 64)
    found, name = exact(Step(model, (x,), {}))
    assert {each.dtype for each in model.parameters()} == {torch.float32}
    exec(LAYERS.replace("x.float()", "x"), script := {})
    (wide := script["Model"]().double()).load_state_dict(model.state_dict())
    assert name == "float64" and (found["output", "output 0"] - wide(x.double())).abs().max() < 1e-13


def test_a_wider_run_that_lacks_memory_recomputes_its_layers():
    class Stack(torch.nn.ModuleList):
        def forward(self, x):
            if next(calls) == 1:
                raise torch.OutOfMemoryError("scripted")
            return self[1](self[0](x))

    calls, model = itertools.count(), Stack(SCRIPT["Model"]()[:2])
    step, runs = Step(model, tuple(SCRIPT["get_inputs"]()), {}, backward=True), []
    wanted = exact(step)
    model[0].up.register_forward_hook(lambda *_: runs.append(1))
    found = exact(step)
    torch.testing.assert_close(found[0], wanted[0])
    assert (found[1], len(runs)) == ("float32", 2) and "forward" not in vars(model[0])


def test_the_check_takes_new_values_and_leaves_the_model_as_it_was():
    x = torch.randn(4, 3, 5, 5).to(memory_format=torch.channels_last)
    tokens, positions, mask = torch.tensor([[3, 9, 1, 4]]), torch.arange(4)[None], torch.tensor([0.0, 1, 1])
    other = state.varied(Step(None, (x, tokens, positions, mask), {})).args
    assert (other[0] != x).all() and other[0].stride() == x.stride()
    assert [each.tolist() for each in other[1:]] == [[[4, 3, 9, 1]], [[0, 1, 2, 3]], [0, 1, 1]]

    model = torch.nn.BatchNorm2d(3)
    check = Check([Step(model, (x,), {}, backward=True)], eager, "full")
    torch.testing.assert_close(model.state_dict(), torch.nn.BatchNorm2d(3).state_dict(), rtol=0, atol=0)
    model(x)
    assert ("output", "running_var") in check.cases[0].exact and errors.excess(check.findings(eager)) < 1


def test_dropout_does_not_hide_a_fault():
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Dropout(), torch.nn.Linear(64, 64))
    check = Check([Step(model, (torch.randn(32, 64),), {}, backward=True)], eager, "full")
    assert "draws random numbers" in check.warnings[0] and model[1].training
    assert wrong(check, eager) == set()
    assert "output" in wrong(check, lambda: changed(model[0], lambda made: made * 1.001))
