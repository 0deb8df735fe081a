"""Which cards the kernels run on. Triton compiles them for the one that it finds."""

from __future__ import annotations

import os

import torch

from ._workload import ARCHITECTURE, LEAST_SMS

# PyTorch has this name for AMD's cards too.
DEVICE = "cuda"

takes_any_card = os.environ.get("KOPT_ANY_CARD", "") not in ("", "0")


def allow_any_card() -> None:
    """Runs the kernel on cards that it was not checked on, as `KOPT_ANY_CARD=1` does."""
    global takes_any_card
    takes_any_card = True


def card(device: int) -> tuple[str, int]:
    """Its architecture, such as `sm_90` or `gfx942`, and its number of SMs."""
    found = torch.cuda.get_device_properties(device)
    name = found.gcnArchName.split(":")[0] if torch.version.hip else f"sm_{found.major}{found.minor}"
    return name, found.multi_processor_count


def objection(device: int) -> str | None:
    """Why the kernels are not for this card."""
    found, sms = card(device)
    if found != ARCHITECTURE.rstrip("a") and not takes_any_card:
        return (
            f"this card is {found}, and the kernel is for {ARCHITECTURE}; "
            "if the export's test/check.py passes here, set KOPT_ANY_CARD=1"
        )
    if sms < LEAST_SMS:
        return f"this card has fewer than {LEAST_SMS} SMs; export it with --sm-count"
    return None
