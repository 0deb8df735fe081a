"""Cutting a compiled graph into parts, and replacing them."""

import random
import runpy

import pytest
import torch
from cutting import Replacer, compiled, decode, llama
from kopt_bridge.parts import cut, example
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional


def same(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def parts_of(function, *inputs, **options):
    """It must compute the same with all of them replaced."""
    replacer = Replacer()
    with torch.no_grad():
        torch.testing.assert_close(compiled(function, replacer, **options)(*inputs), function(*inputs))
    return replacer


def test_a_decoding_llama_has_six_parts_in_a_layer_and_keeps_its_cache():
    model, replacer = llama(layers=2), Replacer(choose=reversed)
    same(decode(model, replacer), decode(model, lambda graph: None))
    layers = [
        [part for part in replacer.parts if f"layers.{n}." in "".join(part.modules) and part.name != "add"]
        for n in (0, 1)
    ]
    names = ["norm-linear3", "rope-cache", "attention", "linear-add", "norm-linear2-silu", "linear-add"]
    assert [part.name for part in layers[0]] == names
    assert [part.key for part in layers[0]] == [part.key for part in layers[1]]
    assert layers[0][3].key == layers[0][5].key, "they differ only in a size"
    assert layers[1][4].modules[:2] == ["model.layers.1.mlp.gate_proj", "model.layers.1.mlp.up_proj"]
    assert len(layers[0][1].writes) == 2

    def cost(part):
        return part.cost([torch.empty(each.shape, dtype=each.dtype) for each in part.fakes()])

    assert cost(layers[0][4]) == (4 * 128 * 168, 2 * (2 * 128 * 168 + 2 * 128 + 168))
    assert cost(layers[0][1])[1] < 2 * 2 * 21 * 32, "it moves less than one cache holds"


def test_a_training_step_of_any_length_keeps_its_gradients_with_any_parts_replaced():
    model, shuffle = llama(layers=1), random.Random(1)
    replacer = Replacer(choose=lambda parts: shuffle.sample(parts, len(parts) * 3 // 4))

    def gradients(change):
        step, found = compiled(model, change), []
        for length in (9, 13):
            tokens = torch.arange(3 * length).view(3, length)
            torch._dynamo.mark_dynamic(tokens, 1)
            found.append(
                torch.autograd.grad(step(tokens, labels=tokens, use_cache=False).loss, model.parameters())
            )
        return found

    same(gradients(replacer), gradients(lambda graph: None))
    wanted = {"linear3", "linear2-silu", "linear-cross-entropy", "linear2-cross-entropy", "norm-backward"}
    assert wanted <= set(replacer.names)
    assert replacer.names.count("linear-cross-entropy") == 1, "no guard made it compile again"
    assert "model.norm" in replacer.named("norm-backward").modules


def test_keys_ignore_sizes_and_offsets_but_not_constants_types_or_few_rows():
    def key(rows=(3, 40), width=32, offset=0, eps=1e-5, dtype=torch.float32):
        def layer(x, weight, table):
            return functional.linear(x, weight) * (table[offset : offset + width] + eps)

        inputs = (torch.randn(*rows, 24), torch.randn(width, 24), torch.randn(300))
        (part,) = parts_of(layer, *(each.to(dtype) for each in inputs)).parts
        return part.key

    usual = key()
    assert [key(rows=(2, 5, 7)), key(width=48, offset=17)] == [usual, usual]
    assert len({usual, key(eps=1e-6), key(dtype=torch.float64), key(rows=(2,))}) == 4


def test_a_strided_piece_takes_its_offset_as_an_argument():
    first, second = parts_of(lambda x: (x[:, 3:10].sin(), x[:, 11:18].sin()), torch.randn(5, 23)).parts
    assert first.key == second.key and (first.inputs[1:], second.inputs[1:]) == ([3], [11])


def test_the_example_transformer_fuses_its_gate_and_its_residuals(root):
    file = runpy.run_path(root / "examples/models/transformer.py")
    layer, replacer = file["Layer"]().bfloat16(), Replacer()
    inputs = [torch.randn(shape).bfloat16() for shape in ((2, 24, 512), (24, 32), (24, 32))]
    with torch.no_grad():
        same(compiled(layer, replacer)(*inputs), compiled(layer)(*inputs))
    names = ["norm", "linear", "rope", "attention", "linear-add", "norm", "linear-silu", "linear-add"]
    assert [name for name in replacer.names if name != "clone"] == names


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_a_convolution_takes_its_norm_its_residual_and_its_relu(layout):
    block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)).eval().to(memory_format=layout)
    x = torch.randn(2, 8, 5, 6).to(memory_format=layout)
    part, norm, _ = parts_of(
        lambda x: block(functional.group_norm((block(x) + x).relu(), 2)).flatten(1), x
    ).parts[:3]
    assert list(norm.fakes()[0].shape) in ([2, 5, 6, 8], [2, 30, 2, 4]), "it is channels last too"
    assert (part.name, part.kind) == ("conv3x3-norm-relu", "convolution")
    assert [list(each.shape) for each in part.fakes()[:2]] == [[2, 5, 6, 8], [8, 3, 3, 8]]


@pytest.mark.parametrize(
    ("kernel", "masked"), [("efficient", -torch.inf), ("cudnn", -torch.inf), ("cudnn", -65504.0)]
)
def test_a_cards_attention_is_found_behind_its_padded_mask(kernel, masked):
    def attend(q, k, seen):
        bias = torch.where(seen, torch.full([], 0.0), torch.full([], masked))
        bias = functional.pad(bias, (0, 3))[..., :13].expand(1, 4, 1, 13)
        k = k[:, :, None].expand(1, 2, 2, 13, 8).reshape(1, 4, 13, 8)
        return getattr(torch.ops.aten, f"_scaled_dot_product_{kernel}_attention")(q, k, k, bias, False)[0]

    q, k, seen = torch.randn(1, 4, 1, 8), torch.randn(1, 2, 13, 8), torch.arange(13).view(1, 1, 1, 13) < 9
    module = make_fx(attend, tracing_mode="fake")(q, k, seen)
    (part,) = cut(module.graph)
    wanted = functional.scaled_dot_product_attention(q, k, k, seen, enable_gqa=True)
    torch.testing.assert_close(part.function()(q, k, seen), wanted)


def test_random_and_foreign_operators_stay_outside():
    def noisy(x):
        return (x.sin() * (torch.rand_like(x) > 0.5)).sort().values.cos()

    replacer = Replacer()
    compiled(noisy, replacer)(torch.randn(4, 9).bfloat16())
    assert [part.operations for part in replacer.parts] == [["sin", "mul"], ["cos"]]


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_compute_the_same(seed):
    steps = [
        lambda a, b: a * b,
        lambda a, b: (a - b).tanh(),
        lambda a, b: a @ b[0] / 6,
        lambda a, b: a.transpose(1, 2),
        lambda a, b: a - b.mean(-1, keepdim=True),
        lambda a, b: a + b.sum((0, 1)) / 9,
        lambda a, b: functional.layer_norm(a, [6]),
        lambda a, b: torch.cat((a[..., 3:], -b[..., :3]), -1),
        lambda a, b: torch.cat((a[:, 1:], b[:, :1]), 1),
        lambda a, b: a.reshape(-1, 12).softmax(-1).reshape(a.shape),
        lambda a, b: a.sort().values,
        lambda a, b: a * b[1, :, 2:3],
        lambda a, b: torch.where(a > 0, b, 0.5),
    ]
    draw = random.Random(seed)
    plan = [(draw.choice(steps), -draw.randint(1, 3), -draw.randint(1, 3)) for _ in range(40)]

    def function(*values):
        values = list(values)
        for step, a, b in plan:
            values.append(step(values[a], values[b]))
        return values[3::4]

    torch.manual_seed(seed)
    inputs = [torch.randn(2 + seed % 2, 6, 6, dtype=torch.float64) for _ in range(3)]
    assert len(parts_of(function, *inputs, dynamic=seed >= 4).parts) >= 3


@pytest.mark.hooks
def test_inductor_lowers_the_calls_and_writes_a_cache_with_no_copy():
    def step(x, weight, cache, at):
        y = functional.linear(x, weight).relu()
        cache.index_copy_(1, at, (2 * y).transpose(0, 1))
        return y.transpose(0, 1), cache.sum(1)

    inputs = (torch.randn(3, 2, 8), torch.randn(4, 8), torch.zeros(2, 9, 4), torch.tensor([1, 7, 2]))
    copies, written = [each.clone() for each in inputs], []

    class Watcher(Replacer):
        def watched(self, part):
            def call(*given):
                assert all(each.is_contiguous() for each in given)
                written.extend(given[at].data_ptr() for at in part.writes)
                return part.function()(*given)

            return call

    torch._dynamo.reset()
    with torch._inductor.config.patch(post_grad_custom_pre_pass=Watcher(), force_disable_caches=True):
        found, wanted = torch.compile(step)(*inputs), step(*copies)
    torch.testing.assert_close((found, inputs), (wanted, copies), check_stride=True)
    assert written == [inputs[2].data_ptr()]


def test_an_example_draws_values_of_the_magnitudes_seen():
    torch.manual_seed(0)
    outlying, mask = 0.02 * torch.randn(200, 50), torch.tensor([0, -torch.inf, 0, -3e38])
    outlying[3, 3] = -0.9
    seen = example([outlying, 30 * torch.randn(999).relu().half(), torch.tensor([-100, 4, 61]), mask, 5])
    normal, positive, labels, masks, offset = (eval(each) for each in seen["draws"])
    assert seen["sizes"] == [[200, 50], [999], [3], [4], 5] and seen["peaks"][0] == pytest.approx(0.9)
    assert 0.018 < normal.std() < 0.025 and 10 < positive.mean() < 14 and positive.dtype == torch.half
    assert positive.min() >= 0 and 0 <= labels.min() <= labels.max() <= 61 and masks.abs().max() < 1
    assert offset == 5
