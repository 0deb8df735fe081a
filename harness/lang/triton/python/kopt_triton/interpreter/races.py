"""Finds accesses of one launch that nothing orders, although its programs run one after another.

A program's run is cut into epochs by its releases. Each element remembers the epochs that touched it, and the
running program knows which epochs are ordered before it.
"""

from collections.abc import Callable

import numpy as np

from .faults import Fault, Unsupported

HELP = (
    "programs run in any order; use atomics where several update one element, and clear or produce "
    "what other programs use in an earlier launch"
)
DID = {"read": "read", "write": "wrote", "atomic": "used an atomic on"}
DOES = {"read": "a read of", "write": "a write to", "atomic": "an atomic on"}

Namer = Callable[[int], str]


class Races:
    """`places` are offsets in the arena."""

    def __init__(self, arena_bytes: int) -> None:
        # Epoch 0 is all that came before the launch.
        self.epochs = {kind: np.zeros(arena_bytes, np.int32) for kind in DID}
        self.owners = [""]
        self.known = np.ones(1, bool)
        self.released: dict[int, np.ndarray] = {}
        # For each element's last store: the barriers before it, and its place in the block.
        self.stretches, self.lanes = np.zeros(arena_bytes, np.int32), np.zeros(arena_bytes, np.int32)
        self.stretch = 0

    def begin(self, program: str) -> None:
        self.known[1:] = False
        self.start_epoch(program)
        self.barrier()

    def barrier(self) -> None:
        self.stretch += 1

    def start_epoch(self, program: str) -> None:
        self.owners.append(program)
        self.known = np.append(self.known, True)

    def read(self, places: np.ndarray, lanes: np.ndarray, name: Namer) -> None:
        self.access("read", places, ("write", "atomic"), name)
        # The interpreter always sees such a store. On a card another thread may have made it.
        moved = (self.stretches[places] == self.stretch) & (self.lanes[places] != lanes)
        if moved.any():
            element = name(int(places[moved][0]))
            raise Unsupported(
                f"a load of {element}, which another lane stored with no tl.debug_barrier() since"
            )

    def write(
        self, places: np.ndarray, lanes: np.ndarray, changed: np.ndarray, lost: np.ndarray, name: Namer
    ) -> None:
        if lost.any():
            element = name(int(places[lost][0]))
            raise Fault(
                "wrong", f"global-memory race: lanes of one store write different values to {element}"
            )
        self.access("write", places[changed], tuple(DID), name)
        self.epochs["write"][places] = len(self.owners) - 1
        self.stretches[places], self.lanes[places] = self.stretch, lanes

    def update(self, places: np.ndarray, order: str, name: Namer) -> None:
        """Only an atomic on one element is taken for a signal."""
        self.access("atomic", places, ("write", "read"), name)
        if "ACQUIRE" in order:
            self.acquire(places)
        if "RELEASE" in order and places.size == 1:
            known, earlier = self.known.copy(), self.released.get(int(places[0]), self.known)
            known[: earlier.size] |= earlier
            self.released[int(places[0])] = known
            self.start_epoch(self.owners[-1])

    def acquire(self, places: np.ndarray) -> None:
        if places.size == 1 and (earlier := self.released.get(int(places[0]))) is not None:
            self.known[: earlier.size] |= earlier

    def access(self, kind: str, places: np.ndarray, rivals: tuple[str, ...], name: Namer) -> None:
        for rival in rivals:
            unordered = places[~self.known[self.epochs[rival][places]]]
            if unordered.size:
                place = int(unordered[0])
                other = f"program {self.owners[self.epochs[rival][place]]} {DID[rival]}"
                race = f"{DOES[kind]} {name(place)}, which {other}, and nothing orders the two"
                raise Fault("wrong", f"global-memory race: {race}\nhelp: {HELP}")
        # An access that is not ordered before this one stays, since it may race with a later one.
        epochs = self.epochs[kind]
        epochs[places[self.known[epochs[places]]]] = len(self.owners) - 1
