"""What `patch.json` says of this package."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

HERE = Path(__file__).resolve().parent
_stored = json.loads((HERE / "patch.json").read_bytes())

# For each package under `kernels`, the key of the part that it computes.
KEYS: dict[str, str] = _stored["kernels"]
# The mode of torch.compile in which the job was fastest.
MODE: str | None = _stored.get("mode")
# Whether the kernels gained only there.
NEEDS_CUDA_GRAPHS: bool = _stored.get("needs_cuda_graphs", False)
# Whether the job had a backward pass.
TRAINS: bool = _stored.get("trains", False)
# Whether attention is rid of the masks that it can do without.
DROPS_MASKS: bool = _stored.get("drops_masks", False)


def digest() -> str:
    """Of all that decides what the hook makes of a graph."""
    files = [HERE / "patch.json", *sorted(HERE.rglob("*.py"))]
    return hashlib.sha256(b"\0".join([__package__.encode(), *map(Path.read_bytes, files)])).hexdigest()
