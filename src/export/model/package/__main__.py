"""Runs an unchanged program with the kernels."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from . import _launch

MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


def main() -> int:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("--mode", choices=MODES, help="torch.compile's, for models that are not compiled")
    parser.add_argument("program", help="a Python script, or any command that starts Python")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    command = [sys.executable] * given.program.endswith(".py") + [given.program, *given.arguments]
    # This package need not be installed, and the program may change its folder.
    home = str(Path(__file__).resolve().parents[1])
    startup = (
        f"import sys; sys.path.append({home!r}); import {__package__} as it; it.enable(mode={given.mode!r})"
    )
    try:
        return _launch.run(command, startup)
    except OSError as error:
        parser.error(f"cannot run `{given.program}`: {error.strerror}")


sys.exit(main())
