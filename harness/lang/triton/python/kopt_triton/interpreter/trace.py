"""Counts one program's accesses, for its memory cost. No memory backs them, and every load gives zeros."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from .memory import Memory, Tensor

SECTOR_BYTES, LINE_SECTORS, VECTOR_BYTES = 32, 4, 16
# Budgets count accesses, not time, so that a trace is deterministic.
MOST_ACCESSES, MOST_ELEMENTS = 4000, 1 << 25


class Cut(Exception):
    """The counts so far are a lower bound."""


class Trace(Memory):
    def __init__(self, tensors: list[Tensor], threads: int) -> None:
        super().__init__(tensors, np.zeros(0, np.uint8), None)
        self.threads, self.accesses = threads, 0
        self.counts: Counter[str] = Counter()
        self.sectors = {is_write: [np.zeros(0, np.int64)] for is_write in (False, True)}

    def load(self, addresses: np.ndarray, lanes: np.ndarray, dtype: np.dtype, volatile: bool) -> np.ndarray:
        self.count(addresses, dtype.itemsize, is_write=False)
        return np.zeros(addresses.size, dtype)

    def store(self, addresses: np.ndarray, lanes: np.ndarray, values: np.ndarray) -> None:
        self.count(addresses, values.itemsize, is_write=True)

    def update(
        self, addresses: np.ndarray, dtype: np.dtype, order: str, atomic: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        self.count(addresses, dtype.itemsize, is_write=True)
        return np.zeros(addresses.size, dtype)

    def count(self, addresses: np.ndarray, size: int, is_write: bool) -> None:
        sectors, moved = distinct(addresses // SECTOR_BYTES), addresses.size * size
        self.sectors[is_write].append(sectors)
        self.counts.update(
            global_accesses=addresses.size,
            sectors=sectors.size,
            least_sectors=min(sectors.size, -(-moved // SECTOR_BYTES)),
            written_sectors=sectors.size if is_write else 0,
            wavefronts=distinct(sectors // LINE_SECTORS).size,
            longest_warp_requests=-(-moved // (self.threads * VECTOR_BYTES)),
        )
        self.accesses += 1
        if self.accesses > MOST_ACCESSES or self.counts["global_accesses"] > MOST_ELEMENTS:
            raise Cut

    def totals(self) -> dict[str, int]:
        """Under the names of the emulator's own counts."""
        read, written = (distinct(np.concatenate(each)).size for each in self.sectors.values())
        return {**self.counts, "read_sectors": read, "distinct_sectors": read + written}


def distinct(numbers: np.ndarray) -> np.ndarray:
    """Many times quicker than `np.unique`, which hashes."""
    numbers = np.sort(numbers)
    return numbers[np.diff(numbers, prepend=numbers[:1] - 1) != 0]
