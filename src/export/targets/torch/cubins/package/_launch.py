"""Launches whose arguments are laid out beforehand, so that a call only writes addresses and scalars."""

from __future__ import annotations

import ctypes
import struct
import threading
from ctypes import POINTER, addressof, byref, c_int, c_size_t, c_uint, c_uint64, c_void_p

from . import _driver
from ._driver import call, stream_of
from ._spec import Scalars, Step, TensorMap, Unserved
from ._workload import NAME

# From cuda.h.
MAX_DYNAMIC_SHARED, CARVEOUT, LARGE_CLUSTERS = 8, 9, 14
COOPERATIVE, CLUSTER = 2, 4
PROMOTE_128_BYTES = 2
SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}

TOO_NARROW = f"{NAME} cannot pass these sizes to its kernel, whose integers are too narrow"

# Every plan shares a function's attributes.
binding = threading.Lock()


class Attribute(ctypes.Structure):
    _fields_ = [("id", c_uint), ("padding", c_uint), ("value", c_uint * 16)]


class Config(ctypes.Structure):
    _fields_ = [
        ("sizes", c_uint * 7),
        ("stream", c_void_p),
        ("attributes", POINTER(Attribute)),
        ("count", c_uint),
    ]


class EncodedMap:
    def __init__(self, spec: TensorMap) -> None:
        self.spec, self.encoded_for = spec, None
        self.memory = ctypes.create_string_buffer(256)
        self.address = -(-addressof(self.memory) // 128) * 128
        self.head = c_void_p(self.address), spec.element, len(spec.dims)
        wide = [(c_uint64 * 5)(*each) for each in (spec.dims, spec.strides)]
        narrow = [(c_uint * 5)(*each) for each in (spec.box, [1] * 5)]
        self.tail = *wide, *narrow, 0, SWIZZLES[spec.swizzle], PROMOTE_128_BYTES, 0

    def point(self, addresses: list[int]) -> None:
        if (address := addresses[self.spec.buffer]) != self.encoded_for:
            self.encoded_for = None
            call("cuTensorMapEncodeTiled", *self.head, c_void_p(address), *self.tail)
            self.encoded_for = address


class Launches:
    """`zeroed` has the buffers to clear first, and their bytes."""

    def __init__(
        self, device: int, variant: int, carveout: int, steps: list[Step], zeroed: list[tuple[int, int]]
    ) -> None:
        self.device, self.zeroed, self.lock = device, zeroed, threading.Lock()
        self.context, self.current = _driver.context(device).value, c_void_p()
        self.get_context, self.into_current = _driver.library().cuCtxGetCurrent, byref(self.current)
        self.launch = _driver.library().cuLaunchKernelEx
        self.maps: list[EncodedMap] = []
        self.packers: list[tuple] = []
        with binding, _driver.entered(device):
            self.bound = [
                self.bind(step, _driver.function(device, variant, step.symbol), carveout) for step in steps
            ]

    def bind(self, step: Step, function: c_void_p, carveout: int) -> tuple[Config, tuple]:
        shared, cluster, allowed = step.geometry[6], tuple(step.geometry[7:]), c_int()
        blocks = cluster[0] * cluster[1] * cluster[2]
        call("cuFuncGetAttribute", byref(allowed), MAX_DYNAMIC_SHARED, function)
        for name, value, is_needed in [
            (MAX_DYNAMIC_SHARED, shared, shared > allowed.value),
            (CARVEOUT, carveout, carveout >= 0),
            (LARGE_CLUSTERS, 1, blocks > 8),
        ]:
            if is_needed:
                call("cuFuncSetAttribute", function, name, value)
        wanted = [(CLUSTER, 0, cluster)] * (blocks > 1) + [(COOPERATIVE, 0, (1,))] * step.is_cooperative
        config = Config(tuple(step.geometry[:7]), None, (Attribute * 2)(*wanted), len(wanted))

        packer = struct.Struct(step.format)
        memory = ctypes.create_string_buffer(packer.size)
        self.packers.append((packer.pack_into, memoryview(memory), step.values))
        places = [
            self.encoded(each).address if isinstance(each, TensorMap) else addressof(memory) + each
            for each in step.parameters
        ]
        return config, (byref(config), function, (c_void_p * len(places))(*places), None)

    def encoded(self, spec: TensorMap) -> EncodedMap:
        if all(each.spec != spec for each in self.maps):
            self.maps.append(EncodedMap(spec))
        return next(each for each in self.maps if each.spec == spec)

    def run(self, addresses: list[int], scalars: Scalars) -> None:
        with self.lock:
            try:
                for pack, memory, values in self.packers:
                    pack(memory, 0, *values(addresses, scalars))
            except (struct.error, OverflowError):
                raise Unserved(TOO_NARROW) from None
            # A new thread has no context, and another device may be the current one.
            self.get_context(self.into_current)
            if is_elsewhere := self.current.value != self.context:
                call("cuCtxPushCurrent_v2", c_void_p(self.context))
            try:
                stream = stream_of(self.device)
                if self.maps or self.zeroed:
                    self.set_up(addresses, stream)
                for config, arguments in self.bound:
                    config.stream = stream
                    if status := self.launch(*arguments):
                        raise _driver.failure("cuLaunchKernelEx", status)
            finally:
                if is_elsewhere:
                    call("cuCtxPopCurrent_v2", self.into_current)

    def set_up(self, addresses: list[int], stream: int) -> None:
        for each in self.maps:
            each.point(addresses)
        for buffer, size in self.zeroed:
            call("cuMemsetD8Async", c_uint64(addresses[buffer]), 0, c_size_t(size), c_void_p(stream))
