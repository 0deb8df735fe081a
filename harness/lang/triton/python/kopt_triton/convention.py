"""How a compiled function is launched. It follows `backends/nvidia/driver.py` of each known release.

The answer is a `Kernel`, of `harness/lang/image.rs`, with a `Convention`, of `harness/spec/plan/lower.rs`.
"""

from collections.abc import Iterator

import triton

from .errors import Refused
from .signature import DTYPES, Json, Signature

# Where there is no TMA, a descriptor has flags: to pad with NaN, and after 3.6 to round to TF32.
DESCRIPTOR_FLAGS = 1 if triton.__version__.startswith("3.6.") else 2
SWIZZLE_BYTES = (0, 32, 64, 128)
SCRATCH_ALIGN = 256
TENSOR_MEMORY_COLUMNS = 512
POINTER = {"pointer": {"element": None}}

# A parameter of the cubin, and what it takes.
Slot = tuple[object, Json]


def describe(entry: Json, signature: Signature, metadata: Json) -> Json:
    scratch_bytes = metadata["global_scratch_size"] or 0
    if metadata["profile_scratch_size"] or (metadata["global_scratch_align"] or 1) > SCRATCH_ALIGN:
        raise Refused(f"`{entry['function']}` needs a kind of scratch memory that kopt cannot give it")
    if (columns := metadata["tmem_size"] or 0) > TENSOR_MEMORY_COLUMNS:
        reason = f"needs {columns} columns of tensor memory, and a block can have {TENSOR_MEMORY_COLUMNS}"
        raise Refused(f"`{entry['function']}` {reason}\nhelp: use smaller blocks")
    hidden: list[Slot] = [
        (POINTER, {"kind": "scratch" if scratch_bytes else "null"}),
        (POINTER, {"kind": "null"}),
    ]
    slots = [*visible(entry, signature, metadata.get("tensordesc_meta") or []), *hidden]
    return {
        "name": entry["name"],
        "symbol": metadata["name"],
        "parameters": [parameter for parameter, _ in slots],
        "convention": {
            "threads": 32 * metadata["num_warps"],
            "shared_bytes": metadata["shared"],
            "ctas": metadata["num_ctas"],
            "scratch_bytes": scratch_bytes,
            "slots": [slot for _, slot in slots],
        },
    }


def visible(entry: Json, signature: Signature, maps: list[Json]) -> Iterator[Slot]:
    remaining = iter(maps)
    for at, kind in enumerate(signature.types.values()):
        if kind.startswith("tensordesc"):
            yield from descriptor(at, len(entry["arguments"][at]["block"]), next(remaining, None))
        elif kind.startswith("*"):
            yield (
                {"pointer": {"element": DTYPES.get(kind.lstrip("*k"))}},
                {"kind": "argument", "argument": at},
            )
        elif kind != "constexpr":
            yield {"scalar": DTYPES[kind]}, {"kind": "argument", "argument": at}


def descriptor(argument: int, rank: int, tma: Json | None) -> Iterator[Slot]:
    def each_axis(kind: str, dtype: str) -> list[Slot]:
        return [
            ({"scalar": dtype}, {"kind": kind, "argument": argument, "axis": axis}) for axis in range(rank)
        ]

    if tma is None:
        yield POINTER, {"kind": "base", "argument": argument}
        yield from each_axis("extent", "int64") + each_axis("stride", "int64")
        yield from [({"scalar": "bool"}, {"kind": "off"})] * DESCRIPTOR_FLAGS
    elif tma["fp4_padded"]:
        raise Refused("kopt cannot make a descriptor of padded fp4\nhelp: use `tl.make_tensor_descriptor`")
    else:
        layout = {"tile": list(reversed(tma["block_size"])), "swizzle_bytes": SWIZZLE_BYTES[tma["swizzle"]]}
        yield "tensor_map", {"kind": "map", "argument": argument, **layout}
    yield from each_axis("extent", "int32") + each_axis("stride", "int64")
