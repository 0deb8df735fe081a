"""The CUDA driver, and PyTorch's quickest ways to its stream and its allocator."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_void_p
from pathlib import Path

import torch

from ._workload import ARCHITECTURE, LEAST_SMS, NAME

DEVICE = "cuda"
# From cuda.h.
SM_COUNT, MAJOR, MINOR = 16, 75, 76
FEWER_SMS = f"{NAME} was planned for {LEAST_SMS} SMs, and this card has fewer; export it with --sm-count"

# A PyTorch that was built without CUDA lacks these, and has no tensor that would need them.
stream_of = getattr(torch._C, "_cuda_getCurrentRawStream", None)
current_device = getattr(torch._C, "_cuda_getDevice", None)
# Takes a shape, strides and a type, and allocates on the current device.
empty_here = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def failure(name: str, status: int) -> RuntimeError:
    text = ctypes.c_char_p()
    library().cuGetErrorString(status, byref(text))
    cause = (text.value or b"unknown error").decode()
    return RuntimeError(f"{name} failed: {cause}. This package's kernels are for {ARCHITECTURE}")


def call(name: str, *arguments: object) -> None:
    if status := getattr(library(), name)(*arguments):
        raise failure(name, status)


def handle_of(device: int) -> c_int:
    handle = c_int()
    call("cuInit", 0)
    call("cuDeviceGet", byref(handle), device)
    return handle


@functools.cache
def attribute(device: int, name: int) -> int:
    value = c_int()
    call("cuDeviceGetAttribute", byref(value), name, handle_of(device))
    return value.value


def objection(device: int) -> str | None:
    """Why the kernels are not for this card."""
    found = f"sm_{attribute(device, MAJOR)}{attribute(device, MINOR)}"
    if found != ARCHITECTURE.rstrip("a"):
        return f"this card is {found}, and the kernel is for {ARCHITECTURE}; export it with --arch"
    if attribute(device, SM_COUNT) < LEAST_SMS:
        return f"this card has fewer than {LEAST_SMS} SMs; export it with --sm-count"
    return None


@functools.cache
def context(device: int) -> c_void_p:
    if attribute(device, SM_COUNT) < LEAST_SMS:
        raise RuntimeError(FEWER_SMS)
    found = c_void_p()
    call("cuDevicePrimaryCtxRetain", byref(found), handle_of(device))
    return found


@contextmanager
def entered(device: int) -> Iterator[None]:
    call("cuCtxPushCurrent_v2", context(device))
    try:
        yield
    finally:
        call("cuCtxPopCurrent_v2", byref(c_void_p()))


@functools.cache
def function(device: int, variant: int, symbol: str) -> c_void_p:
    found = c_void_p()
    call("cuModuleGetFunction", byref(found), module(device, variant), symbol.encode())
    return found


def cubin(variant: int) -> bytes:
    return Path(__file__).with_name(f"{variant}.cubin").read_bytes()


@functools.cache
def module(device: int, variant: int) -> c_void_p:
    loaded = c_void_p()
    call("cuModuleLoadData", byref(loaded), cubin(variant))
    return loaded
