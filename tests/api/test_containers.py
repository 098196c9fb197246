"""Nested tuples, lists and dicts as arguments and results."""

import copy
import enum
import pickle
import sys
from collections import OrderedDict, defaultdict, namedtuple
from typing import NamedTuple

import numpy as np
import pytest

import lanewise as lw
from lanewise.cli.arguments import parse_arguments
from lanewise.dsl import limits
from lanewise.runtime.dispatch import bytecode
from lanewise.runtime.native import cpython_layout


class Layer(NamedTuple):
    w: np.ndarray
    b: np.ndarray | None

    def __call__(self, x):
        return x * self.w if self.b is None else x * self.w + self.b


class Open(namedtuple("Open", "a b")):
    scale = 1


class Part(enum.Enum):
    HEAD = 1


def network(params, x):
    states = []
    for layer in params["layers"]:
        x = np.maximum(layer(x), 0) * params["gain"]
        states.append(x)
    return {"states": states, "last": Layer(x.sum(), None), "pair": (x + 1, [])}


def inputs(size=9, seed=0, depth=2):
    def new():
        return rng.integers(-4, 5, size).astype(np.float32)

    rng = np.random.default_rng(seed)
    return {"layers": [Layer(new(), new() if n % 2 else None) for n in range(depth)], "gain": 2.0 + seed}, new()


def assert_same(found, expected):
    if isinstance(expected, np.ndarray | np.generic):
        np.testing.assert_array_equal(found, expected, strict=True)
        return
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert repr(list(found)) == repr(list(expected))
        found, expected = found.values(), expected.values()
    if not isinstance(expected, int | float | None):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)


def agree(kernel, *args):
    """The results, and the arguments afterwards."""
    twins = copy.deepcopy(args)
    assert_same(kernel(*args), kernel.function(*twins))
    assert_same(args, twins)


def is_native(call):
    before = lw.cache_info().python_calls
    call()
    return lw.cache_info().python_calls == before or not cpython_layout.readable()


def step(params, grads, rate):
    for p, g in zip(params, grads):
        p -= rate * g


def test_results_come_back_as_the_function_returned_them(target):
    kernel = lw.kernel(network).options(target=target)
    agree(kernel, *inputs())
    assert is_native(lambda: agree(kernel, *inputs(seed=1)))
    agree(kernel, *inputs(depth=3))
    assert_same(kernel.reference(*inputs()), network(*inputs()))


def test_each_structure_gets_its_own_program():
    def weigh(tree):
        parts = tree.items() if isinstance(tree, dict) else enumerate(tree)
        total = sum(x * (n + 1) * len(repr(key)) for n, (key, x) in enumerate(parts) if x is not None)
        return total * len(type(tree).__name__) * getattr(tree, "scale", 1), tree

    kernel, a, b = lw.kernel(weigh), np.arange(3.0), np.ones(3)
    moved = OrderedDict(a=a, b=b)
    moved.move_to_end("a")
    cases = [[a, b], (a, b), [a], [a, None], Layer(a, b), Open(a, b), {"a": a, "b": b}, {"b": b, "a": a}]
    cases += [{1: a}, {True: a}, {1.0: a}, {(1, "é\n"): a}, {Part.HEAD: a}, {None: a}, OrderedDict(a=a, b=b), moved]
    for tree in cases:
        agree(kernel, tree)
    for tree in cases:
        assert is_native(lambda tree=tree: agree(kernel, tree))
    shadowed = Open(a, b)
    shadowed.scale = 2
    with pytest.raises(lw.Error, match="named tuple"):
        kernel(shadowed)


def test_every_kind_of_leaf(rng):
    image, weights = rng.integers(0, 9, (2, 1, 16, 2, 2)).astype(np.float32)
    kernel = lw.kernel(lambda d, *rest: [d["x"] * d["w"] + d["s"][0] * d["s"][1] + rest[0][0]])
    blocked, constant = lw.blocked(image, "nChw8c"), lw.constant(weights)
    for n in (2, 3):
        (found,) = kernel({"x": blocked, "w": constant, "s": (n, np.float32(0.5)), "unused": None}, [image])
        np.testing.assert_array_equal(np.asarray(found), image * weights + n / 2 + image)


def test_a_default_container_may_change():
    extra = [np.ones(3)]
    kernel = lw.kernel(lambda x, terms=extra: x + sum(terms))
    for _ in range(3):
        agree(kernel, np.ones(3))
        agree(kernel, np.ones(3))
        extra.append(np.ones(3))


def test_tensors_are_leaves():
    torch = pytest.importorskip("torch")
    kernel = lw.kernel(lambda state, grads: (step(state["p"], grads, 0.5), [grads[0] + 1])[1])
    for _ in range(3):
        p, g, out = torch.ones(5), torch.ones(5), torch.empty(5)
        assert kernel({"p": [p]}, (g,), out=[out])[0] is out
        assert (p[0], out[0], p._version > 0, g._version, out._version > 0) == (0.5, 2, True, 0, True)


