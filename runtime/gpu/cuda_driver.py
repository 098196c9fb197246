"""The few calls of NVIDIA's driver library that launching needs. No CUDA toolkit is involved."""

from __future__ import annotations

import ctypes
import sys
import weakref
from contextlib import suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from typing import Any

from lanewise.ir.errors import InvalidValue, OutOfMemory, Unavailable
from lanewise.runtime.gpu.launcher import check_process

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
LEGACY_STREAM = 1
_OUT_OF_MEMORY = 2
_UNITS, _MAJOR, _MINOR = 16, 75, 76  # CUdevice_attribute
_POINTER_DEVICE = 9  # CUpointer_attribute
_POOL_THRESHOLD = 4  # CUmemPool_attribute
_KEPT_BYTES = 2**28
_EVENT_WITHOUT_TIMING = 2
_PARAMETERS = {
    "cuInit": (c_uint,),
    "cuGetErrorString": (c_int, c_void_p),
    "cuDeviceGetCount": (c_void_p,),
    "cuDeviceGet": (c_void_p, c_int),
    "cuDeviceGetName": (c_char_p, c_int, c_int),
    "cuDeviceGetAttribute": (c_void_p, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (c_void_p, c_int),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (c_void_p,),
    "cuCtxSynchronize": (),
    "cuPointerGetAttribute": (c_void_p, c_int, c_uint64),
    "cuModuleLoadData": (c_void_p, c_char_p),
    "cuModuleGetFunction": (c_void_p, c_void_p, c_char_p),
    "cuModuleUnload": (c_void_p,),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p),
    "cuMemPoolCreate": (c_void_p, c_void_p),
    "cuMemPoolSetAttribute": (c_void_p, c_int, c_void_p),
    "cuMemAllocFromPoolAsync": (c_void_p, c_size_t, c_void_p, c_void_p),
    "cuMemFreeAsync": (c_uint64, c_void_p),
    "cuMemcpyHtoDAsync_v2": (c_uint64, c_void_p, c_size_t, c_void_p),
    "cuMemcpyDtoHAsync_v2": (c_void_p, c_uint64, c_size_t, c_void_p),
    "cuStreamSynchronize": (c_void_p,),
    "cuStreamWaitEvent": (c_void_p, c_void_p, c_uint),
    "cuEventCreate": (c_void_p, c_uint),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventDestroy_v2": (c_void_p,),
}


@cache
def driver() -> Any:
    """The library. Each function above raises when it fails."""
    try:
        library = ctypes.CDLL(LIBRARY)
        functions = {name: getattr(library, name) for name in _PARAMETERS}
    except (OSError, AttributeError) as error:
        raise Unavailable(
            f"calling a kernel on the target 'cuda' needs an NVIDIA GPU and a driver for CUDA 11.2 or later ({error}); "
            "without them, compile(...).asm() still shows the PTX"
        ) from None

    def check(status: int, function: Any, _: Any) -> int:
        if status:
            text = c_char_p(b"unknown error")
            library.cuGetErrorString(status, byref(text))
            kind = OutOfMemory if status == _OUT_OF_MEMORY else Unavailable
            raise kind(f"CUDA failed in {function.__name__}: {(text.value or b'unknown error').decode()}")
        return status

    for name, function in functions.items():
        function.argtypes = _PARAMETERS[name]
        if name != "cuGetErrorString":
            function.errcheck = check
    check_process("CUDA")
    library.cuInit(0)
    return library


def result_of(function: Any, *arguments: Any, kind: Any = c_void_p) -> int:
    """What a function gives through its first parameter."""
    result = kind()
    function(byref(result), *arguments)
    return result.value or 0


def device_count() -> int:
    return result_of(driver().cuDeviceGetCount, kind=c_int)


def device_number_of(address: int) -> int:
    try:
        return result_of(driver().cuPointerGetAttribute, _POINTER_DEVICE, address, kind=c_int)
    except Unavailable as error:
        raise InvalidValue(f"an array's __cuda_array_interface__ does not point to a GPU's memory ({error})") from None


class Device:
    """A GPU. Inside `with device:` its primary context, which PyTorch and CuPy use too, is the current one."""

    def __init__(self, number: int) -> None:
        self.cuda = cuda = driver()
        self.number, self._handle = number, result_of(cuda.cuDeviceGet, number, kind=c_int)
        name = ctypes.create_string_buffer(256)
        cuda.cuDeviceGetName(name, len(name), self._handle)
        self.name = name.value.decode()
        self.units, major, minor = (
            result_of(cuda.cuDeviceGetAttribute, which, self._handle, kind=c_int) for which in (_UNITS, _MAJOR, _MINOR)
        )
        self.capability = 10 * major + minor
        self.context = self._pool = 0
        self._unused_modules: list[int] = []

    def __enter__(self) -> Device:
        self.context = self.context or result_of(self.cuda.cuDevicePrimaryCtxRetain, self._handle)
        self.cuda.cuCtxPushCurrent_v2(self.context)
        return self

    def __exit__(self, *_: object) -> None:
        result_of(self.cuda.cuCtxPopCurrent_v2)

    def load(self, code: bytes, owner: object) -> int:
        """Also unloads the modules whose owners are gone. That waits for the GPU, which a finalizer must not do."""
        unused = self._unused_modules
        with suppress(IndexError):
            while module := unused.pop():
                self.cuda.cuCtxSynchronize()
                self.cuda.cuModuleUnload(module)
        module = result_of(self.cuda.cuModuleLoadData, code)
        weakref.finalize(owner, unused.append, module).atexit = False
        return module

    def allocate(self, size: int, stream: int) -> int:
        if size >= 2**63:
            raise OutOfMemory(f"cannot allocate {size} bytes on {self.name}")
        if not self._pool:
            # The device's default pool gives all its memory back at each synchronization.
            pinned_on_device = (c_int * 22)(1, 0, 1, self.number)
            pool = result_of(self.cuda.cuMemPoolCreate, pinned_on_device)
            self.cuda.cuMemPoolSetAttribute(pool, _POOL_THRESHOLD, byref(c_uint64(_KEPT_BYTES)))
            self._pool = pool
        return result_of(self.cuda.cuMemAllocFromPoolAsync, size, self._pool, stream)

    def order(self, first: int, then: int) -> None:
        """Makes the stream `then` wait for what the stream `first` holds now."""
        event = result_of(self.cuda.cuEventCreate, _EVENT_WITHOUT_TIMING)
        try:
            self.cuda.cuEventRecord(event, first)
            self.cuda.cuStreamWaitEvent(then, event, 0)
        finally:
            self.cuda.cuEventDestroy_v2(event)


@cache
def device(number: int) -> Device:
    return Device(number)
