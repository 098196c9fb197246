"""Any array that a user really has."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import lanewise as lw
from support.processes import run_python

X = np.arange(12 * 35, dtype=np.float32).reshape(12, 35)


@lw.kernel
def mix(a, b):
    return a + 2 * b


def unaligned(array):
    copy = np.ndarray(array.shape, array.dtype, np.zeros(array.nbytes + 1, np.uint8), 1)
    copy[...] = array
    return copy


def field(array):
    records = np.zeros(array.shape, [("tag", np.uint8), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


LAYOUTS = {
    "reversed": lambda x: x[::-1, ::-1],
    "stepped": lambda x: x[::2, ::3],
    "fortran": np.asfortranarray,
    "unaligned": unaligned,
    "record field": field,
    "unpickled": lambda x: pickle.loads(pickle.dumps(x)),
    "subclass": lambda x: x.view(np.recarray),
    "one row": lambda x: x[3:4],
    "empty": lambda x: x[:, :0],
    "zero-dimensional": lambda x: x[2, 2, ...],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_is_read_and_written_in_place(layout, target):
    kernel = mix.options(target=target, dynamic=False)
    for _ in range(2):
        x, out, before = layout(X.copy()), layout(np.zeros_like(X)), lw.cache_info()
        assert kernel(x, x, out=out) is out
        assert_array_equal(out, 3 * x)
    assert lw.cache_info() == before


def test_zero_strides_are_read_but_not_written():
    row = np.broadcast_to(X[0], X.shape)
    assert_array_equal(mix(row, X), row + 2 * X)
    for kernel in (mix, mix.options(dynamic=True)):
        memory = np.zeros((12, 40), np.float32)
        for _ in range(2):
            kernel(X, X, out=memory[:, :35])
        for pitch in (0, 4 * 34):
            with pytest.raises(lw.Error, match="overlap one another"):
                kernel(X, X + 1, out=as_strided(memory, X.shape, (pitch, 4)))
        assert_array_equal(memory[:, :35], 3 * X)


def test_a_memory_map(tmp_path):
    X.tofile(tmp_path / "in")
    out = np.memmap(tmp_path / "out", np.float32, "w+", shape=X.shape)
    mix(np.memmap(tmp_path / "in", np.float32, "r", shape=X.shape), X, out=out).flush()
    assert (tmp_path / "out").read_bytes() == (3 * X).tobytes()


def test_code_links_beside_a_huge_array():
    """The only free page lies gigabytes from the next, so code and its constants must not be placed one by one."""
    script = """
        import mmap, numpy as np, lanewise as lw
        x = np.zeros(100, np.float32)
        lw.kernel(lambda x: -x)(x)
        compiled = lw.kernel(lambda x: np.exp(x)).compile(x)
        hole, *taken = (mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ) for size in [1, 2**33] + [1] * 5000)
        hole.close()
        print(compiled(x).sum())
    """
    assert run_python(script) == "100.0"


class WithUnits(np.ndarray):
    __array_ufunc__ = None


class Modular(np.ndarray):
    def __radd__(self, other):
        return (np.asarray(self) + other) % 7


class SkipsNans(np.ndarray):
    def sum(self, *args, **kwargs):
        return np.nansum(np.asarray(self), *args, **kwargs)


class Logarithms:
    __array_interface__ = X.__array_interface__

    def __mul__(self, other):
        return X + other


class Quantity(np.lib.mixins.NDArrayOperatorsMixin):
    __dlpack__ = X.__dlpack__

    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (X.astype(X.dtype.newbyteorder()), "byte-swapped"),
        (np.ma.masked_less(X, 5), "masked"),
        (X.view(WithUnits), "own arithmetic"),
        (X.view(np.matrix), "matrix, whose own arithmetic"),
        (X.view(Modular), "own arithmetic .__radd__"),
        (X.view(SkipsNans), "own arithmetic .sum"),
        (Logarithms(), "own arithmetic .__mul__"),
        (Quantity(), "own arithmetic"),
    ],
)
def test_what_would_be_misread_is_refused(value, text):
    for _ in range(2):
        mix(X, X, out=X.copy())
    for call in (
        lambda: mix(value, X, out=X.copy()),
        lambda: mix(X, X, out=value),
        lambda: mix.compile(X, X)(X, value),
        lambda: lw.primitives.relu(value),
        lambda: lw.constant(value),
    ):
        with pytest.raises(lw.Error, match=text):
            call()


@pytest.mark.parametrize("base", [int, float, np.float32])
def test_a_number_with_its_own_arithmetic_is_refused(base):
    assert_array_equal(mix(X, type("Named", (base,), {})(3)), X + 6)
    with pytest.raises(lw.Error, match="'b' is a Saturating, whose own arithmetic"):
        mix(X, type("Saturating", (base,), {"__rmul__": lambda self, other: self})(3))


def test_an_array_changed_in_place_is_checked_again():
    x, out = X.copy(), np.zeros_like(X)
    for _ in range(2):
        mix(x, x, out=out)
    out.flags.writeable = False
    with pytest.raises(lw.Error, match="read-only"):
        mix(x, x, out=out)
    assert_array_equal(mix(x.view(np.int32), 1), x.view(np.int32) + 2)


OVERLAPPING = {dynamic: mix.options(dynamic=dynamic) for dynamic in (False, True)}
WINDOWS = st.tuples(st.integers(0, 45), st.sampled_from([1, 2, -1]))


@pytest.mark.parametrize("dynamic", OVERLAPPING)
@settings(max_examples=300)
@given(source=WINDOWS, destination=WINDOWS, length=st.sampled_from([1, 20]))
def test_any_overlap_gives_numpys_answer(dynamic, source, destination, length):
    def window(memory, start, step):
        return memory[start : start + length * abs(step)][::step]

    memory, expected = np.arange(90), np.arange(90)
    window(expected, *destination)[...] = window(expected, *source) + 2
    OVERLAPPING[dynamic](window(memory, *source), 1, out=window(memory, *destination))
    assert_array_equal(memory, expected)


def test_a_transpose_into_itself():
    for _ in range(2):
        x = X[:, :12].copy()
        assert_array_equal(mix(x.T, x, out=x), X[:, :12].T + 2 * X[:, :12])


def test_a_wider_output_over_its_own_input():
    for _ in range(2):
        out = np.zeros(100, np.float64)
        narrow = out.view(np.float32)[:100]
        narrow[...] = np.arange(100)
        assert_array_equal(mix(narrow, 1, out=out), np.arange(100) + 2)


class Tensor:
    """Another library's array, which speaks only DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


