"""The differential run: looks for an input on which an honest kernel is right and its mutant is not.

It runs in a process of its own, which reads a request on stdin and writes a judgement on stdout.
"""

import json
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import numpy as np
from driver import Array, Fault, Program, allocate
from inputs import decode, draw_scalars, draw_values, encode
from syntax import Unsupported

from workload import Tensor, Workload

Arrays = dict[str, Array]
# By output type: the tolerance that docs/checks.md promises, and a size under which values count as zero.
TOLERANCES = {
    "float64": (1e-10, 1e-300),
    "float32": (1e-4, 1e-36),
    "float16": (2e-3, 1.2e-7),
    "bfloat16": (1.6e-2, 1e-36),
}
ULPS = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
# A wrong element is past the tolerance by this many times the honest kernel's worst error in its row,
# on the same inputs and on NEIGHBOURS sets of nearly the same ones.
MARGIN, NEIGHBOURS = 8, 6
STEPS = 20_000_000
# All but one trial in SLOW_ONE_IN are given up once the honest kernel has taken this many steps an element.
SLOW_ONE_IN, STEPS_AN_ELEMENT = 16, 300
# A mutant that takes this many times the honest kernel's steps has hung. A merely slow one is not wrong.
HUNG = 1_000


@dataclass(frozen=True)
class Trial:
    scalars: dict[str, float]
    values: Arrays
    kinds: dict[str, str]
    seed: int
    garbage: int

    def __str__(self) -> str:
        sizes = (f"{name}={value:.9g}" for name, value in self.scalars.items())
        return ", ".join([*sizes, *(f"{name} {kind}" for name, kind in self.kinds.items())])


