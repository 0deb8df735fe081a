"""The `torch` export of a Triton winner: on the GPU if there is one, and else on its stand-in."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl
from torch._inductor.utils import run_and_get_code
from triton_exports import HERE, ON_GPU, any_card, compiled, export, load, own_test, random, same

OPAQUE = "torch.ops.kopt_triton_"


@pytest.fixture(autouse=True)
def card():
    with any_card() as found:
        yield found


def inputs(rows):
    return random(rows, 32, requires_grad=True), random(32, requires_grad=True), random(32)


def both_passes(op, given, *scalars):
    y = op(*given, *scalars)
    return y, torch.autograd.grad(y.t().square().sum(), given[:2])


def test_it_is_the_winners_source_and_its_picks_with_no_cubin(card):
    it, folder = load("gate"), export("triton_gate", "torch")
    winner = (HERE / "operations" / "gate" / "kernel.py").read_text()
    assert winner[winner.index("import") :] in (folder / "kopt_triton_gate" / "kernel.py").read_text()
    assert not list(folder.rglob("*.cubin"))
    assert "It has not run on an AMD card" in (folder / "README.md").read_text()
    for rows in (1, 16, 9):
        given = inputs(rows)
        same(both_passes(it.fast, given, 1), both_passes(it.op, given, 1))
    if card:
        forward = [each for each in card.eager if each.name == "gate_entry"]
        assert [(each.metadata.num_warps, each.src.constants[(8,)]) for each in forward] == [
            (1, 1),
            (2, 4),
            (2, 4),
        ]


@pytest.mark.parametrize("all_rows", [[1], [9, 12, 16]])
def test_inductor_compiles_the_launches_of_both_passes_once(all_rows):
    it, all_given = load("gate"), []
    for x, *others in map(inputs, all_rows):
        all_given.append((x.detach().t().contiguous().t().requires_grad_(), *others))
        torch._dynamo.maybe_mark_dynamic(all_given[-1][0], 0)
    fast = torch.compile(it.fast, fullgraph=True)
    found, code = run_and_get_code(lambda: [both_passes(fast, given) for given in all_given])
    same(found, [both_passes(it.op, given) for given in all_given])
    forward, backward = code
    assert "gate_entry" in forward and "ungate_entry" in backward and OPAQUE not in forward + backward


def test_what_is_saved_and_what_lacks_a_gradient():
    it, (x, w, shift), saved = load("gate"), inputs(5), []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        it.fast(x, w, shift)
    assert [each.shape for each in saved] == [w.shape, (160,), (160,)]
    it.package.set_strict(False)
    with pytest.warns(it.package.FallbackWarning, match="`shift` requires a gradient"):
        it.fast(x, w, shift.requires_grad_()).sum().backward()
    same(shift.grad, torch.full_like(shift, 5))


@pytest.mark.releases
def test_inputs_are_written_with_the_types_that_were_checked(card):
    it, ours = load("update"), [random(100) for _ in range(3)]
    theirs = [each.clone() for each in ours]
    for step in (1, 16):
        assert it.fast(*ours, 0.25, step) is ours[0]
        it.op(*theirs, 0.25, step)
    _, code = compiled(it.fast, *ours, 0.25, 1)
    it.op(*theirs, 0.25, 1)
    same(ours, theirs)
    assert "update_entry" in code and OPAQUE not in code
    if card:
        assert card.eager[0].src.signature["arg_lr"] == "fp64"


def test_a_call_that_inductor_could_get_wrong_stays_one_operator():
    it, whole, m = load("update"), random(200), random(100)
    ours, theirs = [whole, m], [whole.clone(), m.clone()]
    _, code = compiled(lambda whole, m: it.fast(whole[:100], whole[100:], m, 0.25, 3), *ours)
    it.op(theirs[0][:100], theirs[0][100:], theirs[1], 0.25, 3)
    same(ours, theirs)
    assert OPAQUE in code

    it = load("gate")
    fast = torch.compile(it.fast, backend="aot_eager", fullgraph=True)
    for gain in (0.5, 0.6, 0.7):
        given = inputs(3)
        same(both_passes(fast, given, gain), both_passes(it.op, given, gain))


def test_the_operators_pass_opcheck_and_torch_export_keeps_them():
    for name, arguments in [
        ("gate", (*inputs(5), 0.5)),
        ("update", (random(9), random(9), random(9), 0.25, 3)),
    ]:
        load(name)
        operator = getattr(getattr(torch.ops, f"kopt_triton_{name}"), f"triton_{name}").default
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}
    it, x = load("layer"), random(4, 32)
    model = it.package.Model().to(x.device)
    program = torch.export.export(model, (x,)).run_decompositions()
    assert OPAQUE in program.graph_module.code
    same(program.module()(x), it.Model.forward(model, x))


def test_constant_inputs_are_prepared_once(card):
    it, x = load("layer"), random(4, 32)
    model = it.package.Model().to(x.device)
    prepared = it.package.triton_layer_prepare(model, x)
    for function in (prepared, prepared, torch.compile(prepared, backend="aot_eager", fullgraph=True)):
        same(function(model, x), it.Model.forward(model, x))
    model.fc.weight.add_(1)
    same(prepared(model, x), it.Model.forward(model, x))
    if card:
        assert [each.name[0] for each in card.eager] == list("hppphp")
    found, code = compiled(model, x)
    same(found, it.Model.forward(model, x))
    assert "halve_entry" in code


def test_both_kinds_of_descriptor_work_and_leave_the_programs_allocator():
    with any_card(90) as card:
        tiles, x = load("tiles").fast, random(13, 48)
        allocator = triton.runtime._allocation._allocator.get()
        same(tiles(x, 0.5, 1), 0.5 * x + 1)
        assert triton.runtime._allocation._allocator.get() is allocator
        same(compiled(tiles, x, 0.5, 3)[0], 0.5 * x + 3)
        with pytest.raises(ValueError, match="was made for"):
            tiles(random(16, 48), 0.5, 1)
    if card:
        assert card.eager[0].src.signature["arg_tile"] == "tensordesc<fp32[8, 64]>"
        assert card.eager[1].metadata.global_scratch_size and card.eager[1].src.signature["arg_step"] == "i64"


@triton.jit(do_not_specialize=["count"])
def mixed(bits: tl.pointer_type(tl.int32), y, flag, small: tl.int8, count, one, scale, nothing, last=16):
    tl.static_assert(small.dtype == tl.int8 and scale.dtype == tl.float32 and flag.dtype == tl.int1)
    tl.static_assert(nothing is None and count.dtype == tl.int32)
    values = tl.load(bits + tl.arange(0, last * one)).to(tl.float32, bitcast=True)
    target = tl.make_tensor_descriptor(y, [1, 16], [16, 1], [1, 16])
    target.store([0, 0], tl.where(flag, values * scale + small + count, 0)[None, :])


def test_an_entry_gives_inductor_each_kind_of_argument():
    package, x = load("gate").package, random(16)

    def entered(small):
        given = (x, x.clone(), True, small, 1, package._terms.Fixed(1), 0.5, None)
        return package._entry.entered(package._terms.Launch(mixed, (1,), given, {}))

    entry, _ = entered(3)

    @torch.library.triton_op("kopt_test::mixed", mutates_args=())
    def call(x: torch.Tensor) -> torch.Tensor:
        y = torch.empty_like(x)
        torch.library.wrap_triton(entry)[(1,)](x, y, True, 3, 1, 1, 0.5, None)
        return y

    with any_card(90):
        same(compiled(call, x)[0], 0.5 * x + 4)
    with pytest.raises(ValueError, match="too narrow"):
        entered(128)


def test_another_card_gets_the_reference_until_it_is_allowed(monkeypatch):
    it, given = load("gate"), inputs(2)
    monkeypatch.setattr(it.package._driver, "card", lambda device: ("gfx942", 304))
    monkeypatch.setattr(it.package._driver, "takes_any_card", False)
    it.package._plan.plan_for.cache_clear()
    it.package._run.known.clear()
    with pytest.raises(ValueError, match="this card is gfx942.*KOPT_ANY_CARD=1"):
        it.fast(*given)
    with pytest.raises(ValueError, match="this card is gfx942"):
        torch.ops.kopt_triton_gate.triton_gate(*given, 0.5)
    it.package.allow_any_card()
    same(it.fast(*given), it.op(*given))


def test_a_kernel_that_inductor_cannot_copy_is_told_from_one_that_it_can(tmp_path, monkeypatch):
    head = "import triton\nimport triton.language as tl\nimport triton.language as L\n"
    head += "from triton.language.extra import libdevice\nfrom triton.language import exp\n"
    head += "LOW, HALF = tl.constexpr(float('-inf')), tl.constexpr(0.5)\n"
    uses = {"HALF": True, "libdevice.tanh(x)": True, "exp(x)": True, "k0(x)": True}
    uses |= {"LOW": False, "L.exp(x)": False, "k4(x)": False}
    text = "".join(f"@triton.jit\ndef k{at}(x):\n    return {use}\n" for at, use in enumerate(uses))
    (tmp_path / "to_copy.py").write_text(head + text)
    monkeypatch.syspath_prepend(tmp_path)
    kernels, is_copyable = __import__("to_copy"), load("gate").package._copyable.is_copyable
    assert [is_copyable(getattr(kernels, f"k{at}")) for at in range(len(uses))] == list(uses.values())


@pytest.mark.parametrize("name", ["gate", "layer"])
def test_its_own_test_passes(name):
    assert own_test(f"triton_{name}") >= 1


def compile_for(card, folder):
    done = subprocess.run([sys.executable, folder / "test/compile.py", card], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(("name", "kernels"), [("gate", 3), ("tiles", 2)])
def test_a_portable_kernel_compiles_for_gfx942(name, kernels):
    status, said = compile_for("gfx942", export(f"triton_{name}", "torch"))
    lines = said.splitlines()
    assert status == 0 and all(line.endswith("compiles for gfx942, and was not run") for line in lines), said
    assert len({line.split()[0] for line in lines}) == kernels


def test_a_kernel_with_ptx_does_not(tmp_path):
    folder = shutil.copytree(export("triton_gate", "torch"), tmp_path / "copy")
    file = folder / "kopt_triton_gate" / "kernel.py"
    ptx = 'tl.inline_asm_elementwise("cos.approx.f32 $0, $1;", "=f,f", [angle], tl.float32, True, 1)'
    file.write_text(file.read_text().replace("tl.cos(angle)", ptx))
    status, said = compile_for("gfx942", folder)
    assert status == 1 and said.startswith("gate at") and "compiles for" not in said.splitlines()[0], said


@pytest.mark.skipif(ON_GPU, reason="it is about a machine with no card")
def test_tritons_interpreter_runs_it():
    script = "import exported, torch; it = exported.load('triton_gate'); x = torch.randn(3, 32), torch.randn(32), torch.randn(32)\n"
    script += "exported.same(torch.compile(it.fast, backend='aot_eager', fullgraph=True)(*x), it.op(*x))"
    script = script.replace(
        "it = ", f"exported.export = lambda *_: {str(export('triton_gate', 'torch'))!r}; it = "
    )
    subprocess.run(
        [sys.executable, "-c", script], cwd=HERE, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True
    )
