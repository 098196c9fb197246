"""Chooses an OpenCL device and launches SPIR-V on it, through PyOpenCL."""

from __future__ import annotations

import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import DTYPES, name_of
from lanewise.ir.errors import InvalidType, InvalidValue, OutOfMemory, Unavailable
from lanewise.ir.signature import Array, Signature
from lanewise.ir.target import Target
from lanewise.runtime.gpu.launcher import GroupTooLarge, Launcher, Place, View, check_process

_GPU_GROUP, _CPU_GROUP = 256, 8
_DRIVERS = (
    "install your GPU's OpenCL driver (intel-opencl-icd for Intel), or pocl-cpu from conda-forge to run on the CPU"
)


def view_of(value: Any) -> View | None:
    arrays = sys.modules.get("pyopencl.array")
    if arrays is None or not isinstance(value, arrays.Array):
        return None
    cl, memory, address, writable = _pyopencl(), value.base_data, value.offset, True
    if isinstance(memory, cl.MemoryObjectHolder):
        writable = not memory.flags & cl.mem_flags.READ_ONLY
        if (whole := memory.associated_memobject) is not None:
            memory, address = whole, address + memory.offset
        address += memory.int_ptr << 64
    elif memory is not None:
        address += memory.svm_ptr if hasattr(memory, "svm_ptr") else memory.int_ptr << 64
    return View(name_of(value.dtype), tuple(map(int, value.shape)), tuple(map(int, value.strides)), address, writable)


def available() -> dict[str, str]:
    return {f"opencl:{number}": _described(device) for number, device in enumerate(_devices())}


def specialize(target: Target) -> Target:
    device = choose(target.name)
    on_cpu = device.type & _pyopencl().device_type.CPU
    limit = min(device.max_work_group_size, device.max_work_item_sizes[0], _CPU_GROUP if on_cpu else _GPU_GROUP)
    return replace(
        target,
        group_size=limit,
        units=device.max_compute_units if on_cpu else _gpu_units(device),
        l1=min(device.local_mem_size, target.l1),
        vector_bytes=max(4 * device.native_vector_width_float, 32) if on_cpu else target.vector_bytes,
    )


def choose(name: str) -> Any:
    """The device of a target name. A GPU that cannot take SPIR-V is an error, never a reason to run on the CPU."""
    devices, wanted = _devices(), name.partition(":")[2].strip().lower()
    if not devices:
        raise Unavailable(f"there is no OpenCL device: {_DRIVERS}")
    if wanted.isdecimal():
        candidates = devices[int(wanted) :][:1]
    elif wanted:
        candidates = [device for device in devices if wanted in _described(device).lower()]
    else:
        candidates = [device for device in devices if device.type & _pyopencl().device_type.GPU] or devices
    listing = "; ".join(f"{key} is {text}" for key, text in available().items())
    if not candidates:
        raise Unavailable(f"no OpenCL device matches the target {name!r}: {listing}")
    device = next((device for device in candidates if _takes_spirv(device)), None)
    if device is None:
        raise Unavailable(f"{_without_spirv(candidates[0])}, or choose another device: {listing}")
    return device


class OpenclLauncher(Launcher):
    def __init__(self, code: bytes, target: Target, signature: Signature) -> None:
        _pyopencl()
        super().__init__(code, target, signature)
        self.lock = threading.Lock()  # A kernel object holds its arguments until it is enqueued.
        self._built: tuple[Any, list[Any]] | None = None

    @contextmanager
    def open(self, on_device: dict[int, Any]) -> Iterator[OpenclQueue]:
        cl = _pyopencl()
        try:
            queue = self._queue_for(on_device)
            work = OpenclQueue(self, queue, self._kernels(queue), list(on_device.values()))
            yield work
        except cl.MemoryError as error:
            raise OutOfMemory(f"the OpenCL device is out of memory ({error})") from None
        except cl.Error as error:
            raise Unavailable(f"OpenCL failed on the target {self.target.name!r}: {error}") from None

    def _queue_for(self, on_device: dict[int, Any]) -> Any:
        if not on_device:
            return _own_queue(self.target.name)
        for cell, array in on_device.items():
            slot = self.slots[cell]
            assert isinstance(slot, Array)
            if view_of(array) is None:
                raise InvalidType(f"{slot.name} is a CUDA array; use target='cuda', or pass a pyopencl.array.Array")
        arrays = list(on_device.values())
        context = arrays[0].context
        if any(array.context != context for array in arrays):
            raise InvalidValue("the arrays belong to different OpenCL contexts")
        queue = next((array.queue for array in arrays if array.queue), None) or _pyopencl().CommandQueue(context)
        if ":" in self.target.name and queue.device != choose(self.target.name):
            raise InvalidValue(f"the arrays are on {queue.device.name}, which is not the target {self.target.name!r}")
        return queue

    def _kernels(self, queue: Any) -> list[Any]:
        built, key = self._built, (queue.context, queue.device)
        if built is None or built[0] != key:
            built = self._built = key, self._build(*key) if self.plan.launches else []
        return built[1]

    def _build(self, context: Any, device: Any) -> list[Any]:
        cl = _pyopencl()
        self._check_limits(device)
        exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            options = ["-cl-fp32-correctly-rounded-divide-sqrt"] if exact else []
            program = cl.Program(context, self.plan.binary).build(options, [device])
        kernels = [cl.Kernel(program, launch.symbol) for launch in self.plan.launches]
        for launch, kernel in zip(self.plan.launches, kernels):
            # A kernel that needs many registers has a lower limit than its device.
            limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
            if launch.items > limit:
                error = GroupTooLarge(f"{device.name} runs this kernel in groups of {limit} items, not {launch.items}")
                error.limit = limit
                raise error
        return kernels

    def _check_limits(self, device: Any) -> None:
        if not _takes_spirv(device):
            raise Unavailable(_without_spirv(device))
        if self.plan.needs_float64 and "cl_khr_fp64" not in device.extensions:
            raise InvalidType(
                f"the kernel computes in float64, which {device.name} lacks; "
                "convert arrays, and integers that meet floats, with .astype(np.float32)"
            )
        for launch in self.plan.launches:
            if launch.items > device.max_work_group_size or launch.local_bytes > device.local_mem_size:
                raise Unavailable(
                    f"the kernel's groups of {launch.items} items and {launch.local_bytes} bytes are too large for "
                    f"{device.name}; name that device in the target, as in 'opencl:1'"
                )
            if sum(8 if size else 16 for _, size in launch.parameters) + 8 > device.max_parameter_size:
                raise InvalidValue(f"a statement uses more arrays and scalars than {device.name} takes; split it")


