"""Cuts the ATen graph that Inductor is about to lower into parts that are worth a kernel, and replaces them.

A patched model ships a copy of this package, so it imports only torch and the standard library.
"""

from .examples import example
from .masks import MASKS, drop_masks, has_backward, has_dynamic_mask, needless_masks
from .part import Part, cut
from .replacing import define, replace
from .spread_masks import fill_masks, is_of_attention, spread_masks

__all__ = [
    "MASKS",
    "Part",
    "cut",
    "define",
    "drop_masks",
    "example",
    "fill_masks",
    "has_backward",
    "has_dynamic_mask",
    "is_of_attention",
    "needless_masks",
    "replace",
    "spread_masks",
]
