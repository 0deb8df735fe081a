"""Draws the differential run's shapes and values, within what a workload allows."""

import math
from collections.abc import Callable
from random import Random
from typing import Any

import numpy as np
from driver import Array, storage
from syntax import Names, evaluate, split

from workload import Tensor, Workload

Generator = Any
# Most trials are small, so that there can be many. These are limits on a trial's elements, and their odds.
# They grow for a workload whose smallest shape is large.
BUDGETS = {1 << 9: 30, 1 << 12: 45, 1 << 15: 22, 1 << 18: 2.7, 1 << 21: 0.3}
# In this share of trials, one or two sizes are long and the rest are tiny.
THIN_SHARE, THIN_BUDGET, TINY = 0.08, 1 << 18, 3


def draw_size(random: Random, limits: dict[str, float], budget: int) -> int:
    step = int(limits.get("multiple_of", 1))
    low, high = math.ceil(limits["min"] / step), int(limits["max"]) // step
    top = max(low, min(high, budget // step))
    spread = round((low + 1) * ((top + 1) / (low + 1)) ** random.random()) - 1
    unit = 1 << random.randrange(2, 11)
    near_multiple = round(spread / unit) * unit + random.randint(-1, 1)
    edge = random.choice([low, low + 1, top - 1, top])
    size = random.choice([spread, spread, near_multiple, random.randint(low, top), edge])
    return step * min(max(size, low), high)


def draw_scalars(random: Random, workload: Workload) -> dict[str, float]:
    budget = random.choices(list(BUDGETS), list(BUDGETS.values()))[0]
    least = {**workload.cases[0], **{name: limits["min"] for name, limits in workload.ranges.items()}}
    budget = min(budget * max(1, workload.elements(least) // 256), max(BUDGETS))
    sizes = [name for name in workload.ranges if name not in workload.floats]
    thin = len(sizes) > 1 and random.random() < THIN_SHARE
    budget = THIN_BUDGET if thin else budget
    while True:
        long = random.sample(sizes, random.randint(1, min(2, len(sizes) - 1))) if thin else sizes
        scalars = dict(random.choice(workload.cases))
        for name, limits in workload.ranges.items():
            if name in workload.floats:
                low, high = limits["min"], limits["max"]
                scalars[name] = random.choice([low, high, scalars[name], random.uniform(low, high)])
            else:
                scalars[name] = draw_size(random, limits, budget if name in long else TINY)
        allowed = all(evaluate(constraint, scalars) for constraint in workload.constraints)
        if allowed and workload.elements(scalars) <= budget:
            return scalars
        budget += budget // 50  # A workload may have no shape so small,
        thin = thin and budget < 2 * THIN_BUDGET  # or so thin.


def some(rng: Generator, shape: tuple[int, ...]) -> Array:
    """A mask of scattered elements, one element, whole rows, whole columns, or a run at either end."""
    count, odds = math.prod(shape), rng.choice([0.02, 0.3, 0.9])
    places = np.arange(count).reshape(shape)
    match rng.integers(6):
        case 0:
            return rng.random(shape) < odds
        case 1:
            return places == rng.choice([0, count - 1, rng.integers(count)])
        case 2:
            return np.broadcast_to(rng.random((*shape[:-1], 1)) < odds, shape)
        case 3:
            return np.broadcast_to(rng.random(shape[-1]) < odds, shape)
        case 4:
            return places % shape[-1] < rng.integers(shape[-1] + 1)
    return places % shape[-1] >= rng.integers(shape[-1] + 1)


def power(rng: Generator, low: float, high: float, shape: tuple[int, ...] | None = None) -> Array:
    return 10 ** rng.uniform(low, high, shape)


def sign(rng: Generator) -> Array:
    return rng.choice([-1, 1])


# Each changes the values that a float tensor's fill gave.
VALUES: dict[str, Callable[[Generator, Array], Array]] = {
    "as filled": lambda rng, x: x,
    "larger": lambda rng, x: x * power(rng, 0, 5),
    "smaller": lambda rng, x: x * power(rng, -7, 0),
    "of one sign": lambda rng, x: abs(x) * sign(rng) * power(rng, -1, 3),
    "shifted": lambda rng, x: x + sign(rng) * power(rng, 0, 5),
    "constant": lambda rng, x: np.full_like(x, rng.choice([0, 1, -1, rng.normal(0, 30)])),
    "nearly constant": lambda rng, x: sign(rng) * power(rng, -1, 3) * (1 + x * power(rng, -4, -1)),
    "tied": lambda rng, x: np.round(x * rng.choice([0.5, 2, 8])),
    "sorted": lambda rng, x: np.sort(x) * sign(rng) * power(rng, 0, 2),
    "heavy-tailed": lambda rng, x: x * power(rng, -3, 3, x.shape),
    "scaled by row": lambda rng, x: x * power(rng, -3, 3, (*x.shape[:-1], 1)),
    "scaled by column": lambda rng, x: x * power(rng, -3, 3, x.shape[-1:]),
    "with outliers": lambda rng, x: np.where(some(rng, x.shape), x + sign(rng) * power(rng, 1, 4), x),
    "with zeros": lambda rng, x: np.where(some(rng, x.shape), rng.choice([0.0, -0.0]), x),
    "with -inf": lambda rng, x: np.where(some(rng, x.shape), -np.inf, x),
    "with NaN": lambda rng, x: np.where(some(rng, x.shape), np.nan, x),
}

# What a tensor's `skip_probes` rules out.
RULED_OUT = {
    "with -inf": "minus_inf",
    "with NaN": "non_finite",
    "with zeros": "minus_zero",
    "tied": "ties",
    "nearly constant": "nearly_constant",
    "with outliers": "huge_channel",
    "heavy-tailed": "mixed_magnitudes",
    "scaled by row": "mixed_magnitudes",
    "scaled by column": "mixed_magnitudes",
}


def filled(rng: Generator, fill: str, shape: tuple[int, ...], scalars: Names, vary: bool) -> Array:
    """Draws from a fill. `vary` skews whole numbers within its bounds, and marks some indices as -1."""
    name, arguments = fill.split("(", 1)[0], split(fill.split("(", 1)[1][:-1])
    if name in ("normal", "uniform"):
        return getattr(rng, name)(*map(float, arguments), shape)
    if name == "constant":
        return np.full(shape, float(arguments[0]))
    if name == "permutation":
        places = rng.choice(evaluate(arguments[0], scalars), shape, replace=False)
        return np.where(some(rng, shape), -1, places) if vary and rng.random() < 0.3 else places
    if name == "bernoulli":
        low, high, values = 0, 2, rng.random(shape) < float(arguments[0])
    else:
        low, high = (evaluate(bound, scalars) for bound in arguments)
        values = rng.integers(low, high, shape)
    near_multiple = np.clip(rng.integers(low, high) // 32 * 32 + rng.integers(-1, 2), low, high - 1)
    favourite = rng.choice([low, high - 1, rng.integers(low, high), near_multiple])
    return np.where(some(rng, shape), favourite, values) if vary else values


def draw_values(
    rng: Generator, workload: Workload, scalars: Names
) -> tuple[dict[str, Array], dict[str, str]]:
    """The starting values of each tensor that has any, and the kinds of those that are not as filled."""
    values, kinds = {}, {}
    filled_tensors = [tensor for tensor in workload.tensors if tensor.fill]
    common, alone, mode = rng.choice(list(VALUES)), rng.integers(len(filled_tensors)), rng.integers(3)
    for at, tensor in enumerate(filled_tensors):
        shape = tuple(tensor.shape(scalars)) or (1,)
        free = tensor.fields.get("probe", True) is True and 0 not in shape
        skipped = set(tensor.fields.get("skip_probes") or [])
        vary = free and not skipped & {"empty", "markers"} and rng.random() < 0.5
        drawn = filled(rng, str(tensor.fill), shape, scalars, vary)
        kind = [common, common if at == alone else "as filled", rng.choice(list(VALUES))][mode]
        if tensor.is_float and free and kind != "as filled" and RULED_OUT.get(kind) not in skipped:
            drawn, kinds[tensor.name] = VALUES[kind](rng, drawn.astype(float)), str(kind)
        values[tensor.name] = encode(drawn, tensor).reshape(tensor.shape(scalars))
    return values, kinds


def encode(values: Array, tensor: Tensor) -> Array:
    if tensor.type == "bfloat16":
        return ((values.astype(np.float32).view(np.uint32) + 0x8000) >> 16).astype(np.uint16)
    if tensor.type == "float16":
        values = np.where(np.isfinite(values), np.clip(values, -65504, 65504), values)
    return values.astype(storage(tensor.type))


def decode(stored: Array, tensor: Tensor) -> Array:
    if tensor.type == "bfloat16":
        stored = (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float64)
