"""Kernels that kopt made for one model, which take the place of parts of it inside torch.compile.

Call `enable()` before the model first runs, or run an unchanged program with `python -m` and this package.
"""

from __future__ import annotations

from ._notice import PatchWarning, unhooked

__all__ = ["PatchWarning", "enable"]


def enable(**options: object) -> bool:
    """Puts the kernels into all that torch.compile compiles from now on, and returns whether it could.

    A model that the program does not compile itself goes through `torch.compile(**options)`.
    """
    try:
        from . import _hook, _launch

        _launch.compile_models(**options)
        _hook.install()
    # What is private to PyTorch may break in any way.
    except Exception as error:
        unhooked(error)
        return False
    return True
