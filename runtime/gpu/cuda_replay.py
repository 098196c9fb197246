"""Repeats a call on PyTorch's CUDA tensors without checking it all again, which takes longer than a small kernel.

A replay may decline a call that is valid. It must decline every call that the full path would treat in another way.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from lanewise.dsl import trees
from lanewise.dsl.captures.guards import is_value
from lanewise.dsl.captures.values import frozen
from lanewise.dsl.dtypes import DTYPES
from lanewise.ir.errors import Unavailable
from lanewise.ir.signature import Array, Scalar
from lanewise.runtime.arrays import overlap, pytorch
from lanewise.runtime.gpu import cuda_driver
from lanewise.runtime.gpu.cuda import CudaLauncher

if TYPE_CHECKING:
    from lanewise.dsl.captures.guards import Captures
    from lanewise.runtime.dispatch.interface import Binding, Interface
    from lanewise.runtime.dispatch.parameters import Call

MAX_REPLAYS = 1024
_DECLINED: Any = object()
_PLAIN = frozenset((int, str, bool, type(None)))
_KEYS = frozenset((int, str))  # Equal keys of these types cannot be told apart.
_MOST_VALUES = 1 << 16  # Ends the walk through a container that holds itself.


class _Configuration(ctypes.Structure):
    """CUlaunchConfig."""

    _fields_ = (
        ("sizes", ctypes.c_uint * 7),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


class Replays:
    """`call` serves the calls of one kernel, and hands those that are new to `fallback`."""

    def __init__(self, fallback: Callable[..., Any]) -> None:
        self._fallback = fallback
        self._known: dict[Hashable, Replay] = {}
        self._tensor: type | None = None

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._known:
            key, values = self._describe(args, kwargs)
            # Taken out while in use, as its cells serve one thread at a time.
            if replay := self._known.pop(key, None):
                result = replay.run(values)
                self._known[key] = replay
                if result is not _DECLINED:
                    return result
        return self._fallback(*args, **kwargs)

    def forget(self) -> None:
        self._known.clear()

    def learn(
        self,
        launcher: Any,
        interface: Interface,
        captures: Captures,
        call: Call,
        binding: Binding,
        slots: list[Any],
    ) -> None:
        """Takes a call that has just succeeded, with no overlap that mattered, and its filled slots."""
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(launcher, CudaLauncher) or interface.check_sizes:
            return
        self._tensor = torch.Tensor
        key, values = self._describe(call.args, call.kwargs)
        arrays = [slots[number] for number, _ in interface.arrays()]
        if key is None or not arrays or not all(type(array) is torch.Tensor and array.is_cuda for array in arrays):
            return
        if not all(map(is_value, call.static.values())):  # A default may be changed in place.
            return
        if any(map(trees.is_container, (call.defaults.get(name) for name in call.structure))):
            return
        positions = {name: position for position, name in enumerate(_names_of_values(call))}
        if any(operand and operand.on_device and operand.name not in positions for operand in binding.operands):
            return
        if len(self._known) >= MAX_REPLAYS:
            self._known.clear()
        try:
            self._known[key] = Replay(launcher, interface, captures, binding, slots, values, positions)
        except AttributeError:  # This driver or this PyTorch lacks an entry point; the full path needs neither.
            return

    def _describe(self, args: tuple[Any, ...], kwargs: Any) -> tuple[Hashable, list[Any]]:
        """A key of all that must be equal for a replay but addresses and floats, or None, and the call's values.

        These are the arguments in the order given, then the items of their containers, breadth first.
        """
        values, key, tensor = [*args, *kwargs.values()], [*kwargs, len(args)], self._tensor
        try:
            for value in values:
                kind = type(value)
                if kind is tensor and not (value.requires_grad or value.is_neg()) and pytorch.is_bare(value):
                    key += value.dtype, value.shape, value.stride(), value.get_device()
                elif kind in _PLAIN:
                    key += kind, value
                elif kind is float:
                    key.append(kind)
                elif trees.is_container(value) and len(values) < _MOST_VALUES:
                    labels = tuple(value) if isinstance(value, dict) else ()
                    if not _KEYS.issuperset(map(type, labels)):
                        return None, values
                    key += kind, len(value), labels
                    values += trees.items_of(value)
                else:
                    return None, values
        except RuntimeError:  # A sparse or nested tensor has no strides.
            return None, values
        return tuple(key), values


class Replay:
    """The launches of one call, ready to go. `positions` says where each operand stands among the call's values."""

    def __init__(
        self,
        launcher: CudaLauncher,
        interface: Interface,
        captures: Captures,
        binding: Binding,
        slots: list[Any],
        values: list[Any],
        positions: dict[str, int],
    ) -> None:
        self._torch = torch = sys.modules["torch"]
        self._launcher, self._returns = launcher, interface.returns
        self._captures = captures if captures.guards else None
        self._place = slots[next(iter(interface.arrays()))[0]].device
        self._device = cuda_driver.device(self._place.index)
        self._current_stream = torch._C._cuda_getCurrentRawStream
        self._launch, self._get_context = self._device.cuda.cuLaunchKernelEx, self._device.cuda.cuCtxGetCurrent
        self._context = (ctypes.c_void_p * 1)()
        self._cells = cells = launcher.cells_of(slots)
        launcher.prepare(cells)
        self._scratch, self._scratch_size = launcher.scratch_layout(cells)

        self._tensors: list[tuple[int, int]] = []
        self._fresh: list[tuple[int, Any, Any, Any]] = []
        self._floats: list[tuple[int, int, Any]] = []
        for cell, (slot, operand) in enumerate(zip(interface.signature.slots, binding.operands)):
            if isinstance(slot, Array) and operand:
                self._tensors.append((cell, positions[operand.name]))
            elif isinstance(slot, Array):
                self._fresh.append((cell, slots[cell].shape, slots[cell].stride(), slots[cell].dtype))
            elif isinstance(slot, Scalar) and operand and type(operand.given) is float and operand.name in positions:
                self._floats.append((cell, positions[operand.name], DTYPES[slot.dtype].type))
        written = {cell for cell, slot in interface.arrays() if slot.written or slot.result}
        self._written = [position for cell, position in self._tensors if cell in written]
        varying = {position for _, position, _ in self._floats}
        self._fixed = [
            (at, frozen(value)) for at, value in enumerate(values) if type(value) is float and at not in varying
        ]
        made = {fresh[0]: len(values) + number for number, fresh in enumerate(self._fresh)}
        self._results = list(map((dict(self._tensors) | made).__getitem__, interface.results))
        self._spans: list[tuple[int, int, int, bool]] = []  # A cell, the reach of its array, and whether it is written.
        for cell, is_written in overlap.watched(interface, binding).items():
            operand = binding.operand(cell)
            if all(operand.array.shape):
                start, stop = overlap.extent_in_memory(operand)
                self._spans.append((cell, start - operand.address, stop - operand.address, is_written))
        twins = ((a, b) for a, b in interface.in_place if binding.operand(a).array == binding.operand(b).array)
        self._twins = set(map(frozenset, twins))

        self._launches = []
        for launch, function in zip(launcher.plan.launches, launcher.functions(self._device)):
            if groups := cells[launch.groups]:
                configuration = _Configuration((groups, 1, 1, launch.items, 1, 1, 0))
                arguments = (
                    ctypes.byref(configuration),
                    ctypes.c_void_p(function),
                    launcher.pointers(launch, cells),
                    None,
                )
                self._launches.append((configuration, arguments))

    def run(self, values: list[Any]) -> Any:
        cells = self._cells
        for cell, position in self._tensors:
            cells[cell] = values[position].data_ptr()
        if len(self._spans) > 1 and self._overlaps():
            return _DECLINED
        self._get_context(self._context)
        if self._context[0] != self._device.context or (self._captures and not self._captures.hold()):
            return _DECLINED
        if (self._fixed or self._floats) and not self._take_floats(values):
            return _DECLINED
        try:
            for cell, shape, strides, dtype in self._fresh:
                values.append(self._torch.empty_strided(shape, strides, dtype=dtype, device=self._place))
                cells[cell] = values[-1].data_ptr()
            if self._scratch_size:
                scratch = self._torch.empty(self._scratch_size, dtype=self._torch.uint8, device=self._place)
                for cell, offset in self._scratch.items():
                    cells[cell] = scratch.data_ptr() + offset
        except self._torch.cuda.OutOfMemoryError:
            return _DECLINED
        for position in self._written:
            pytorch.mark_written(values[position])
        stream = self._current_stream(self._device.number)
        for configuration, arguments in self._launches:
            configuration.stream = stream
            if status := self._launch(*arguments):
                raise Unavailable(f"CUDA failed in cuLaunchKernelEx with the error {status}")
        return self._returns.build(map(values.__getitem__, self._results))

    def _overlaps(self) -> bool:
        cells, end = self._cells, 0
        ranges = sorted([(cells[cell] + low, cells[cell] + high, cell, kind) for cell, low, high, kind in self._spans])
        for start, stop, _, _ in ranges:
            if start < end:
                pairs = overlap.meeting(ranges)
                return any(cells[a] != cells[b] or frozenset((a, b)) not in self._twins for a, b in pairs)
            end = stop
        return False

    def _take_floats(self, values: list[Any]) -> bool:
        if any(frozen(values[position]) != expected for position, expected in self._fixed):
            return False
        for cell, position, stored in self._floats:
            if not abs(values[position]) < 2**15:  # The full path knows what each type does on overflow.
                return False
            self._cells[cell] = int.from_bytes(stored(values[position]).tobytes(), "little")
        return not self._launcher.prepare(self._cells)


def _names_of_values(call: Call) -> list[str]:
    """In the order of `Replays._describe`."""
    names = {place: name for name, place in call.places.items()}
    passed: list[tuple[Any, Any]] = [*enumerate(call.args), *call.kwargs.items()]
    nodes = [(names.get(place, "out"), trees.flatten(value, "")[0]) for place, value in passed]
    for name, tree in nodes:
        nodes += [(name + label, child) for label, child in zip(tree.labels, tree.children)]
    return [name for name, _ in nodes]
