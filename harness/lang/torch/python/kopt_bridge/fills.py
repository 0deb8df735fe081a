"""Learns how each example tensor was drawn, by watching the operations that made it."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


@dataclass(frozen=True)
class Fill:
    kind: str
    values: tuple[float, ...]
    # False once something was done to the values that no fill can state.
    exact: bool = True

    def affine(self, factor: float, offset: float) -> "Fill":
        moved = tuple(value * factor + offset for value in self.values)
        if self.kind == "normal":
            return replace(self, values=(moved[0], self.values[1] * abs(factor)))
        if self.kind == "integers" and (factor != 1 or offset % 1):
            return replace(self, exact=False)
        return replace(self, values=tuple(sorted(moved)))

    def varied(self) -> "Fill":
        """A weight that starts constant would let a kernel misread it unnoticed."""
        if self.kind != "constant" or abs(self.values[0]) > 1e30:
            return self
        middle = self.values[0]
        reach = abs(middle) / 2 or 0.5
        return Fill("uniform", (middle - reach, middle + reach))

    def __str__(self) -> str:
        values = (str(int(value)) if self.kind == "integers" else f"{value:.6g}" for value in self.values)
        return f"{self.kind}({', '.join(values)})"


def drawn(name: str, args: list[Any]) -> Fill | None:
    """The fill of an operation that ignores any earlier values."""
    numbers = tuple(float(each) for each in args if isinstance(each, (int, float)))
    if name in ("rand", "uniform"):
        return Fill("uniform", numbers + (0.0, 1.0)[len(numbers) :])
    if name == "randn" or (name == "normal" and not any(isinstance(each, Tensor) for each in args[1:])):
        return Fill("normal", numbers + (0.0, 1.0)[len(numbers) :])
    if name in ("randint", "random") and numbers:
        return Fill("integers", (0.0, *numbers)[-2:])
    constants = {"ones": (1.0,), "zeros": (0.0,), "zero": (0.0,), "full": numbers, "fill": numbers}
    return Fill("constant", constants[name]) if constants.get(name) else None


def derived(name: str, args: list[Any], source: Fill) -> Fill:
    if name in ("clone", "_to_copy"):
        return source
    if len(args) == 2 and isinstance(args[1], (int, float)) and args[1] != 0:
        by = float(args[1])
        steps = {
            "mul": (by, 0.0),
            "div": (1 / by, 0.0),
            "add": (1.0, by),
            "sub": (1.0, -by),
            "rsub": (-1.0, by),
        }
        if name in steps:
            return source.affine(*steps[name])
    return replace(source, exact=False)


class Fills(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        # By storage, which views share. Each entry keeps its storage alive, so that no key is used twice.
        self.known: dict[int, tuple[Fill, object]] = {}

    def of(self, tensor: Tensor) -> Fill | None:
        return self.known.get(tensor.untyped_storage()._cdata, (None,))[0]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not isinstance(result, Tensor) or func.is_view:
            return result
        name, storage = (
            func.overloadpacket.__name__.rstrip("_").removesuffix("_like"),
            result.untyped_storage(),
        )
        sources = [self.of(each) for each in args if isinstance(each, Tensor)]
        fill = drawn(name, list(args))
        if fill is None and sources and sources[0]:
            fill = derived(name, list(args), sources[0])
        if fill is not None:
            is_whole = result.numel() * result.element_size() == storage.nbytes()
            self.known[storage._cdata] = (replace(fill, exact=fill.exact and is_whole), storage)
        return result
