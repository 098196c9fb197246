"""The constants inside an exported object."""

import gc
import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise.export import constants, packing
from lanewise.ir.errors import InvalidValue
from support.c_programs import assert_same_bits, loaded


@lw.kernel
def product(a, w):
    return a @ w


@pytest.fixture
def a(rng):
    return rng.integers(0, 256, (12, 256), np.uint8)


@pytest.fixture
def w(rng):
    return rng.integers(-128, 128, (256, 256), np.int8)


def test_weights_are_packed_once_for_every_batch_size(a, w, tmp_path):
    exported = loaded(product.options(dynamic=True).compile(a, lw.constant(w)), tmp_path)
    for rows in (12, 1, 0):
        y = np.zeros((rows, 256), np.int32)
        assert exported(a, y, rows, 256) == "OK"
        assert_array_equal(y, a[:rows].astype(np.int32) @ w)
    code = (tmp_path / "exported.o").read_bytes()
    assert w.tobytes()[:64] not in code
    assert "in each call" not in (tmp_path / "exported.h").read_text()


@pytest.mark.parametrize("name", ["sse4.1", "znver5", "neoverse-v1"])
def test_this_cpu_packs_for_any_target_as_the_interpreter_does(a, w, tmp_path, name, monkeypatch):
    def refuse(*_):
        raise InvalidValue

    compiled = product.options(target=name).compile(a[:, :37], lw.constant(w[:37, :19]))
    interpreted, run = [], packing.machine.run
    monkeypatch.setattr(packing.machine, "run", lambda *arguments: interpreted.append(run(*arguments)))
    native = compiled.export(tmp_path)[1].read_bytes()
    assert not interpreted
    monkeypatch.setattr(packing.codegen, "generate", refuse)
    assert compiled.export(tmp_path)[1].read_bytes() == native
    assert interpreted


def test_constants_that_are_captured_nested_blocked_or_narrow(rng, tmp_path):
    table, offsets = lw.constant(rng.random((9, 4)).T), np.arange(4.0)
    image = lw.constant(lw.blocked(rng.random((1, 3, 2, 2)), "nChw8c"))
    nibbles = lw.constant(rng.integers(-8, 8, (4, 5)).astype(ml_dtypes.int4))

    @lw.kernel
    def mixed(picks, given):
        looked_up = np.exp(table * 2)[:, picks].T + table[:, 0] + offsets
        return looked_up * given["image"].sum() + given["q"].astype(np.float64).sum(1) + given["plain"]

    picks, given = np.array([8, 0, 3]), {"image": image, "plain": rng.random(4), "q": nibbles}
    compiled = mixed.compile(picks, given)
    expected = compiled(picks, given)
    y = np.zeros_like(expected)
    assert loaded(compiled, tmp_path)(picks, given["plain"], y) == "OK"
    assert_same_bits(y, expected)


def test_packing_that_needs_an_extent_stays_in_the_call(rng, tmp_path):
    w = lw.constant(rng.random((40, 24), np.float32))
    x = rng.random((30, 20), np.float32)
    compiled = lw.kernel(lambda x: x @ np.exp(w[: x.shape[1]])).options(dynamic=True).compile(x)
    exported, y = loaded(compiled, tmp_path), np.zeros((30, 24), np.float32)
    for columns in (20, 7):
        assert exported(x, y, 30, columns, 80) == "OK"
        assert_same_bits(y, compiled(x[:, :columns]))
    assert "packed in each call" in " ".join((tmp_path / "exported.h").read_text().replace("*", "").split())


@lw.kernel
def shifted(x, given):
    return x + given["w"]


def test_constants_that_are_not_at_hand_are_given_by_name(tmp_path):
    x, w, y = np.ones(5), np.arange(5.0), np.zeros(5)
    dropped = shifted.compile(x, {"w": (constant := lw.constant(w))})
    dropped(x, {"w": constant})
    del constant
    gc.collect()
    stand_in = shifted.compile(x, {"w": lw.constant(lw.spec((5,), float))})
    for compiled in (dropped, stand_in, pickle.loads(pickle.dumps(dropped)), lw.from_ir(dropped.ir())):
        with pytest.raises(lw.Error, match=r"""constant 'given\["w"\]' goes inside the object"""):
            compiled.export(tmp_path / "none")
    for given, message in [
        ({"x": x}, "no constant argument 'x'"),
        ({"given": {"w": w[:4]}}, "has the shape"),
        ({'given["w"]': w.astype(np.float32)}, "has the type float32"),
        ([w], "is a dict"),
    ]:
        with pytest.raises(lw.Error, match=message):
            stand_in.export(tmp_path / "none", constants=given)
    assert not (tmp_path / "none").exists()
    assert loaded(stand_in, tmp_path, constants={"given": {"w": w}})(x, y) == "OK"
    assert_array_equal(y, x + w)


def test_packing_never_reads_past_a_constant_that_is_too_short(tmp_path):
    kernel = lw.kernel(lambda x, w: x @ np.exp(w[:32]))
    compiled = kernel.options(dynamic=True).compile(np.ones((30, 32)), lw.constant(np.ones((40, 8))))
    for each, message in [(compiled, "has the shape"), (lw.from_ir(compiled.ir()), "lies outside")]:
        with pytest.raises(lw.Error, match=message):
            each.export(tmp_path, constants={"w": np.ones((3, 8))})


def test_code_for_small_weights_refuses_large_ones(tmp_path):
    small = lw.constant(np.ones(4, np.int8))
    compiled = shifted.compile(np.ones(4), {"w": small})
    with pytest.raises(lw.Error, match="within ±64"):
        compiled.export(tmp_path, constants={"given": {"w": np.full(4, 100, np.int8)}})


def test_more_bytes_than_an_object_can_address_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "MOST_BYTES", 64)
    with pytest.raises(lw.Error, match="take 128 bytes, and an object holds at most 64"):
        shifted.compile(np.ones(9), {"w": lw.constant(np.ones(9))}).export(tmp_path)
