"""Puts exported kernels into a model, keeps those that help, and measures the whole."""

import contextlib
import copy
import functools
import inspect
import pprint
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils import _pytree as pytree

from . import Refusal, code, serving, timing
from .graph import Region, Traced
from .operation import outputs_of

Made = TypeVar("Made")

ROUNDS = 15
# A patch must make the whole model this much faster.
LEAST_GAIN = 1.005
# The error may be this many times the eager model's, or else this share of the output's scale.
EAGER_ERRORS, LEAST_ERROR = 2.0, 1e-4

TEMPLATE = '''"""The model with kopt's kernels, for the profiled shapes: `patched(model)(*inputs)`."""

{serving}

aten = torch.ops.aten
HERE = Path(__file__).resolve().parent
sys.path += [str(HERE / name) for name in {names}]
{imports}_check_origin({modules}, HERE)


def _forward(device, {parameters}):
{body}


def patched(model):
    """It shares the model's weights, and returns its output tensors in order. A backward pass raises."""
    return _serve(model, _forward, torch.load(HERE / "constants.pt"), _HELD, _ATTRIBUTES, _ARGUMENTS)


_HELD = {held}
_ATTRIBUTES = {attributes}
_ARGUMENTS = {arguments}
'''

Step = tuple[list[Node], list[Node], str]


def steps(traced: Traced, calls: dict[Node, tuple[Region, str]]) -> list[Step]:
    """What is made, from what, and by which expression, in an order that works."""
    names, done = (
        {node: f"v_{node.name}" for node in traced.nodes},
        {node for node in traced.nodes if node.op == "placeholder"},
    )
    found: list[Step] = []
    waiting = list(reversed(traced.nodes[-1].all_input_nodes))
    while waiting:
        node = waiting.pop()
        if node in done:
            continue
        region, function = calls.get(node, (Region([], node.all_input_nodes, [node]), ""))
        if unmade := [each for each in region.inputs if each not in done]:
            waiting += [node, *reversed(unmade)]
            continue
        call = f"{function}({', '.join(names[each] for each in region.inputs)})"
        found.append(
            (region.outputs, region.inputs, call if function else code.expression(node, names, "device"))
        )
        done.update(region.outputs)
    return found


def attributes(traced: Traced, held: list[str]) -> dict[str, object]:
    """What the graph assumes of the model: its tensors' shapes, its settings, and the modes that matter."""
    paths = [*held, *(f"{path}.training" for path in traced.moded)]
    for prefix, module in traced.model.named_modules():
        numbers = (key for key, value in vars(module).items() if isinstance(value, (int, float)))
        paths += [f"{prefix}.{key}" for key in numbers if key != "training" and not key.startswith("_")]
    found = {}
    for path in paths:
        # A tensor that `forward` makes has no place in the model.
        with contextlib.suppress(AttributeError, KeyError):
            holder, key = serving._place(traced.model, path)
            found[path.lstrip(".")] = serving._form(holder[key])
    return found


def program(traced: Traced, patches: list[dict[str, str]]) -> str:
    functions = {patch["key"]: patch["name"] for patch in patches}
    regions = ((region, functions.get(code.key(region) or "")) for region in traced.regions())
    ordered = steps(
        traced, {node: (region, name) for region, name in regions if name for node in region.outputs}
    )
    names, lines = {node: f"v_{node.name}" for node in traced.nodes}, []
    last_use = {node: number for number, (_, used, _) in enumerate(ordered) for node in used}
    for number, (made, used, expression) in enumerate(ordered):
        lines.append(f"    {', '.join(names[node] for node in made)} = {expression}")
        if spent := [
            node for node in used if last_use[node] == number and traced.nodes[-1] not in node.users
        ]:
            lines.append(f"    del {', '.join(names[node] for node in spent)}")
    results = (code.literal(each, names, "device") for each in traced.nodes[-1].args[0])
    held = [spec.target for spec in traced.signature.input_specs if spec.target]
    return TEMPLATE.format(
        serving=inspect.getsource(serving).split("\n\n", 1)[1],
        modules=[f"kopt_{name}" for name in functions.values()],
        names=list(functions.values()),
        imports="".join(f"from kopt_{name} import {name}\n" for name in functions.values()),
        parameters=", ".join(names[node] for node in traced.nodes if node.op == "placeholder"),
        body="\n".join([*lines, f"    return {', '.join(results)}"]),
        held=held,
        attributes=pprint.pformat(attributes(traced, held), sort_dicts=False),
        arguments={
            name: serving._form(leaf) for name, leaf in serving._inputs(tuple(traced.arguments)).items()
        },
    )


