"""Stands in for NVIDIA's driver library, behind C function pointers.

Work runs as late as the rules of streams allow, so a missing wait gives a wrong result every time.
"""

import ctypes
import inspect
import itertools
import threading
from collections import defaultdict, deque
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import partial
from types import SimpleNamespace

import numpy as np

from lanewise.runtime.cache.executable import _collector_paused
from support.cuda.memory import Fault, Memory
from support.cuda.ptx import entries_of

LEGACY_STREAM = 1
CAPACITY = 2**30
_INVALID_VALUE, _OUT_OF_MEMORY, _UNKNOWN = 1, 2, 999
# No real GPU has 131 units, so none shares compiled kernels with these.
_ATTRIBUTES = {16: 131, 75: 9, 76: 0}
_MESSAGE = ctypes.create_string_buffer(b"refused by the simulator")


class LaunchConfiguration(ctypes.Structure):
    _fields_ = (("sizes", c_uint * 7), ("stream", c_void_p), ("attributes", c_void_p), ("count", c_uint))


def _give(address, value, kind=c_void_p):
    kind.from_address(address).value = value


class Gpu:
    """A device with its primary context. Streams other than the legacy one are non-blocking."""

    def __init__(self, number):
        self.number, self.memory = number, Memory((number + 1) << 56)
        self.pending, self._done = defaultdict(deque), defaultdict(int)

    def enqueue(self, stream, work):
        self.pending[stream or LEGACY_STREAM].append(work)

    def mark(self, stream):
        """A function that finishes what the stream holds now."""
        stream = stream or LEGACY_STREAM
        return partial(self._run, stream, self._done[stream] + len(self.pending[stream]))

    def finish(self):
        for stream in list(self.pending):
            self.mark(stream)()

    def allocate(self, size, stream):
        address = self.memory.reserve()
        self.enqueue(stream, partial(self.memory.commit, address, size))
        return address

    def _run(self, stream, count):
        while self._done[stream] < count:
            self._done[stream] += 1
            self.pending[stream].popleft()()


