"""A call's tensors. A kernel sees made-up addresses, which are checked before they become real ones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .faults import Fault, Stuck
from .races import Races

# Each tensor is in the middle of a zone of 2 TiB, so a stray address tells whose it is. Zone 0 is null's.
ZONE_BITS = 41
# A program that looks at unchanged memory this often, and does nothing else, waits for another.
MOST_POLLS = 1000


@dataclass(frozen=True)
class Tensor:
    name: str
    # In the arena. It is as well aligned there as on the device.
    offset: int
    bytes: int
    writable: bool


class Memory:
    """It is given the addresses that are not masked, and as `lanes` their places in the block."""

    def __init__(self, tensors: list[Tensor], arena: np.ndarray, races: Races | None) -> None:
        self.tensors, self.arena, self.races = tensors, arena, races
        self.polls = 0

    def address(self, tensor: int) -> int:
        return ((tensor + 1) << ZONE_BITS) + (1 << ZONE_BITS - 1) + self.tensors[tensor].offset

    def begin(self, program: str) -> None:
        self.polls = 0
        if self.races:
            self.races.begin(program)

    def barrier(self) -> None:
        if self.races:
            self.races.barrier()

    def load(self, addresses: np.ndarray, lanes: np.ndarray, dtype: np.dtype, volatile: bool) -> np.ndarray:
        places = self.locate(addresses, dtype.itemsize, "read")
        self.count_poll(volatile)
        if self.races and volatile:
            self.races.acquire(places)
        elif self.races:
            self.races.read(places, lanes, self.namer(dtype.itemsize))
        return self.arena.view(dtype)[places // dtype.itemsize]

    def store(self, addresses: np.ndarray, lanes: np.ndarray, values: np.ndarray) -> None:
        size = values.itemsize
        places = self.locate(addresses, size, "write")
        self.count_poll(False)
        words, at, bits = self.arena.view(f"u{size}"), places // size, values.view(f"u{size}")
        before = words[at] if self.races else bits
        words[at] = bits
        if self.races:
            self.races.write(places, lanes, before != bits, words[at] != bits, self.namer(size))

    def update(
        self, addresses: np.ndarray, dtype: np.dtype, order: str, atomic: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """`atomic` gets real addresses, and returns the old values."""
        size = dtype.itemsize
        places = self.locate(addresses, size, "atomic")
        words = self.arena.view(f"u{size}")
        before = words[places // size]
        old = atomic((places + self.arena.ctypes.data).astype(np.uint64))
        self.count_poll(bool((words[places // size] == before).all()))
        if self.races:
            self.races.update(places, order, self.namer(size))
        return old

    def count_poll(self, is_poll: bool) -> None:
        self.polls = self.polls + 1 if is_poll else 0
        if self.polls > MOST_POLLS:
            raise Stuck

    def locate(self, addresses: np.ndarray, size: int, kind: str) -> np.ndarray:
        """Their offsets in the arena."""
        low, high = int(addresses.min()), int(addresses.max())
        if low >> ZONE_BITS == high >> ZONE_BITS:
            self.check(low, size, kind)
            self.check(high, size, kind)
        else:
            for address in np.unique(addresses).tolist():
                self.check(address, size, kind)
        if np.bitwise_or.reduce(addresses) & (size - 1):
            self.check(int(addresses[addresses % size != 0][0]), size, kind)
        return (addresses & (1 << ZONE_BITS) - 1) - (1 << ZONE_BITS - 1)

    def check(self, address: int, size: int, kind: str) -> None:
        index, access = (address >> ZONE_BITS) - 1, f"{size}-byte {kind}"
        if not 0 <= index < len(self.tensors):
            how = "through a null pointer" if index == -1 else "outside every tensor"
            raise Fault("crashed", f"{access} {how}, at address {address % 2**64:#x}")
        tensor, offset = self.tensors[index], address - self.address(index)
        is_inside = 0 <= offset <= tensor.bytes - size
        if not is_inside or address % size:
            place = f"at byte offset {offset} of `{tensor.name}` ({tensor.bytes} bytes)"
            raise Fault("crashed", f"{'misaligned' if is_inside else 'out-of-bounds'} {access} {place}")
        if kind != "read" and not tensor.writable:
            raise Fault("wrong", f"writes to input {tensor.name}, at byte offset {offset}")

    def namer(self, size: int) -> Callable[[int], str]:
        def name(place: int) -> str:
            tensor = next(each for each in self.tensors if 0 <= place - each.offset < each.bytes)
            return f"{tensor.name}[{(place - tensor.offset) // size}]"

        return name
