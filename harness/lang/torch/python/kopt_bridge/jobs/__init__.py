"""What was profiled, a file's model or a user's program, as something to run again."""

from collections.abc import Callable
from typing import Any

from .. import timing
from . import capture, model_file, program
from .step import Step
from .variants import variant

__all__ = ["Step", "variant", "visit"]


def visit(
    job: dict[str, Any], function: Callable[..., Any], gpu: int | None, precision: str, /, **request: Any
) -> Any:
    """`function(steps, **request)`, in the job's process. It is a module's own, and gives JSON."""
    if "command" in job:
        name = program.name_of(function)
        return program.run(job, capture.start, function=name, seconds=job["seconds"], request=request)[0]
    device = "cuda" if timing.use_gpu(gpu) else "cpu"
    return function(model_file.load(job, device, precision).steps, **request)
