"""Chooses the kernels to keep. A compile can take a minute, so they are tried together and then weeded."""

import contextlib
import dataclasses
import functools
import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..parts import MASKS
from . import errors, sides
from .accuracy import Check
from .errors import Finding
from .sides import Race, Side

# The job must get this much faster.
LEAST_GAIN = 1.005
MOST_COMPILES = 4
# A kernel that takes more of its part's time than this may cost the rest of the graph more than it saves.
DOUBTFUL = 0.95
# A job that fills the card must still fit, so its peak may grow only by this share or these bytes.
SPARE_SHARE, SPARE_BYTES = 0.01, 64 << 20

KEPT, ABSENT, WRONG, NO_GAIN, FAILS = "kept", "not in the model", "changes the output", "no gain", "fails"
WRONG_TOGETHER, TOO_LARGE = "changes the output with the others", "takes more memory"


@dataclass
class Trial:
    names: list[str]
    side: Side
    findings: list[Finding]
    race: Race


def wins(race: Race) -> bool:
    return race.speedup >= LEAST_GAIN and race.interval[0] > 1


def fits(plain: Side, side: Side) -> bool:
    before, after = plain.usage.peak_bytes or 0, side.usage.peak_bytes or 0
    return after - before <= max(SPARE_SHARE * before, SPARE_BYTES)


class Choice:
    """`before_ms` has each kernel's name, with the time of its part under torch.compile."""

    def __init__(self, package: str, before_ms: dict[str, float], plain: Side, check: Check) -> None:
        self.package, self.before_ms, self.plain, self.check = package, before_ms, plain, check
        self.hook = importlib.import_module(f"{package}._hook")
        self.kernels = {name: self.hook.kernel(name) for name in before_ms if name != MASKS}
        self.verdicts = dict.fromkeys(before_ms, "not tried")
        self.after_ms: dict[str, float] = {}
        self.warnings: list[str] = []
        self.compiles = 0

    def side(self, names: list[str], mode: str | None) -> Side:
        self.compiles += 1
        return Side(self.plain.steps, mode, self.hook.settings(names), lengths=self.plain.lengths)

    def drop(self, names: list[str], dropped: list[str], verdict: str) -> list[str]:
        self.verdicts |= dict.fromkeys(dropped, verdict)
        return [name for name in names if name not in dropped]

    @contextlib.contextmanager
    def watching(self) -> Iterator[list[str]]:
        """Afterwards the list has the kernels that ran."""
        ran: list[str] = []
        for each in self.kernels.values():
            each.has_run = False
        yield ran
        ran += [MASKS, *(name for name, each in self.kernels.items() if each.has_run)]

    @contextlib.contextmanager
    def swapped(self, side: Side, functions: dict[str, Callable[..., Any]]) -> Iterator[None]:
        """Each takes the place of the kernel of its name, which needs no compile."""
        before = {name: self.kernels[name].function for name in functions}
        try:
            for name, function in functions.items():
                self.kernels[name].function = function
            with side.unreplayed():
                yield
        finally:
            for name, function in before.items():
                self.kernels[name].function = function

    def only(self, side: Side, name: str | None) -> contextlib.AbstractContextManager[None]:
        return self.swapped(side, {key: each.reference for key, each in self.kernels.items() if key != name})

    def culprits(self, side: Side, names: list[str]) -> list[str]:
        """Those that are wrong alone."""
        beside = self.check.spreads(lambda: self.only(side, None))

        def alone(name: str) -> float:
            return errors.excess(self.check.findings(lambda: self.only(side, name), beside))

        return [name for name in names if alone(name) > 1]

    def fullest(self, side: Side, names: list[str]) -> str:
        """The kernel in whose calls the most memory is allocated."""
        peaks = dict.fromkeys(names, 0)

        def watched(name: str, function: Callable[..., Any], *arguments: object) -> Any:
            made, peak = sides.with_peak(lambda: function(*arguments))
            peaks[name] = max(peaks[name], peak)
            return made

        own = {name: self.kernels[name].function for name in names if name != MASKS}
        with self.swapped(side, {name: functools.partial(watched, name, each) for name, each in own.items()}):
            for step in side.steps:
                step()
        return max(names, key=peaks.__getitem__)

    def took(self, side: Side, name: str) -> float:
        return side.usage.attention_ms() if name == MASKS else side.usage.operators[f"{self.package}::{name}"]

    def attempt(self, names: list[str]) -> tuple[Trial | None, list[str]]:
        """With the kernels to try next."""
        side = self.side(names, self.plain.mode)
        with self.watching() as ran:
            _ = side.repeats
        names = self.drop(names, [name for name in names if name not in ran], ABSENT)
        if not names:
            return None, []
        with self.watching() as checked:
            findings = self.check.findings(side.unreplayed)
        if errors.excess(findings) > 1:
            if culprits := self.culprits(side, names):
                return None, self.drop(names, culprits, WRONG)
        elif side.mode:
            findings = self.check.findings(side.entered)
        if errors.excess(findings) > 1:
            # Their errors add up, or come from where the graph is cut.
            self.drop(names, names, WRONG_TOGETHER)
            return None, names[: len(names) // 2]
        self.warnings += [
            f"{name} did not run in the calls that were checked, so only its own workload's checks cover it"
            for name in names
            if name not in checked
        ]

        self.verdicts |= dict.fromkeys(names, NO_GAIN)
        took = {name: self.took(side, name) for name in names}
        self.after_ms |= {name: ms for name, ms in took.items() if ms}
        # Attention that was broken into products and a softmax has no time of its own to be set against.
        sure = [name for name in names if name == MASKS or took[name] <= DOUBTFUL * self.before_ms[name]]
        if not fits(self.plain, side):
            rest = self.drop(names, [self.fullest(side, names)], TOO_LARGE)
            return None, [name for name in rest if name in sure] or rest
        trial = Trial(names, side, findings, sides.race(self.plain, side))
        if 0 < len(sure) < len(names):
            return trial, sure
        by_saving = sorted(names, key=lambda name: (name != MASKS, took[name] - self.before_ms[name]))
        return trial, [] if wins(trial.race) else by_saving[: len(names) // 2]

    def best(self) -> Trial | None:
        names, trials = list(self.before_ms), []
        while names and self.compiles < MOST_COMPILES:
            try:
                trial, names = self.attempt(names)
            except Exception as error:
                # After that the card can run nothing more.
                if "CUDA error" in str(error):
                    raise
                self.warnings.append(f"with {', '.join(names)} the job fails: {str(error).strip()[:300]}")
                self.drop(names, names, FAILS)
                trial, names = None, names[: len(names) // 2]
            trials += [trial] if trial and wins(trial.race) else []
        if not trials:
            return None
        best = max(trials, key=lambda each: each.race.speedup)
        # The race that chose it among several was partly luck.
        best = dataclasses.replace(best, race=sides.race(self.plain, best.side)) if len(trials) > 1 else best
        self.verdicts |= dict.fromkeys(best.names, KEPT if wins(best.race) else NO_GAIN)
        return best if wins(best.race) else None
