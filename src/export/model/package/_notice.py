"""Says, once for each reason, that something runs without its kernel."""

from __future__ import annotations

import warnings

said: set[str] = set()


class PatchWarning(UserWarning):
    """A part of the model, or all of it, runs without this package's kernels."""


def say(text: str) -> None:
    if text not in said:
        said.add(text)
        warnings.warn(f"{__package__}: {text}", PatchWarning, stacklevel=2)


def unhooked(error: Exception) -> str:
    """Returns what it says."""
    import torch

    cause = f"{type(error).__name__}: {str(error).strip()[:300]}"
    text = (
        f"plain torch.compile is used, because the patch does not fit PyTorch {torch.__version__} ({cause})\n"
        "help: profile the model and run the batch again, with this PyTorch and the newest kopt"
    )
    say(text)
    return text
