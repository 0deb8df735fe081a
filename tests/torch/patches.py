"""Patch packages for the tests. Their kernels are scripted: Python that has an export's interface."""

import importlib
import itertools
import json
import shutil
import sys
import uuid
from pathlib import Path

import torch
from kopt_bridge import parts
from torch._inductor import config

ROOT = Path(__file__).resolve().parents[2]
BRIDGE, MODEL = ROOT / "harness/lang/torch/python/kopt_bridge", ROOT / "src/export/model"

SCRIPTED = """
from types import SimpleNamespace as _Space
_reference, _changed = _Space(function=op), {part.writes}
_workload = _Space(GIVEN=[_Space(name=f"x{{at}}") for at in range({tensors})], CHANGED=_changed, MADE=[0] * {made})
calls, most_rows, instead = [], 1 << 30, None
def set_strict(): pass
def {name}(*given):
    assert all(each.is_contiguous() for each in given if isinstance(each, torch.Tensor))
    made = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.contiguous, (instead or op)(*given))
    if any(each.dim() and each.shape[0] > most_rows for each in torch.utils._pytree.tree_leaves(made) if each is not None):
        raise ValueError("it is strict, because of its scripted limit")
    calls.extend([1] * (type(given[0]) in (torch.Tensor, torch.nn.Parameter)))
    return made
"""


def parts_of(run, **options):
    """Of each graph that `run(compile)` compiles, one part for each key. No code is generated."""
    found = {}

    def inner(graph, inputs, **_):
        torch._inductor.fx_passes.post_grad.view_to_reshape(graph)
        for part in parts.cut(graph.graph):
            found.setdefault(part.key, part)
        return torch._functorch.aot_autograd.make_boxed_func(graph.forward)

    def backend(graph, inputs):
        with config.patch(force_disable_caches=True):
            return torch._inductor.compile_fx.compile_fx(graph, inputs, inner_compile=inner)

    importlib.import_module("torch._inductor.compile_fx")
    run(lambda model: torch.compile(model, backend=backend, **options))
    torch.compiler.reset()
    return list(found.values())


class Package:
    """Laid out as kopt lays it out. `exports` has real `torch` exports, for the first parts."""

    def __init__(self, folder, found, exports=(), **measured):
        # So that Inductor's caches hold nothing of it.
        self.name, self.folder = f"kopt_patch_{uuid.uuid4().hex[:8]}", folder
        own, self.parts = folder / self.name, {f"part{at}": part for at, part in enumerate(found, 1)}
        shutil.copytree(MODEL / "package", own)
        shutil.copytree(BRIDGE / "parts", own / "_parts")
        shutil.copy(BRIDGE / "launch.py", own / "_launch.py")
        for name in ("patched.py", "pyproject.toml"):
            text = (MODEL / "templates" / f"{name}.tmpl").read_text()
            (folder / name).write_text(text.replace("{{ package }}", self.name))
        keys = {name: part.key for name, part in self.parts.items()}
        (own / "patch.json").write_text(json.dumps({"kernels": keys, **measured}))
        (own / "kernels").mkdir()
        (own / "kernels" / "__init__.py").touch()
        for (name, part), export in itertools.zip_longest(self.parts.items(), exports):
            if export:
                shutil.copytree(export / f"kopt_{name}", own / "kernels" / name)
                continue
            counts = {"tensors": part.schema.count(" x"), "made": len(part.outputs)}
            (own / "kernels" / f"{name}.py").write_text(
                part.source + SCRIPTED.format(name=name, part=part, **counts)
            )

    def load(self, module=""):
        sys.path.insert(0, str(self.folder))
        try:
            return importlib.import_module(f"{self.name}.{module}".rstrip("."))
        finally:
            sys.path.pop(0)

    def kernel(self, *operations):
        """The name of the first whose part has all these operations, and its module."""
        name = next(name for name, part in self.parts.items() if set(operations) <= set(part.operations))
        return name, self.load(f"kernels.{name}")

    def calls(self):
        """Of each kernel, since this was last asked."""
        modules = [self.load(f"kernels.{name}") for name in self.parts]
        counts = [len(each.calls) for each in modules]
        for each in modules:
            each.calls.clear()
        return counts
