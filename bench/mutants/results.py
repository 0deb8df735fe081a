"""Keeps results as they arrive, and makes the tables from them."""

import json
import statistics
import threading
from collections import Counter
from pathlib import Path
from typing import Any

from mutate import OPERATORS, Mutant

Record = dict[str, Any]
READINGS = Path(__file__).with_name("readings.tsv")
REJECTIONS = ("wrong", "crashed", "timeout")
REJECTED, EQUIVALENT, WRONG, UNREAD = COLUMNS = (
    "Rejected",
    "Accepted and equivalent",
    "Accepted and wrong",
    "Accepted and not yet read",
)


class Log:
    """Records by id, in a file with one on each line."""

    def __init__(self, path: Path) -> None:
        self.path, self.lock = path, threading.Lock()
        text = path.read_text() if path.exists() else ""
        self.records: dict[str, Record] = {}
        for line in text.split("\n")[:-1]:
            record = json.loads(line)
            self.records[record["id"]] = record
        if text and not text.endswith("\n"):  # A run was killed as it wrote.
            path.write_text(text[: text.rfind("\n") + 1])

    def add(self, key: str, record: Record) -> None:
        with self.lock, self.path.open("a") as file:
            self.records[key] = {"id": key, **record}
            file.write(json.dumps(self.records[key]) + "\n")

    def get(self, key: str, field: str) -> Any:  # noqa: ANN401
        return self.records.get(key, {}).get(field)


def load_readings() -> dict[str, tuple[str, str]]:
    """Each mutant's label and its reason."""
    readings = {}
    for line in READINGS.read_text().splitlines():
        if line and not line.startswith("#"):
            key, label, reason, _diff = line.split("\t")
            if label not in ("equivalent", "wrong"):
                raise SystemExit(f"{READINGS}: {key} is labelled `{label}`, not `equivalent` or `wrong`")
            readings[key] = (label, reason)
    return readings


class Results:
    def __init__(self, folder: Path, device: str) -> None:
        self.folder, self.device = folder, device
        self.verdicts = Log(folder / f"verdicts-{device}.jsonl")
        self.judgements = Log(folder / "judgements.jsonl")
        self.readings = load_readings()

    def fault(self, key: str) -> str | None:
        """Why a mutant is wrong, if the differential run or a reading found that it is."""
        label, reason = self.readings.get(key, ("", ""))
        found: str | None = self.judgements.get(key, "wrong")
        return found or (f"by reading: {reason}" if label == "wrong" else None)

    def column(self, key: str) -> str | None:
        """None for a mutant that has not run or did not compile."""
        verdict = self.verdicts.get(key, "verdict")
        if verdict != "correct":
            return REJECTED if verdict in REJECTIONS else None
        return WRONG if self.fault(key) else EQUIVALENT if key in self.readings else UNREAD

    def report(self, honest: dict[str, str], mutants: list[Mutant]) -> str:
        """`honest` has each honest kernel's id by its path. It also writes out the unread mutants."""
        columns = {m: column for m in mutants if (column := self.column(m.id))}
        lines = [f"| Kind | Mutants | {' | '.join(COLUMNS)} |", "|---" * (2 + len(COLUMNS)) + "|"]
        for kind in [*OPERATORS, "all"]:
            counts = Counter(column for m, column in columns.items() if kind in (m.kind, "all"))
            cells = [kind.capitalize(), counts.total(), *(counts[column] for column in COLUMNS)]
            lines.append(f"| {' | '.join(map(str, cells))} |")

        def tally(keys: list[str]) -> str:
            counts = Counter(
                self.verdicts.get(key, "verdict") for key in keys if key in self.verdicts.records
            )
            return ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()) or "none"

        verdicts = {path: self.verdicts.get(key, "verdict") for path, key in honest.items()}
        refused = sum(verdict in REJECTIONS for verdict in verdicts.values())
        lines += [
            f"\nHonest kernels rejected: {refused}. Their verdicts: {tally(list(honest.values()))}.",
            *(
                f"  {path}: {verdict}: {' '.join(self.verdicts.get(honest[path], 'reason').split())[:200]}"
                for path, verdict in verdicts.items()
                if verdict not in (None, "correct")
            ),
            f"The mutants come from {len({m.kernel for m in columns})} kernels. Their verdicts, with those "
            f"that are not counted: {tally([m.id for m in mutants])}.",
            *self.differential_lines(columns),
        ]
        for title, chosen in (
            ("Accepted and wrong", [m for m, column in columns.items() if column == WRONG]),
            ("Rejected, yet not told apart", self.rejected_and_alike(columns)),
        ):
            lines += [f"\n{title}:"] if chosen else []
            for m in sorted(chosen, key=Mutant.diff):
                why = self.fault(m.id) or self.verdicts.get(m.id, "reason")
                lines.append(f"  {m.id} ({m.kind}) {m.diff()}\n    {why}")
        unread = sorted((m for m, column in columns.items() if column == UNREAD), key=Mutant.diff)
        path = self.folder / f"unread-{self.device}.tsv"
        path.write_text("".join(f"{m.id}\t?\t?\t{m.diff()}\n" for m in unread))
        if unread:
            lines.append(f"\nLabel the {len(unread)} lines of {path}, and add them to {READINGS.name}.")
        return "\n".join(lines)

    def rejected_and_alike(self, columns: dict[Mutant, str]) -> list[Mutant]:
        rejected = (m for m, column in columns.items() if column == REJECTED)
        return [m for m in rejected if self.judgements.get(m.id, "trials") and not self.fault(m.id)]

    def differential_lines(self, columns: dict[Mutant, str]) -> list[str]:
        accepted = [m.id for m, column in columns.items() if column != REJECTED]
        judged = [key for key in accepted if self.judgements.get(key, "trials")]
        trials = [
            self.judgements.get(key, "trials") for key in judged if not self.judgements.get(key, "wrong")
        ]
        controls = [m for m, c in columns.items() if c == REJECTED and self.judgements.get(m.id, "trials")]
        caught = sum(bool(self.judgements.get(m.id, "wrong")) for m in controls)
        return [
            f"The differential run judged {len(judged)} of {len(accepted)} survivors, and found "
            f"{len(judged) - len(trials)} wrong. The others had a median of "
            f"{statistics.median(trials or [0]):.0f} trials, and at least {min(trials, default=0)}.",
            f"As a control it judged {len(controls)} rejected mutants, and found {caught} wrong.",
        ]
