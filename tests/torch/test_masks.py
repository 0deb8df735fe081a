"""A patch takes out those of attention's masks that it can do without, and no others."""

import pytest
import torch
from kopt_bridge.parts import drop_masks, needless_masks, spread_masks
from kopt_bridge.recording import of_file
from kopt_bridge.server import respond
from patches import Package
from test_patch import as_it_was  # noqa: F401
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

ATTENDS = """import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = torch.nn.Linear(16, 48)
    def forward(self, x):
        at = torch.arange(x.shape[2])
        mask = (at[:, None] >= at).expand(x.shape[0], 1, -1, -1)
        return torch.nn.functional.scaled_dot_product_attention(*self.qkv(x).chunk(3, -1), mask).square().sum()
def get_inputs():
    return [torch.randn(2, 2, 24, 16)]
"""
exec(ATTENDS, SCRIPT := {"__name__": __name__})


def triangle(rows=6, diagonal=0):
    return torch.ones(rows, 6, dtype=torch.bool).tril(diagonal)


def added(seen, hidden):
    return torch.zeros(seen.shape).masked_fill(~seen, hidden)


@pytest.mark.parametrize(
    ("mask", "rows", "wanted"),
    [
        (lambda _: added(triangle(), -torch.inf), 6, [True]),
        (lambda _: added(triangle(), torch.finfo().min), 6, [True]),
        (lambda _: torch.zeros(1, 6), 6, [False]),
        (lambda _: added(triangle(), -30), 6, []),
        (lambda _: added(triangle(), -torch.inf) + torch.arange(6), 6, []),
        (lambda _: added(triangle(diagonal=1), -torch.inf), 6, []),
        (lambda _: added(triangle().T, -torch.inf), 6, []),
        (lambda _: added(triangle(rows=4), -torch.inf), 4, []),
        (lambda _: added(triangle(rows=1), -torch.inf), 6, []),
        (lambda _: added(triangle() & (torch.rand(6) < 2), -torch.inf), 6, []),
        (lambda given: added(triangle() & given, -torch.inf), 6, []),
    ],
)
def test_only_a_constant_mask_that_is_causal_or_hides_nothing_goes(mask, rows, wanted):
    def attend(q, k, given):
        return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, k, attn_mask=mask(given))[0]

    inputs = torch.randn(1, 2, rows, 8), torch.randn(1, 2, 6, 8), torch.ones(6, dtype=torch.bool)
    module = make_fx(attend)(*inputs)
    assert list(needless_masks(module.graph).values()) == wanted
    drop_masks(module.graph)
    module.recompile()
    assert ("attn_mask = None" in module.code) == bool(wanted)
    torch.testing.assert_close(module(*inputs), attend(*inputs))


@pytest.mark.parametrize(("scale", "goes"), [(0.5, True), (0.0, False), (-0.5, False)])
def test_a_mask_stays_unless_the_scale_is_positive(scale, goes):
    def attend(q):
        mask = added(triangle(), -torch.inf)
        return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            q, q, q, attn_mask=mask, scale=scale
        )

    assert bool(needless_masks(make_fx(attend)(torch.randn(1, 2, 6, 8)).graph)) == goes


@pytest.mark.hooks
@pytest.mark.parametrize(("trains", "dynamic"), [(True, False), (False, False), (True, True)])
def test_a_patched_model_attends_without_its_mask_unless_its_length_is_dynamic(tmp_path, trains, dynamic):
    model, (x,) = SCRIPT["Model"]().requires_grad_(trains), SCRIPT["get_inputs"]()

    def step():
        loss = model(x)
        return loss, torch.autograd.grad(loss, model.parameters()) if trains else None

    wanted = step()
    package = Package(tmp_path, [], drops_masks=True)
    assert package.load().enable(dynamic=dynamic)
    torch._dynamo.config.suppress_errors = False
    step()
    assert ["keeps its mask" in text for text in package.load("_notice").said] == [True] * dynamic
    with torch.profiler.profile(record_shapes=True) as trace:
        torch.testing.assert_close(step(), wanted, rtol=1e-4, atol=1e-4)
    masks = [each.input_shapes[-2] for each in trace.events() if "flash_attention_for_cpu" in each.name]
    assert [bool(shape) for shape in masks] == [dynamic] * (1 + trains)


def test_the_profile_finds_the_mask_and_the_patch_tries_the_job_without_it(tmp_path):
    request = {"job": {"source": ATTENDS, "train": True}, "gpu": None, "precision": "full"}
    assert respond(request | {"command": "profile", "top": 1})["done"]["has_needless_mask"]
    torch.compiler.reset()
    request |= {"folder": str(tmp_path), "package": Package(tmp_path, []).name, "shares": {}}
    tried = respond(request | {"command": "patch", "has_needless_mask": True})["done"]["tried"]
    found = tried["attention-mask"]
    assert found["verdict"] in ("kept", "no gain") and found["before_ms"] > 0 and found["after_ms"] > 0


ENCODES = ATTENDS.replace(
    "(at[:, None] >= at).expand(x.shape[0], 1, -1, -1)",
    "(at[:, None] >= 0).expand(x.shape[0], 1, -1, len(at))",
)


@pytest.mark.hooks
def test_a_mask_that_is_spread_along_the_keys_is_filled_in_before_a_kernel_is_chosen(tmp_path):
    exec(ENCODES, script := {"__name__": __name__})
    model, (x,), seen = script["Model"]().requires_grad_(False), script["get_inputs"](), []
    wanted, hook = model(x), Package(tmp_path, [], drops_masks=True).load("_hook")
    fill = hook._parts.fill_masks
    hook._parts.fill_masks = lambda graph: seen.extend([len(spread_masks(graph)), fill(graph), str(graph)])
    hook.install()
    compiled = torch.compile(model)
    compiled(x)
    with torch.profiler.profile(record_shapes=True) as trace:
        torch.testing.assert_close(compiled(x), wanted)
    assert seen[0] == 1 and "%contiguous" in seen[2].partition("scaled_dot_product_attention]")[2]
    assert [each.input_shapes[-2] for each in trace.events() if "flash_attention_for_cpu" in each.name] == [
        []
    ]


@pytest.mark.hooks
def test_what_such_a_mask_leaves_of_attention_is_no_part():
    """The CPU is made to fall back as a card does."""
    with sdpa_kernel(SDPBackend.MATH):
        spread, causal = (of_file({"source": source}, "cpu", "full") for source in (ENCODES, ATTENDS))
    has_softmax = [any("exp" in part["operations"] for part in each["parts"]) for each in (spread, causal)]
    assert (has_softmax, spread["has_needless_mask"], causal["has_needless_mask"]) == (
        [False, True],
        True,
        False,
    )
    assert any("sum" in part["operations"] for part in spread["parts"])


@pytest.mark.hooks
def test_such_a_mask_costs_no_other_graph_its_parts():
    both = (
        ENCODES
        + f"""
exec({ATTENDS!r}, causal := {{"__name__": __name__}})
Spread = Model
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.spread, self.causal = Spread(), causal["Model"]()
    def forward(self, x):
        first = self.spread(x)
        torch._dynamo.graph_break()
        return first + self.causal(x)
"""
    )
    with sdpa_kernel(SDPBackend.MATH):
        found = of_file({"source": both}, "cpu", "full")
    assert [part["count"] for part in found["parts"] if "exp" in part["operations"]] == [1]
