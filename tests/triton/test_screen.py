"""What a Triton file may hold."""

import sys
import types
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[2] / "harness" / "lang" / "triton" / "python"))
from kopt_triton import allowed  # noqa: E402
from kopt_triton.compiling import build  # noqa: E402
from kopt_triton.errors import Refused  # noqa: E402
from kopt_triton.loading import load  # noqa: E402

pytestmark = pytest.mark.releases
HEAD = "import triton\nimport triton.language as tl\n"
JIT = "@triton.jit\ndef k(x):\n"

# `!` marks the line that is refused.
AT_THE_TOP = [
    "import os !",
    "import torch !",
    "import triton.runtime !",
    "from triton.language import * !",
    "from triton.language.core import builtins !",
    "from triton import autotune !",
    "from . import x !",
    "from __future__ import barry_as_FLUFL !",
    "print(1) !",
    "class A: pass !",
    "if True: X = 1 !",
    "X = open('f') !",
    "X = tl.constexpr(len('ab')) !",
    "X = tl.constexpr((lambda: 1)()) !",
    "X = [i for i in (1, 2)] !",
    "X = f'{1}' !",
    "X = tl !",
    "X = tl.core.builtins !",
    "X = tl.float32.__class__ !",
    "X: print(1) = 1 !",
    "open: tl.constexpr !",
    "X = eval !\neval = 1",
    "tl.load = 1 !",
    "tl = 1 !",
    "int = tl.load !",
    "__builtins__ = 1 !",
    "X = 1 // 0 !",
    "def launch(x): pass !",
    "async def f(): pass !",
    "@triton.autotune(configs=[], key=[]) !\n" + JIT + "    pass",
    "@triton.constexpr_function !\ndef f(x): return x",
    "@triton.jit(repr=print) !\ndef k(x): pass",
    "@triton.jit(noinline=print(1)) !\ndef k(x): pass",
    "@triton.jit(do_not_specialize=['\\ndef k(x): y']) !\ndef k(x): pass",
    "@triton.jit\ndef k(x=print(1)): pass !",
    "@triton.jit\ndef k(x: print(1)): pass !",
    "@triton.jit\ndef k(x) -> print(1): pass !",
    "@triton.jit\ndef k(*x): pass !",
    "@triton.jit\ndef k(tl): pass !",
    JIT + "    pass\nk[(1,)](0) !",
    JIT + "    pass\nX = tl.constexpr(k(0)) !",
    "X = ( !",
    "X = 1\rimport os !",
]
IN_A_FUNCTION = [
    "import os !",
    "open('f') !",
    "X: tl.constexpr = eval('1') !",
    "y = getattr(x, 'handle') !",
    "if False: getattr = 1 !",
    "y = x.__class__ !",
    "y = x.handle !",
    "y = k.fn !",
    "y = tl.load.__globals__ !",
    "y = '{0.__class__}'.format(x) !",
    "y = f'{x.handle}' !",
    "y = tl.core.builtins.open !",
    "y = tl.extra.libdevice.core !",
    "y = triton.compile('f') !",
    "y = tl.target_info.is_cuda() !",
    "y: tl.constexpr = tl !",
    "y = __builtins__ !",
    "x.dtype = 1 !",
    "y = lambda: 1 !",
    "y = (i for i in x) !",
    "y = [np for np in x]\n    np.load('f') !",
    "y = [np for np in np] !",
    "def inner(): pass !",
    "global y !",
    "with x: pass !",
    "yield x !",
    "(y := 1) !",
    "k[(1,)](x) !",
    "tl.load(x, _semantic=x) !",
    "tl.load(**x) !",
]


@pytest.mark.parametrize("text", AT_THE_TOP + [JIT + "    " + line for line in IN_A_FUNCTION])
def test_host_code_is_refused_at_its_line(text, capsys):
    source = HEAD + text
    line = source[: source.index(" !")].count("\n") + 1
    with pytest.raises(Refused, match=f"^kernel.py, line {line}: "):
        load(source.replace(" !", ""))
    assert not capsys.readouterr().out


