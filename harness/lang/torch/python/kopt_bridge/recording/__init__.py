"""Records the graphs that a job runs under torch.compile: their parts, sizes, values, calls and times."""

from .runs import of_file, of_program

__all__ = ["of_file", "of_program"]
