"""PyTorch as the source of right answers, and as the baseline."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from . import Refusal, exchange, timing
from .operation import Operation, Script, outputs_of, without_memory

AUTOCAST = {"fp16": torch.float16, "bf16": torch.bfloat16}

Specs = list[dict[str, Any]]


@functools.lru_cache(maxsize=1)
def script_of(source: str) -> Script:
    return Script(source, "reference.py")


@functools.lru_cache(maxsize=1)
def load(source: str) -> Operation:
    script = script_of(source)
    return Operation(without_memory(script.model), without_memory(script.inputs))


@functools.lru_cache(maxsize=1)
def compile_model(source: str) -> Any:
    torch.compiler.reset()
    # Past this limit, which is 8 by default, further shapes would silently run eagerly.
    torch._dynamo.config.cache_size_limit = 1024
    return torch.compile(load(source).model, dynamic=False)


@contextlib.contextmanager
def working_on(gpu: int | None, operation: Operation) -> Iterator[str]:
    """Yields the device, and afterwards gives its memory back, since kopt needs the card too."""
    on_gpu = timing.use_gpu(gpu)
    try:
        with torch.no_grad():
            yield "cuda" if on_gpu else "cpu"
    finally:
        for slot, _ in operation.slots:
            slot.holder[slot.key] = None
        if on_gpu:
            torch.cuda.empty_cache()


def at_precision(precision: str, device: str, timed: bool = False) -> Any:
    timing.set_tf32(precision, timed)
    return torch.autocast(device, AUTOCAST[precision]) if precision in AUTOCAST else contextlib.nullcontext()


def inputs_of(tensors: Specs, file: str, device: str, wider: torch.dtype | None = None) -> dict[str, Tensor]:
    def fetch(spec: dict[str, Any]) -> Tensor:
        tensor = exchange.fetch(spec, file, device)
        return (
            tensor.to(wider)
            if wider and tensor.is_floating_point() and tensor.itemsize < wider.itemsize
            else tensor
        )

    return {spec["name"]: fetch(spec) for spec in tensors if not spec["output"]}


def answer(source: str, tensors: Specs, file: str, gpu: int | None, precision: str | None) -> None:
    """Writes the outputs: at `precision`, or else in the widest type that the code and the memory allow."""
    operation, wanted = load(source), [spec for spec in tensors if spec["output"]]

    def attempt(wider: torch.dtype | None) -> None:
        with working_on(gpu, operation) as device, at_precision(precision or "full", device):
            outputs = outputs_of(operation.model(*operation.bind(inputs_of(tensors, file, device, wider))))
            if len(outputs) != len(wanted):
                raise Refusal(
                    f"it returns {len(outputs)} tensors, and the signature has {len(wanted)} outputs"
                )
            for output, spec in zip(outputs, wanted, strict=True):
                exchange.deliver(output, spec, file)

    for wider in () if precision else (torch.float64, torch.float32):
        with contextlib.suppress(RuntimeError, TypeError, AssertionError):
            attempt(wider)
            break
    else:
        attempt(None)
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def time(
    source: str,
    tensors: Specs,
    file: str,
    gpu: int,
    precision: str,
    compiled: bool,
    warmup: int,
    launches: int,
) -> list[float]:
    if not torch.cuda.is_available():
        raise Refusal(timing.NO_GPU)
    operation = load(source)
    model = compile_model(source) if compiled else operation.model

    def measure() -> list[float]:
        with working_on(gpu, operation) as device, at_precision(precision, device, timed=True):
            arguments = operation.bind(inputs_of(tensors, file, device))
            return timing.device_ms(lambda: model(*arguments), warmup, launches)

    times = measure()
    torch.cuda.empty_cache()
    return times