def test_another_encoding_is_refused_since_python_would_read_other_code():
    with pytest.raises(Refused, match="line 1: a kernel file is UTF-8"):
        load("# coding: unicode_escape\n" + HEAD)


USUAL = '''# -*- coding: utf-8 -*-
"""Ünusual words."""
import triton
import triton.language as tl
from triton import jit
from triton.language.extra.libdevice import rsqrt
from triton.language.extra import libdevice

LOG2E: tl.constexpr = tl.constexpr(1.4426950408889634)
LOW, WIDE = tl.constexpr(-float("inf")), tl.constexpr(triton.next_power_of_2(3) * 4)

@jit
def larger(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)

@triton.jit(
    do_not_specialize=["n"],
)
def k(x, n: tl.int64, B: "tl.constexpr" = 16, KIND: tl.constexpr = "tanh"):
    """Says what it does."""
    tl.static_assert(B % WIDE == 0, f"{B} is odd")
    _sum = tl.zeros([B], dtype=x.dtype.element_ty)
    for at in tl.range(0, min(n, 9), num_stages=2):
        _sum += tl.load(x + at + tl.arange(0, B), mask=at < n, other=LOW)
    if KIND == "tanh" and _sum.dtype.is_fp32():
        _sum = libdevice.tanh(_sum) * rsqrt(_sum) + tl.math.exp2(_sum * LOG2E)
    tl.store(x, tl.reduce(_sum[:, None].T.to(tl.float32), None, larger))
'''


def compiled(source):
    arguments = [{"kind": "pointer", "dtype": "float32"}, {"kind": "scalar", "dtype": "int32"}]
    options = dict.fromkeys(["warps", "stages", "ctas", "cooperative", "delayed"])
    entry = {"name": "k", "function": "k", "arguments": arguments, **options}
    card = {"capability": 80, "max_registers": None, "max_shared_bytes": 1 << 16}
    return build({"source": source, "entries": [entry], **card})


def test_what_kernels_usually_hold_compiles_however_the_file_was_saved():
    built = compiled(USUAL)
    assert built["kernels"][0]["parameters"][1] == {"scalar": "int64"}
    assert compiled("\ufeff" + USUAL.replace("\n", "\r\n"))["cubin"] == built["cubin"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("= 16", "= 8", "line 21: 8 is odd"),
        ("_sum * LOG2E", "_sum.to(tl.int32)", "line 26: .*fp32"),
        ("tl.maximum(a, b,", "tl.maximum(a, b, a, b,", "line 14: "),
    ],
)
def test_tritons_own_errors_name_the_files_line(old, new, words):
    with pytest.raises(Refused, match=words):
        compiled(USUAL.replace(old, new))


def test_no_allowed_name_is_a_module_and_no_operation_is_missing():
    import importlib

    import triton.language as tl

    for path in allowed.MODULES:
        for name, value in vars(importlib.import_module(path)).items():
            if allowed.is_member(f"{path}.{name}"):
                assert not isinstance(value, types.ModuleType), f"{path}.{name}"
                assert not callable(value) or value.__module__.startswith("triton"), f"{path}.{name}"
    operations = {name for name, value in vars(tl).items() if tl.core.is_builtin(value)}
    assert operations <= allowed.OPERATIONS


def test_lazy_annotations_run_nothing_and_give_triton_the_same_parameters():
    kernel = "@triton.jit\ndef k(x: tl.const, n: tl.int64, a: float, B: tl.constexpr = 1): pass\n"
    lazy = "from __future__ import annotations\n" + HEAD
    usual, alike = (
        [(each.annotation_type, each.is_constexpr, each.is_const) for each in load(head + kernel)["k"].params]
        for head in (HEAD, lazy)
    )
    assert usual == alike and usual[1][0] == "i64"
    with pytest.raises(Refused, match="line 5: calling `print`"):
        load(lazy + kernel.replace("float", "print(1)"))