class OpenclQueue:
    """Each command waits for `_events`, so the order holds on out-of-order queues and across queues."""

    def __init__(self, launcher: OpenclLauncher, queue: Any, kernels: list[Any], arrays: list[Any]) -> None:
        self._cl, self._launcher, self._queue, self._kernels, self._arrays = (
            _pyopencl(),
            launcher,
            queue,
            kernels,
            arrays,
        )
        self._events = [event for array in arrays for event in array.events]

    def place(self, array: Any) -> Place:
        return array.base_data, array.offset

    def new_array(self, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        memory = self.allocate(int(np.prod(shape, dtype=object)) * DTYPES[dtype].itemsize)
        array = self._cl.array.Array(self._queue, shape, DTYPES[dtype], strides=strides, data=memory)
        self._arrays.append(array)
        return array

    def allocate(self, size: int) -> Any:
        if not size:
            return None
        if size > (device := self._queue.device).max_mem_alloc_size:
            raise OutOfMemory(
                f"the call needs a buffer of {size} bytes, and {device.name} allows {device.max_mem_alloc_size}; "
                "call the kernel on parts of the arrays"
            )
        return self._cl.Buffer(self._queue.context, self._cl.mem_flags.READ_WRITE, size)

    def upload(self, memory: Any, data: np.ndarray) -> None:
        self._cl.enqueue_copy(self._queue, memory, data)

    def download(self, data: np.ndarray, memory: Any) -> None:
        self._cl.enqueue_copy(self._queue, data, memory, wait_for=self._events)

    def launch(self, cells: Any, places: dict[int, Place]) -> None:
        raw = bytes(cells)
        for launch, kernel in zip(self._launcher.plan.launches, self._kernels):
            if not (groups := cells[launch.groups]):
                continue
            arguments: list[Any] = []
            for cell, size in launch.parameters:
                if size:
                    arguments.append(raw[8 * cell : 8 * cell + size])
                else:
                    arguments += [places[cell][0], np.int64(places[cell][1])]
            if launch.local_bytes:
                arguments.append(self._cl.LocalMemory(launch.local_bytes))
            sizes = (groups * launch.items,), (launch.items,)
            with self._launcher.lock:
                for position, argument in enumerate(arguments):
                    kernel.set_arg(position, argument)
                self._events = [self._cl.enqueue_nd_range_kernel(self._queue, kernel, *sizes, wait_for=self._events)]
        for array in self._arrays:
            for event in self._events[-1:]:
                array.add_event(event)


def _pyopencl() -> Any:
    try:
        import pyopencl
    except ImportError as error:
        raise Unavailable(f"the target 'opencl' needs PyOpenCL: pip install pyopencl ({error})") from None
    check_process("OpenCL")
    return pyopencl


def _devices() -> list[Any]:
    cl, devices = _pyopencl(), []
    with suppress(cl.Error):  # The loader raises if no driver is installed, and so does a platform with no device.
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                devices += platform.get_devices()
    return devices


@cache
def _own_queue(name: str) -> Any:
    cl = _pyopencl()
    return cl.CommandQueue(cl.Context([choose(name)]))


def _described(device: Any) -> str:
    kinds = _pyopencl().device_type
    kind = "GPU" if device.type & kinds.GPU else "CPU" if device.type & kinds.CPU else "accelerator"
    return f"{device.name.strip()} ({kind}, {device.platform.name}{'' if _takes_spirv(device) else ', no SPIR-V'})"


def _gpu_units(device: Any) -> int:
    """Intel counts execution units, of which 16 share a group's local memory."""
    return max(device.max_compute_units // (16 if "Intel" in device.vendor else 1), 1)


def _takes_spirv(device: Any) -> bool:
    try:
        versions = re.findall(r"SPIR-V_1\.(\d+)", device.il_version)
    except _pyopencl().Error:
        return False
    return device.address_bits == 64 and any(int(minor) >= 2 for minor in versions)


def _without_spirv(device: Any) -> str:
    advice = "use target='cuda'" if "NVIDIA" in device.vendor else "install a newer OpenCL driver"
    return f"{device.name.strip()} does not take 64-bit SPIR-V 1.2; {advice}"
