"""Other libraries' arrays on a simulated GPU: one with `__cuda_array_interface__`, and a sliver of PyTorch."""

import copy
from types import SimpleNamespace

import numpy as np

from support.cuda.driver import CAPACITY, LEGACY_STREAM


class DeviceArray:
    """`view` is the memory as it is now. `get` and `set` go in the order of the array's stream."""

    def __init__(self, driver, values, stream=LEGACY_STREAM, device=0):
        self._driver, self._gpu, self.stream = driver, driver.gpus[device], stream
        self._start = self._gpu.memory.reserve()
        self._gpu.memory.blocks[self._start] = values.ravel("K").view(np.uint8)
        self.view, self._origin = values, values.ctypes.data

    def __getitem__(self, index):
        part = copy.copy(self)
        part.view = self.view[index]
        return part

    @property
    def __cuda_array_interface__(self):
        layout = {"shape": self.view.shape, "strides": self.view.strides, "typestr": self.view.dtype.str}
        return {**layout, "data": (self.data_ptr(), False), "stream": self.stream, "version": 3}

    def data_ptr(self):
        return self._start + self.view.ctypes.data - self._origin

    def set(self, values):
        self._gpu.enqueue(self.stream, lambda: np.copyto(self.view, values))

    def get(self):
        with self._driver.busy():
            self._gpu.mark(self.stream)()
        return self.view.copy()


class Tensor(DeviceArray):
    is_cuda, is_nested, requires_grad, layout = True, False, False, "torch.strided"
    _version, tangent = 0, None
    dtype = property(lambda self: f"torch.{self.view.dtype}")
    shape = property(lambda self: self.view.shape)
    device = property(lambda self: SimpleNamespace(index=self.get_device()))

    def stride(self):
        return tuple(stride // self.view.itemsize for stride in self.view.strides)

    def get_device(self):
        return self._gpu.number

    def is_neg(self):
        return False

    def untyped_storage(self):
        return SimpleNamespace(data_ptr=lambda: self._start)


class Torch:
    """Stands in for the module. `stream` is the current one, where 0 is the default."""

    Tensor = Tensor

    def __init__(self, driver):
        self._driver, self.stream = driver, 0
        self._C = SimpleNamespace(_cuda_getCurrentRawStream=lambda _: self.stream)
        self.autograd = SimpleNamespace(
            graph=SimpleNamespace(increment_version=lambda tensor: setattr(tensor, "_version", tensor._version + 1)),
            forward_ad=SimpleNamespace(unpack_dual=lambda tensor: tensor),
        )
        self.cuda = SimpleNamespace(
            OutOfMemoryError=MemoryError, current_stream=lambda _: SimpleNamespace(cuda_stream=self.stream)
        )

    def __getattr__(self, dtype):
        return f"torch.{dtype}"

    def tensor(self, values, device=0):
        return Tensor(self._driver, values, self.stream, getattr(device, "index", device))

    def empty(self, size, *, dtype, device):
        return self.empty_strided((size,), (1,), dtype=dtype, device=device)

    def empty_strided(self, shape, strides, *, dtype, device):
        dtype = np.dtype(dtype.removeprefix("torch."))
        if (size := np.prod(shape, dtype=int) * dtype.itemsize) > CAPACITY:
            raise MemoryError("out of memory")
        strides = [stride * dtype.itemsize for stride in strides]
        return self.tensor(np.ndarray(shape, dtype, np.full(size, 0xFF, np.uint8), strides=strides), device)
