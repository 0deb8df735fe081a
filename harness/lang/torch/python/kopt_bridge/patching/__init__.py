"""Tries a batch's kernels in the job that they were made for."""
