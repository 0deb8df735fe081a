"""Makes a workload of a model's part, with kernels to start from where a built-in's loop computes it."""

from .files import workload

__all__ = ["workload"]
