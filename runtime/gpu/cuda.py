"""Launches PTX on an NVIDIA GPU, on the stream that the arrays name."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.backend.gpu.plan import Launch
from lanewise.ir.arrays import ITEMSIZE
from lanewise.ir.errors import InvalidType, InvalidValue, OutOfMemory, Unavailable
from lanewise.ir.signature import Signature
from lanewise.ir.target import Target
from lanewise.runtime.arrays.pytorch import is_tensor
from lanewise.runtime.gpu import cuda_driver
from lanewise.runtime.gpu.cuda_arrays import CudaArray, interface_of, view_of
from lanewise.runtime.gpu.cuda_driver import LEGACY_STREAM, Device, result_of
from lanewise.runtime.gpu.launcher import Launcher, Place, check_process

_ARCHITECTURES = (80, 70, 60)  # The driver compiles PTX for any later GPU too.
_MOST_GROUPS = 2**31 - 1


def available() -> dict[str, str]:
    return {f"cuda:{number}": cuda_driver.device(number).name for number in range(cuda_driver.device_count())}


def specialize(target: Target) -> Target:
    device = choose(target.name)
    architecture = next((number for number in _ARCHITECTURES if number <= device.capability), _ARCHITECTURES[-1])
    return replace(target, cpu=f"sm_{architecture}", units=device.units)


def choose(name: str) -> Device:
    wanted, names = name.partition(":")[2].strip().lower() or "0", available()
    for number, text in enumerate(names.values()):
        if int(wanted) == number if wanted.isdecimal() else wanted in text.lower():
            return cuda_driver.device(number)
    listing = "; ".join(f"{key} is {text}" for key, text in names.items()) or "there is none"
    raise Unavailable(f"no NVIDIA GPU matches the target {name!r}: {listing}")


class CudaLauncher(Launcher):
    def __init__(self, code: bytes, target: Target, signature: Signature) -> None:
        self._default = choose(target.name)
        super().__init__(code, target, signature)
        self._functions: dict[Device, list[int]] = {}

    @contextmanager
    def open(self, on_device: dict[int, Any]) -> Iterator[CudaQueue]:
        check_process("CUDA")
        with self._device_of(on_device) as device:
            queue = CudaQueue(self, device, list(on_device.values()))
            try:
                yield queue
            finally:
                queue.close()

    def _device_of(self, on_device: dict[int, Any]) -> Device:
        numbers = {self._default.number} if ":" in self.target.name else set()
        for cell, array in on_device.items():
            if is_tensor(array):
                numbers.add(array.get_device())
            elif (view := view_of(array, self.slots[cell].name)) is None:
                raise InvalidType(f"{self.slots[cell].name} is an OpenCL array; use target='opencl'")
            elif all(view.shape):
                numbers.add(cuda_driver.device_number_of(view.address))
        if len(numbers) > 1:
            raise InvalidValue(f"the arrays and the target {self.target.name!r} name different GPUs: {sorted(numbers)}")
        return cuda_driver.device(numbers.pop()) if numbers else self._default

    def functions(self, device: Device) -> list[int]:
        if device not in self._functions and self.plan.launches:
            module = device.load(self.plan.binary, owner=self)
            symbols = (launch.symbol.encode() for launch in self.plan.launches)
            self._functions[device] = [result_of(device.cuda.cuModuleGetFunction, module, name) for name in symbols]
        return self._functions.get(device, [])

    @staticmethod
    def pointers(launch: Launch, cells: Any) -> Any:
        """The address of each parameter, as the driver takes them."""
        addresses = [ctypes.addressof(cells) + 8 * cell for cell, _ in launch.parameters]
        return (ctypes.c_void_p * len(addresses))(*addresses)


class CudaQueue:
    """Runs on the first array's stream. The other arrays' streams are waited for, and wait in turn."""

    def __init__(self, launcher: CudaLauncher, device: Device, arrays: list[Any]) -> None:
        self._launcher, self._device = launcher, device
        self._torch: Any = sys.modules["torch"] if any(map(is_tensor, arrays)) else None
        streams = [self._stream_of(array) for array in arrays]
        self._must_finish = None in streams  # The owner of such an array has no stream on which to wait.
        self._stream = self._torch_stream() if self._torch else next(filter(None, streams), LEGACY_STREAM)
        self._others: set[int] = set()
        self._temporaries: list[Any] = []
        for stream in filter(None, streams):
            self._join(stream)

    def place(self, array: Any) -> Place:
        return 0, array.data_ptr() if is_tensor(array) else interface_of(array)["data"][0]

    def new_array(self, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        if self._torch:
            return self._new_tensor(dtype, shape, tuple(stride // ITEMSIZE[dtype] for stride in strides))
        array = CudaArray(self._device, dtype, shape, strides)
        self._join(LEGACY_STREAM)
        return array

    def allocate(self, size: int) -> int:
        """Beside tensors, memory comes from PyTorch, which holds most of the GPU's and knows its graph captures."""
        if not size:
            return 0
        if self._torch:
            self._temporaries.append(self._new_tensor("uint8", (min(size, 2**62),), (1,)))
            return self._temporaries[-1].data_ptr()
        self._temporaries.append(self._device.allocate(size, self._stream))
        return self._temporaries[-1]

    def upload(self, memory: int, data: np.ndarray) -> None:
        self._device.cuda.cuMemcpyHtoDAsync_v2(memory, data.ctypes.data, data.size, self._stream)
        self._must_finish = True

    def download(self, data: np.ndarray, memory: int) -> None:
        self._device.cuda.cuMemcpyDtoHAsync_v2(data.ctypes.data, memory, data.size, self._stream)
        self._device.cuda.cuStreamSynchronize(self._stream)

    def launch(self, cells: Any, places: dict[int, Place]) -> None:
        launches = self._launcher.plan.launches
        if any(cells[launch.groups] > _MOST_GROUPS for launch in launches):
            raise InvalidValue("the arrays are too large for one CUDA launch; call the kernel on parts of them")
        for cell, (memory, offset) in places.items():
            cells[cell] = memory + offset
        for launch, function in zip(launches, self._launcher.functions(self._device)):
            if groups := cells[launch.groups]:
                pointers = self._launcher.pointers(launch, cells)
                self._device.cuda.cuLaunchKernel(
                    function, groups, 1, 1, launch.items, 1, 1, 0, self._stream, pointers, None
                )

    def close(self) -> None:
        for memory in () if self._torch else self._temporaries:
            self._device.cuda.cuMemFreeAsync(memory, self._stream)
        for stream in self._others:
            self._device.order(self._stream, stream)
        if self._must_finish:
            self._device.cuda.cuStreamSynchronize(self._stream)

    def _join(self, stream: int) -> None:
        if stream != self._stream:
            self._device.order(stream, self._stream)
            self._others.add(stream)

    def _stream_of(self, array: Any) -> int | None:
        stream = self._torch_stream() if is_tensor(array) else interface_of(array).get("stream")
        if stream is not None and (not isinstance(stream, int) or not 0 <= stream < 2**64):
            raise InvalidType(f"the stream of a __cuda_array_interface__ is an integer or None, not {stream!r}")
        return LEGACY_STREAM if stream == 0 else stream

    def _torch_stream(self) -> int:
        return self._torch.cuda.current_stream(self._device.number).cuda_stream or LEGACY_STREAM

    def _new_tensor(self, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        try:
            return self._torch.empty_strided(
                shape, strides, dtype=getattr(self._torch, dtype), device=self._device.number
            )
        except self._torch.cuda.OutOfMemoryError as error:
            raise OutOfMemory(str(error)) from None