def test_out_takes_the_structure_of_the_results():
    kernel, expected = lw.kernel(network), network(*inputs())
    for run in (kernel, kernel, kernel.compile(*inputs()), kernel.reference):
        first, pair = np.empty(9, np.float32), np.empty(9, np.float32)
        found = run(*inputs(), out={"pair": (pair, []), "last": None, "states": [first, None]})
        assert_same(found, expected)
        assert found["states"][0] is first and found["pair"][0] is pair
    out = kernel(*inputs())
    kernel(*inputs(), out=out)
    assert is_native(lambda: assert_same(kernel(*inputs(seed=1), out=out), network(*inputs(seed=1))))
    for wrong, words in [
        ({**out, "states": out["states"][:1]}, r'out\["states"\]` is a list of 1, but .* a list of 2'),
        ({**out, "states": tuple(out["states"])}, "is a tuple of 2"),
        ({**out, "states": [None, np.empty(4, np.float32)]}, r'out\["states"\]\[1\]` has shape'),
        ({"states": None}, "keys"),
        (first, "is an array"),
    ]:
        with pytest.raises(lw.Error, match=words):
            kernel(*inputs(), out=wrong)


@pytest.mark.parametrize("count", [2, 14])
def test_leaves_may_overlap(count):
    def layouts(memory):
        rows = list(memory)
        yield rows[:count], rows[count:]
        yield rows[::-2], rows[::2]
        yield rows[:count], rows[:count]
        yield rows[:count], [*rows[count:-1], rows[0]]
        yield [*rows[: count - 1], rows[0]], rows[count:]
        yield rows[:count], [rows[-1]] * count
        yield rows[:count], [*rows[count:-1], memory.ravel()[3:11]]
        columns = list(memory.reshape(8, -1).T)
        yield columns[:count], columns[count:]
        yield columns[:count], [*columns[count:-1], columns[0]]

    kernel = lw.kernel(step)
    for _ in range(2):
        found, expected = (np.arange(16.0 * count).reshape(-1, 8) for _ in range(2))
        for ours, theirs in zip(layouts(found), layouts(expected)):
            kernel(*ours, 0.5)
            step(*theirs, 0.5)
            np.testing.assert_array_equal(found, expected)


def test_a_long_list_takes_the_dispatcher_wherever_its_arrays_lie(monkeypatch, rng):
    lengths, finish = [], bytecode.Assembler.finish
    monkeypatch.setattr(
        bytecode.Assembler, "finish", lambda code: (lengths.append(len(found := finish(code))), found)[1]
    )

    @lw.kernel
    def moved(params, grads):
        step(params, grads, 0.5)
        return [g + 1 for g in grads]

    for count in (20, 80):
        arrays = [np.full(4, n, np.float32) for n in range(2 * count)]
        agree(moved, arrays[:count], arrays[count:])
        rng.shuffle(arrays)
        references = list(map(sys.getrefcount, arrays))
        assert is_native(lambda arrays=arrays, count=count: agree(moved, arrays[:count], arrays[count:]))
        assert references == list(map(sys.getrefcount, arrays))
    assert not lengths or lengths[1] < 4.5 * lengths[0]


def test_extents_of_leaves_turn_dynamic():
    kernel = lw.kernel(network)
    for size in range(2, 7):
        agree(kernel, *inputs(size))
    assert is_native(lambda: agree(kernel, *inputs(50)))


def test_compiled_code_checks_the_structure():
    params, x = inputs()
    spec = lw.spec((9,), np.float32)
    compiled = lw.kernel(network).compile({"layers": [Layer(spec, None), Layer(spec, spec)], "gain": 1.0}, spec)
    for code in (compiled, compiled, pickle.loads(pickle.dumps(compiled))):
        assert_same(code(params, x), network(params, x))
    first, second = params["layers"]
    for layers, words in [
        ([first], r'params\["layers"\]` is a list of 1, but network was compiled for a list of 2'),
        ([tuple(first), second], "a tuple of 2, but .* a Layer of 2"),
        ([second, second], r"\[0\].b\' is given"),
        ([first, Layer(x[:3], x)], r'params\["layers"\]\[1\].w\' has the shape'),
        (x, "a single value"),
    ]:
        with pytest.raises(lw.Error, match=words):
            compiled({**params, "layers": layers}, x)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_ir_takes_the_containers_or_their_leaves(dynamic):
    params, x = inputs()
    states, last, pair = network(params, x).values()
    code = lw.from_ir(lw.kernel(network).options(dynamic=dynamic).compile(params, x).ir())
    flat = params["layers"][0].w, *params["layers"][1], params["gain"], x
    for args in ((params, x), flat, (params, x), flat):
        assert_same(code(*args), (*states, last.w, pair[0]))
    with pytest.raises(lw.Error, match="has no argument"):
        code({**params, "more": x}, x)