class Driver:
    """The annotations are the C types of the parameters. `faults` collects each breach of the rules."""

    def __init__(self):
        self.gpus, self.faults, self.objects = [Gpu(0), Gpu(1)], [], {}
        self._handles, self._lock = itertools.count(2**33), threading.RLock()
        self._stacks = defaultdict(list)
        self.library = SimpleNamespace(**{name: self._exported(name) for name in dir(self) if name.startswith("cu")})

    def _exported(self, name):
        method = getattr(self, name)

        def call(*arguments):
            try:
                with self.busy():
                    return method(*arguments) or 0
            except Exception as error:
                self.faults.append(error)
                return _UNKNOWN

        kinds = (parameter.annotation for parameter in inspect.signature(method).parameters.values())
        callback = ctypes.CFUNCTYPE(c_int, *kinds)(call)
        function = ctypes.cast(callback, ctypes.CFUNCTYPE(c_int))  # As in a real library, the caller gives the types.
        function.__name__ = name
        return function

    @contextmanager
    def busy(self):
        """No finalizer can run in the middle of a real driver's work."""
        with self._lock, _collector_paused():
            yield

    def finish(self):
        with self.busy():
            for gpu in self.gpus:
                gpu.finish()

    @property
    def contexts(self):
        """The stack of this thread. A context is its device's number plus one."""
        return self._stacks[threading.get_ident()]

    @property
    def _gpu(self):
        if not self.contexts:
            raise Fault("no context is current")
        return self.gpus[self.contexts[-1] - 1]

    def _create(self, result, value):
        self.objects[handle := next(self._handles)] = self._gpu, value
        _give(result, handle)

    def _object(self, handle):
        gpu, value = self.objects[handle]
        if gpu is not self._gpu:
            raise Fault("a handle belongs to another context")
        return value

    def cuInit(self, flags: c_uint):
        return _INVALID_VALUE if flags else 0

    def cuGetErrorString(self, status: c_int, result: c_void_p):
        _give(result, ctypes.addressof(_MESSAGE))

    def cuDeviceGetCount(self, result: c_void_p):
        _give(result, len(self.gpus), c_int)

    def cuDeviceGet(self, result: c_void_p, number: c_int):
        _give(result, self.gpus[number].number, c_int)

    def cuDeviceGetName(self, result: c_void_p, size: c_int, device: c_int):
        (ctypes.c_char * size).from_address(result).value = f"Simulated {'AB'[device]}".encode()

    def cuDeviceGetAttribute(self, result: c_void_p, attribute: c_int, device: c_int):
        _give(result, _ATTRIBUTES[attribute], c_int)

    def cuDevicePrimaryCtxRetain(self, result: c_void_p, device: c_int):
        _give(result, device + 1)

    def cuCtxPushCurrent_v2(self, context: c_void_p):
        self.contexts.append(context)

    def cuCtxPopCurrent_v2(self, result: c_void_p):
        _give(result, self.contexts.pop())

    def cuCtxGetCurrent(self, result: c_void_p):
        _give(result, self.contexts[-1] if self.contexts else None)

    def cuCtxSynchronize(self):
        self._gpu.finish()

    def cuPointerGetAttribute(self, result: c_void_p, attribute: c_int, address: c_uint64):
        number = (address >> 56) - 1
        if attribute != 9 or number not in range(len(self.gpus)):
            return _INVALID_VALUE
        _give(result, number, c_int)

    def cuModuleLoadData(self, result: c_void_p, text: c_char_p):
        self._create(result, entries_of(text.decode()))

    def cuModuleGetFunction(self, result: c_void_p, module: c_void_p, name: c_char_p):
        self._create(result, (module, self._object(module)[name.decode()]))

    def cuModuleUnload(self, module: c_void_p):
        self._object(module)
        del self.objects[module]

    def cuLaunchKernel(
        self,
        function: c_void_p,
        groups: c_uint,
        groups_y: c_uint,
        groups_z: c_uint,
        threads: c_uint,
        threads_y: c_uint,
        threads_z: c_uint,
        shared_bytes: c_uint,
        stream: c_void_p,
        parameters: c_void_p,
        extra: c_void_p,
    ):
        module, entry = self._object(function)
        if not 0 < groups < 2**31 or threads != entry.threads or {groups_y, groups_z, threads_y, threads_z} != {1}:
            raise Fault(f"a launch of {groups} groups of {threads} threads")
        addresses = (c_void_p * len(entry.parameters)).from_address(parameters)
        arguments = list(map(ctypes.string_at, addresses, entry.parameters.values()))
        gpu = self._gpu

        def run():
            if module not in self.objects:
                raise Fault("a module was unloaded before its launch ended")
            entry.run(gpu.memory, groups, arguments)

        gpu.enqueue(stream, run)

    def cuLaunchKernelEx(self, configuration: c_void_p, function: c_void_p, parameters: c_void_p, extra: c_void_p):
        given = LaunchConfiguration.from_address(configuration)
        self.cuLaunchKernel(function, *given.sizes, given.stream, parameters, extra)

    def cuMemPoolCreate(self, result: c_void_p, properties: c_void_p):
        pinned, _, on_device, number = (c_int * 4).from_address(properties)
        if (pinned, on_device, number) != (1, 1, self._gpu.number):
            raise Fault("a pool that is not on the current device")
        self._create(result, "pool")

    def cuMemPoolSetAttribute(self, pool: c_void_p, attribute: c_int, value: c_void_p):
        self._object(pool)

    def cuMemAllocFromPoolAsync(self, result: c_void_p, size: c_size_t, pool: c_void_p, stream: c_void_p):
        self._object(pool)
        if size > CAPACITY:
            return _OUT_OF_MEMORY
        _give(result, self._gpu.allocate(size, stream))

    def cuMemFreeAsync(self, address: c_uint64, stream: c_void_p):
        self._gpu.enqueue(stream, partial(self._gpu.memory.blocks.pop, address))

    def cuMemcpyHtoDAsync_v2(self, address: c_uint64, source: c_void_p, size: c_size_t, stream: c_void_p):
        """Pageable memory is staged before the call returns."""
        memory, staged = self._gpu.memory, np.frombuffer(ctypes.string_at(source, size), np.uint8)
        self._gpu.enqueue(stream, lambda: np.copyto(memory.span(address, size), staged))

    def cuMemcpyDtoHAsync_v2(self, result: c_void_p, address: c_uint64, size: c_size_t, stream: c_void_p):
        memory = self._gpu.memory
        self._gpu.enqueue(stream, lambda: ctypes.memmove(result, memory.span(address, size).ctypes.data, size))

    def cuStreamSynchronize(self, stream: c_void_p):
        self._gpu.mark(stream)()

    def cuStreamWaitEvent(self, stream: c_void_p, event: c_void_p, flags: c_uint):
        self._gpu.enqueue(stream, self._object(event)[-1])

    def cuEventCreate(self, result: c_void_p, flags: c_uint):
        self._create(result, [])

    def cuEventRecord(self, event: c_void_p, stream: c_void_p):
        self._object(event).append(self._gpu.mark(stream))

    def cuEventDestroy_v2(self, event: c_void_p):
        del self.objects[event]