def test_dlpack_and_buffers_take_no_copy():
    out = Tensor(np.zeros_like(X))
    for _ in range(2):
        assert mix(Tensor(X[::-1]), b=memoryview(X), out=out) is out
    assert_array_equal(out.array, X[::-1] + 2 * X)


class Unversioned(Tensor):
    """Takes the keywords of DLPack 1.0 and answers with an older capsule, as PyTorch 2.8 does."""

    def __dlpack__(self, **options):
        return self.array.__dlpack__()


class WithoutKeywords(Tensor):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("exporter", [Unversioned, WithoutKeywords])
def test_an_unversioned_capsule_is_written(exporter, target):
    for kernel in (mix.options(target=target), mix.options(target=target).compile(X, X, out=X.copy()[::-1])):
        for _ in range(2):
            out = exporter(np.zeros_like(X)[::-1])
            assert kernel(exporter(X), X, out=out) is out
            assert_array_equal(out.array, 3 * X)


class RefusesToLend(Tensor):
    def __dlpack__(self, copy=None, **options):
        if copy is False:
            raise BufferError("only a copy")
        return self.array.copy().__dlpack__(**options)


class FlagsItsCopy(Tensor):
    def __dlpack__(self, copy=None, **options):
        return self.array.__dlpack__(copy=True, **options)


class CopiesSilently(Tensor):
    def __dlpack__(self, stream=None):
        return self.array.copy().__dlpack__()


@pytest.mark.parametrize("exporter", [RefusesToLend, FlagsItsCopy, CopiesSilently])
def test_a_copy_is_read_but_not_written(exporter):
    @lw.kernel
    def increment(x):
        x += 1

    for _ in range(2):
        assert_array_equal(mix(exporter(X), X, out=X.copy()), 3 * X)
    for call in (
        lambda: mix(X, X, out=exporter(X)),
        lambda: mix.reference(X, X, out=exporter(X)),
        lambda: increment(exporter(X)),
        lambda: increment(lw.Blocked(exporter(X), "A35a", [420])),
    ):
        with pytest.raises(lw.Error, match="only a copy"):
            call()


def test_a_read_only_capsule_is_not_written():
    with pytest.raises(lw.Error, match="read-only"):
        mix(X, X, out=Tensor(np.broadcast_to(X, X.shape)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "float8_e5m2", "bool"])
def test_pytorch_tensors(dtype):
    torch = pytest.importorskip("torch")
    x = (torch.arange(12).reshape(3, 4) % 2).to(getattr(torch, dtype)).T
    out = torch.zeros(4, 3).to(x.dtype)
    assert lw.kernel(lambda x: x[::-1])(x, out=out) is out
    assert torch.equal(out.float(), x.float().flip(0))


def test_pytorch_tensors_that_cannot_be_read_in_place():
    torch = pytest.importorskip("torch")
    negated = torch.ones(3, dtype=torch.complex64).conj().imag
    for tensor in (torch.ones(3, requires_grad=True), torch.ones(3).to_sparse(), torch.ones(3, device="meta"), negated):
        with pytest.raises(lw.Error, match="'a' is a"):
            mix(tensor, 1)


@pytest.mark.heavy
def test_jax_arrays_are_read_but_not_written():
    jnp = pytest.importorskip("jax.numpy")
    x = jnp.arange(8, dtype=jnp.bfloat16)
    assert_array_equal(mix(x, x), (3 * np.arange(8)).astype(ml_dtypes.bfloat16))
    for out in (x, Tensor(x), WithoutKeywords(x)):
        with pytest.raises(lw.Error, match="read-only"):
            mix(x, x, out=out)
    assert_array_equal(x, np.arange(8))


def test_a_result_too_large_to_allocate():
    outer = lw.kernel(lambda x: x[:, None] * x).options(dynamic=True)
    for _ in range(2):
        outer(np.broadcast_to(np.float32(1), 5))
    for length in (2**28, 2**31, 2**40):
        with pytest.raises(MemoryError) as caught:
            outer(np.broadcast_to(np.float32(1), length))
        assert isinstance(caught.value, lw.Error)


def test_scratch_too_large_to_allocate():
    @lw.kernel
    def mirrored(x):
        e = np.exp(x)
        return (e * e[::-1]).sum() + (e[1:] * e[:-1]).max()

    kernel, out = mirrored.options(dynamic=True), np.zeros(())
    for _ in range(2):
        kernel(np.broadcast_to(0.0, 5), out=out)
    with pytest.raises(MemoryError, match="scratch"):
        kernel(np.broadcast_to(0.0, 2**55), out=out)
    assert out == 6