def test_keys_of_any_spelling_pass_through_the_ir():
    arrays = {key: np.full(3, n) for n, key in enumerate(["a-b", "a+b", 'q"\\\n', "é%", 0, ""])}
    compiled = lw.kernel(lambda d: sum(d.values())).options(dynamic=True).compile(arrays)
    assert lw.from_ir(compiled.ir())(arrays).tolist() == [15] * 3
    assert compiled.explain() and compiled.asm()


def test_tuning_leaves_the_leaves_alone():
    params, grads = [np.ones(64), np.ones(8)], [np.ones(64), np.ones(8)]
    kernel = lw.kernel(lambda p, g: (step(p["all"], g, 0.5), {"sum": g[0].sum(), "none": None})[1])
    tuned = kernel.tune({"all": params}, grads, seconds=0.05)
    assert params[0][0] == 1
    agree(tuned, {"all": params}, grads)


def test_an_inlined_kernel_takes_and_gives_containers():
    inner, identity = lw.kernel(network), lw.kernel(lambda tree: tree)

    def outer(params, x):
        identity({"x": [x]})["x"][0][...] = 0  # A copy, as outside a kernel.
        y = np.empty_like(x)
        found = inner(params, x, out={"states": [y, None], "last": None, "pair": None})
        return found, y

    expected = network(*inputs())
    assert_same(lw.kernel(outer)(*inputs()), (expected, expected["states"][0]))


@pytest.mark.parametrize(
    "change",
    [
        'd["w"] = d["w"] + 1',
        'd["rate"] *= 2',
        'd["xs"].append(d["w"])',
        'd["xs"].reverse()',
        'd["xs"] += [d["w"]]',
        'del d["rate"]',
        'd["w"] = d.pop("w")',
        'd["open"].scale = 2',
        'lw.kernel(list.clear)(d["xs"])',
    ],
)
def test_a_change_to_a_container_is_refused(change):
    scope = {"lw": lw}
    exec(f"def function(d):\n    d['w'] += 1\n    {change}", scope)
    w = np.zeros(3)
    with pytest.raises(lw.Error, match="changes the container `d"):
        lw.kernel(scope["function"])({"w": w, "rate": 1.0, "xs": [np.ones(3), np.ones(3)], "open": Open(1, 2)})
    assert not w.any()


def nested(depth, copies=1):
    tree = np.ones(2)
    for _ in range(depth):
        tree = [tree] * copies
    return tree


def cyclic():
    tree = {"x": []}
    tree["x"].append(tree)
    return tree


@pytest.mark.parametrize(
    "make, words",
    [
        (lambda: [1.0, 2.0], "'tree' is a list of numbers"),
        (lambda: [(1, 2), (3, 4)], "list of numbers"),
        (lambda: {"w": [np.float32(1)]}, r'tree\["w"\]\' is a list of numbers'),
        (lambda: {"w": [np.ones(2), "text"]}, r'tree\["w"\]\[1\]\' is a str'),
        (lambda: [np.ones(2, complex)], r"tree\[0\].*complex"),
        (lambda: defaultdict(list), "plain tuple, list or dict"),
        (lambda: {object(): np.ones(2)}, "key of type object"),
        (cyclic, "contains itself"),
        (lambda: nested(limits.CONTAINER_DEPTH + 1), "nested more than"),
        (lambda: nested(30, copies=2), "more than 10,000 items"),
    ],
)
def test_bad_containers_are_refused(make, words):
    with pytest.raises(lw.Error, match=words):
        lw.kernel(lambda tree: tree)(make())


def test_a_list_in_arithmetic_is_stacked_as_in_numpy():
    agree(lw.kernel(lambda xs: xs[0] + xs), [np.arange(2.0), np.ones(2)])


def test_the_deepest_container_works():
    agree(lw.kernel(lambda tree: tree), nested(limits.CONTAINER_DEPTH))


@pytest.mark.parametrize(
    "function, words",
    [
        (lambda xs: {"a": [xs[0], "text"]}, r'result\["a"\]\[1\]'),
        (lambda xs: cyclic(), "contains itself"),
        (lambda xs: defaultdict(list), "defaultdict"),
    ],
)
def test_bad_uses_and_results_are_refused(function, words):
    with pytest.raises(lw.Error, match=words):
        lw.kernel(function)([np.ones(2), np.ones(2)])


def test_the_command_line_spells_containers():
    words = ['{w: f32[3,4]:ba, "a b":[i8[2]:const, none], 0:(0.5,f16(2),)}', "out=[f32[3]]", "size=(3,3)", "[]"]
    (tree, empty), named = parse_arguments(words, real=True)
    assert list(tree) == ["w", "a b", 0] and tree["w"].strides == (4, 12) and tree[0] == (0.5, 2) and empty == []
    assert isinstance(tree["a b"][0], lw.Constant) and tree["a b"][1] is None
    assert named["out"][0].shape == (3,) and named["size"] == (3, 3)
    for word in ("[f32[3]", "[f32[3])", "{f32[3]}", "[f32[3]]]", "[,]", "[" * 500 + "]" * 500):
        with pytest.raises(lw.Error, match="argument 1, column"):
            parse_arguments([word], real=False)
