"""Reads and compiles a Triton kernel file. `loading.load` is the one way to turn its text into functions."""
