"""Turns `triton.language` over to the interpreter, once and for the life of this process."""

import dataclasses
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from . import hints, libdevice, reductions, syntax
from .builder import Builder


def call(function: interpreter.InterpretedFunction, *arguments: Any, **named: Any) -> Any:
    """The interpreter's own patches the whole language again, and hides the type of an exception."""
    return function.rewrite()(*arguments, **named)


def install() -> Builder:
    np.seterr(all="ignore")
    builder: Builder = interpreter.interpreter_builder
    builder.__class__ = Builder
    # A compiled kernel's integers wrap, and testing for that takes half of the time.
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    interpreter.InterpretedFunction.__call__ = call
    interpreter.FunctionRewriter.ast_transformer = syntax.Transformer()
    # The interpreter copies its own globals into those of each function.
    vars(interpreter).update(syntax.HELPERS)

    for module in (tl, tl.core):
        module.range, module.static_print = syntax.loop, syntax.BUILT_INS["print"]
        module.multiple_of, module.max_contiguous = hints.multiple_of, hints.max_contiguous
        module.max_constancy, module.condition = hints.max_constancy, lambda test, *_, **__: test
    for owner in (tl, tl.core, tl.tensor):
        owner.reduce, owner.associative_scan = reductions.reduce, reductions.associative_scan
    # NumPy 2.5 no longer turns an array of one element into a number.
    tl.tensor.__index__ = lambda tensor: int(tensor.handle.data.item())
    del interpreter.KernelInterface.__getitem__
    libdevice.install()
    return builder