def exact_outputs(traced: Traced) -> list[Tensor]:
    """In the widest type that the model runs in."""
    for wider in (torch.float64, torch.float32):
        try:
            arguments = pytree.tree_map_only(
                Tensor,
                lambda each, to=wider: each.to(to) if each.is_floating_point() else each,
                traced.arguments,
            )
            return outputs_of(copy.deepcopy(traced.model).to(wider)(*arguments))
        except RuntimeError:
            continue
    return outputs_of(traced.model(*traced.arguments))


def error(result: object, exact: list[Tensor]) -> float:
    """The greatest error of an element, over the root mean square of its tensor."""
    errors = []
    for got, want in zip(outputs_of(result), exact, strict=True):
        got, want = got.double(), want.double()
        gaps = torch.where((got == want) | (got.isnan() & want.isnan()), 0, (got - want).abs())
        errors.append(
            (gaps.max() / want.nan_to_num(0, 0, 0).square().mean().sqrt().clamp(min=1e-300)).nan_to_num(
                1e30, 1e30
            )
        )
    return float(max(errors))


def race(models: list[Callable[..., object]], arguments: list[Any], on_gpu: bool) -> list[float]:
    """Each one's median time, taking turns. The first round warms up."""
    rounds = [
        [timing.wall_ms(functools.partial(each, *arguments), on_gpu) for each in models]
        for _ in range(ROUNDS + 1)
    ]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def patch(
    source: str, patches: list[dict[str, str]], folder: str, gpu: int | None, precision: str
) -> dict[str, Any]:
    """Each patch has its package under `folder`, where `patched.py` then goes too."""
    on_gpu, file = timing.use_gpu(gpu), Path(folder, "patched.py")
    if gpu is not None and not on_gpu:
        raise Refusal(timing.NO_GPU)
    traced = Traced(source, "cuda" if on_gpu else "cpu", precision)
    torch.save(traced.constants, Path(folder, "constants.pt"))
    keys = {code.key(region) for region in traced.regions()}

    def build(chosen: list[dict[str, str]]) -> Any:
        names: dict[str, Any] = {"__file__": str(file)}
        exec(compile(program(traced, chosen), str(file), "exec"), names)
        return names["patched"](traced.model)

    def untimed(work: Callable[[], Made]) -> Made:
        """TF32 convolutions would loosen the error that is allowed."""
        timing.set_tf32(precision, timed=False)
        made = work()
        timing.set_tf32(precision, timed=True)
        return made

    def error_of(model: Callable[..., object]) -> float:
        return error(untimed(lambda: model(*traced.arguments)), exact)

    with torch.no_grad():
        exact, verdicts = untimed(lambda: exact_outputs(traced)), []
        kept: list[dict[str, str]] = []
        allowed = max(EAGER_ERRORS * error_of(traced.model), LEAST_ERROR)
        current = build([])
        for each in patches:
            if each["key"] not in keys:
                verdicts.append("not in the model")
                continue
            trial = build([*kept, each])
            if error_of(trial) > allowed:
                verdicts.append("changes the output")
                continue
            before, after = race([current, trial], traced.arguments, on_gpu)
            verdicts.append("kept" if before / after >= LEAST_GAIN else "no gain")
            if verdicts[-1] == "kept":
                current, kept = trial, [*kept, each]
        file.write_text(program(traced, kept), encoding="utf-8")

        models, warnings = [traced.model, current], list(traced.warnings)
        try:
            compiled = torch.compile(traced.model, dynamic=False)
            compiled(*traced.arguments)
            models.append(compiled)
        except Exception as failure:
            warnings.append(f"torch.compile is left out: {str(failure).strip()[:300]}")
        times = dict(
            zip(
                ["eager_ms", "patched_ms", "compiled_ms"],
                race(models, traced.arguments, on_gpu),
                strict=False,
            )
        )
        found = error_of(current)
    device = torch.cuda.get_device_name() if on_gpu else "CPU"
    return times | {
        "device": device,
        "verdicts": verdicts,
        "error": found,
        "allowed_error": allowed,
        "warnings": warnings,
    }