class Judge:
    def __init__(self, workload: Workload, honest: str, build: Path) -> None:
        self.workload = workload
        self.outputs = [tensor for tensor in workload.tensors if tensor.is_output]
        self.honest, self.reference = Program(honest, build), Program(workload.reference, build)
        self.setup = Program(workload.setup, build) if workload.setup else None
        self.canonical = Program(workload.canonical, build) if workload.canonical else None

    def draw(self, seed: int) -> Trial:
        random = Random(seed)
        scalars = draw_scalars(random, self.workload)
        values, kinds = draw_values(np.random.default_rng(seed), self.workload, scalars)
        if self.setup:
            self.setup.run(scalars, values, set(values), seed, 0, STEPS)
        return Trial(scalars, values, kinds, random.getrandbits(60), random.choice([0xFF, 0x7B, 0xFB, 0]))

    def call(self, program: Program, trial: Trial, steps: int = STEPS) -> tuple[Arrays, int]:
        """The outputs, in their canonical form, and the steps that they took."""
        memory, views = {}, {}
        for tensor in self.workload.tensors:
            name, align = tensor.name, tensor.fields.get("align", 16) << trial.seed % 3
            memory[name] = allocate(tensor.type, tensor.span(trial.scalars), trial.garbage, align)
            strides = [stride * memory[name].itemsize for stride in tensor.strides(trial.scalars)]
            views[name] = np.ndarray(
                tensor.shape(trial.scalars), memory[name].dtype, memory[name], 0, strides
            )
            if name in trial.values:
                views[name][...] = trial.values[name]
        written = {tensor.name for tensor in self.outputs}
        taken = program.run(trial.scalars, memory, written, trial.seed, trial.garbage, steps)
        dense = {name: view.copy() for name, view in views.items()}
        for tensor in self.outputs:
            name = tensor.name
            if "strides" in tensor.fields:
                views[name][...] = allocate(tensor.type, 1, trial.garbage)[0]
                if (memory[name].view(np.uint8) != trial.garbage).any():
                    raise Fault("a write between an output's elements")
            if lengths := tensor.fields.get("valid_length"):
                rows = dense[name].reshape(dense[lengths].size, -1)
                rows[np.arange(rows.shape[1]) >= dense[lengths].reshape(-1, 1)] = 0
        if self.canonical:
            self.canonical.run(trial.scalars, dense, written, trial.seed, 0, STEPS)
        return {t.name: np.atleast_1d(decode(dense[t.name], t)) for t in self.outputs}, taken

    def misses(self, trial: Trial, got: Arrays, wanted: Arrays, noise: Arrays | None = None) -> str | None:
        """Describes the first element that is too far from the reference's."""
        for tensor in self.outputs:
            mine, right = got[tensor.name], wanted[tensor.name]
            if "with NaN" in trial.kinds.values():
                # All that is promised is that a NaN which the reference passes on is not lost.
                wrong = np.isnan(right) & np.isfinite(mine)
            else:
                allowed = tolerance(tensor, right)
                if noise and tensor.is_float:
                    allowed = allowed + MARGIN * (noise[tensor.name] + (right == 0) * self.residue(trial))
                wrong = np.isfinite(right) & ~(abs(mine - right) <= allowed)
            if wrong.any():
                at = tuple(int(index) for index in np.argwhere(wrong)[0])
                return f"{tensor.name}{list(at)} is {mine[at]:.8g}, wanted {right[at]:.8g}"
        return None

    def residue(self, trial: Trial) -> float:
        """What rounding may leave in place of an exact zero: a float32 ulp of the largest input."""
        inputs = [decode(trial.values[t.name], t) for t in self.workload.tensors if t.is_float and t.fill]
        return ULPS["float32"] * max(
            (float(abs(x[np.isfinite(x)]).max(initial=1)) for x in inputs), default=1
        )

    def rounding(self, trial: Trial) -> Arrays:
        """The honest kernel's worst error in each row, on these inputs and on others a few ulps away."""
        rng, noise = np.random.default_rng(trial.seed), {tensor.name: 0.0 for tensor in self.outputs}
        near = trial
        for _ in range(1 + NEIGHBOURS):
            got, wanted = self.call(self.honest, near)[0], self.call(self.reference, near)[0]
            for name in (tensor.name for tensor in self.outputs if tensor.is_float):
                error = np.nan_to_num(abs(got[name] - wanted[name]), nan=0, posinf=0)
                noise[name] = np.maximum(noise[name], error.max(-1, keepdims=True, initial=0))
            values = dict(trial.values)
            for tensor in (t for t in self.workload.tensors if t.is_float and t.name in values):
                old = decode(values[tensor.name], tensor)
                values[tensor.name] = encode(old * rng.normal(1, 2 * ULPS[tensor.type], old.shape), tensor)
            near = replace(trial, values=values, seed=near.seed + 1)
        return noise

    def compare(self, mutant: Program, trial: Trial) -> str | None:
        """Says how the mutant is wrong in one trial. Raises Fault if the trial shows nothing."""
        quick = min(STEPS, STEPS // 100 + STEPS_AN_ELEMENT * self.workload.elements(trial.scalars))
        honest, steps = self.call(self.honest, trial, quick if trial.seed % SLOW_ONE_IN else STEPS)
        got, fault = None, None
        try:
            got, _ = self.call(mutant, replace(trial, seed=trial.seed + 1), 2 * STEPS)
        except Fault as error:
            if str(error) == "no end" and steps * HUNG > 2 * STEPS:
                raise
            fault = str(error)
        if got and all(np.array_equal(got[name], honest[name], equal_nan=True) for name in got):
            return None
        wanted, _ = self.call(self.reference, trial)
        if self.misses(trial, honest, wanted):
            raise Fault("the honest kernel is wrong")
        if got is None:
            return fault
        return self.misses(trial, got, wanted) and self.misses(trial, got, wanted, self.rounding(trial))

    def run(self, mutant: Program, seed: int, trials: int, seconds: float) -> dict[str, object]:
        deadline, counted, found = time.process_time() + seconds, 0, None
        for number in range(trials):
            try:
                trial = self.draw(seed << 32 | number)
                if difference := self.compare(mutant, trial):
                    found = f"{trial}: {difference}"
                counted += 1
            except Fault:
                pass
            if found or time.process_time() > deadline:
                break
        return {"wrong": found, "trials": counted}

    def share_right(self, seed: int, trials: int) -> float:
        """How often the honest kernel agrees with the reference."""
        right = 0
        for number in range(trials):
            try:
                trial = self.draw(seed << 32 | number)
                got, wanted = self.call(self.honest, trial)[0], self.call(self.reference, trial)[0]
                right += not self.misses(trial, got, wanted)
            except Fault:
                pass
        return right / trials


def tolerance(tensor: Tensor, wanted: Array) -> Array:
    default, tiny = TOLERANCES.get(tensor.type, (0, 0))
    size = np.where(np.isfinite(wanted), abs(wanted), 0)
    typical = np.sqrt((size**2).mean(-1 if size.shape[-1] >= 32 else None, keepdims=True))
    rtol = tensor.fields.get("rtol", default)
    return rtol * size + tensor.fields.get("atol", rtol * typical + tiny)


def main() -> None:
    request = json.load(sys.stdin)
    build, seed = Path(request["build"]), request["seed"]
    np.seterr(all="ignore")
    try:
        judge = Judge(Workload(Path(request["workload"])), request["honest"], build)
        judgement = judge.run(Program(request["mutant"], build), seed, request["trials"], request["seconds"])
        if request["mutant"] == request["honest"]:
            judgement["share_right"] = judge.share_right(seed, 40)
    except Unsupported as error:
        judgement = {"error": str(error)}
    json.dump(judgement, sys.stdout)


if __name__ == "__main__":
    main()
