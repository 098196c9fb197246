"""Histories of calls in which sizes, layouts, scalars and captured state change, against the same function on NumPy."""

import random

import lanewise as lw

PRELUDE = """
import dataclasses, functools, types
import numpy as np

class Layer:
    shared = 1.0
    def __init__(self, scale): self.scale = scale
    def get(self): return self.scale
    def __call__(self, v): return v * self.scale
    @property
    def computed(self): return self.scale
    @classmethod
    def of_class(cls): return cls.shared

class Child(Layer):
    def get(self): return super().get()

class Slotted:
    __slots__ = ("scale",)

@dataclasses.dataclass(frozen=True)
class Frozen:
    scale: float

def make_cell(value):
    def get(): return [value for _ in range(1)][0]
    def put(new):
        nonlocal value
        value = new
    return get, put

def by_default(value=1.0, *, other=1.0): return value + other
def identity(thing): return thing
def constant(): return 1.0
def scales():
    for each in layers: yield each.scale
def careful():
    try: return options["absent"]
    except KeyError: return layer.scale

number, layer, child, slotted = 1.0, Layer(1.0), Child(1.0), Slotted()
slotted.scale = 1.0
space = types.SimpleNamespace(inner=types.SimpleNamespace(eps=1.0))
table, options, chosen = [1.0, 2.0], {"eps": 1.0}, {1}
layers, nested = [Layer(1.0), Layer(2.0)], {"rows": [[1.0], [2.0]]}
zero_d, vector = np.array(1.0, np.float32), np.ones(4, np.float32)
get_cell, put_cell = make_cell(1.0)
bound = functools.partial(Layer.get, layer)
given, record, unread = Layer(1.0), Frozen(1.0), 0
"""

# Ways to read a piece of state, and ways to set it to the number {v}.
STATE = [
    (["number", "(lambda: number)()", "globals()['number']"], ["number = {v}"]),
    (
        ["layer.scale", "layer.get()", "layer(2)", "layer.computed", "getattr(layer, 'scale')", "bound()", "careful()",
         "identity(layer).scale", "[layer][0].scale", "vars(layer)['scale']", "(layer or child).scale",
         "identity(*[layer]).scale", "identity(**dict(thing=layer)).scale", "float(f'{layer.scale}')",
         "layer.get(*())", "functools.reduce(max, [layer]).scale"],
        ["layer.scale = {v}", "layer = Layer({v})", "layer.__dict__ = dict(scale={v})"],
    ),
    (
        ["child.shared", "Child.shared", "child.of_class()", "type(child).shared", "Child(0).shared"],
        ["Layer.shared = {v}", "Child.shared = {v}", "child.shared = {v}"],
    ),
    (["child.get()"], ["child.scale = {v}", "child.get = lambda: {v}", "Layer.get = lambda self: {v}"]),
    (["slotted.scale", "max([slotted], key=lambda each: 0).scale"], ["slotted.scale = {v}"]),
    (["space.inner.eps"], ["space.inner.eps = {v}", "space.inner = types.SimpleNamespace(eps={v})"]),
    (
        ["table[0]", "table[-1]", "sum(table)", "len(table)", "table[len(table) - 1]", "max(*table)", "table[1:][0]",
         "sum(a * b for a, b in zip(table, table))", "float(np.mean(table))"],
        ["table[0] = {v}", "table[-1] = {v}", "table.append({v})", "table.reverse()"],
    ),
    (
        ["options['eps']", "options.get('more', 3)", "sum(options.values())", "('more' in options)",
         "dict(options)['eps']", "[*options.values()][0]"],
        ["options['eps'] = {v}", "options['more'] = {v}", "options.pop('eps'); options['eps'] = {v}"],
    ),
    (["(2 in chosen)", "sum(chosen)", "len(chosen)"], ["chosen.add({v})", "chosen.clear(); chosen.add({v})"]),
    (
        ["sum([each.scale for each in layers])", "sum(scales())", "layers[1].scale", "sum(map(Layer.get, layers))",
         "sum(n * each(1) for n, each in enumerate(layers))"],
        ["layers[1].scale = {v}", "layers.append(Layer({v}))", "layers[1] = Layer({v})"],
    ),
    (["nested['rows'][1][0]", "sum(sum(nested['rows'], []))"], ["nested['rows'][1][0] = {v}"]),
    (["zero_d", "float(zero_d)", "zero_d[()]"], ["zero_d[...] = {v}", "zero_d = np.array({v}, np.float32)"]),
    (["vector[2]", "vector.sum()", "vector[::2][1]"], ["vector[2] = {v}", "vector = np.full(8, {v}, 'f')[::2]"]),
    (["get_cell()"], ["put_cell({v})", "get_cell, put_cell = make_cell({v})"]),
    (["by_default()"], ["by_default.__defaults__ = ({v},)", "by_default.__kwdefaults__['other'] = {v}"]),
    (["constant()"], ["constant.__code__ = (lambda: {v}).__code__", "constant = lambda: {v}"]),
    (["o.scale", "o(3)"], ["given.scale = {v}", "given = Layer({v})"]),
    (["r.scale", "dataclasses.astuple(r)[0]"], ["record = Frozen({v})"]),
    (["s", "x.shape[0]"], ["unread = {v}"]),
]  # fmt: skip
NUMBERS = ["2", "2.0", "-0.0", "0.0", "0.5", "-3", "1.0"]
LAYOUTS = ["{a}", "{a}", "{a}[::-1]", "np.asfortranarray({a})", "np.repeat({a}, 2, 1)[:, ::2]"]
CALLS = 6


def program(chance):
    """The text of the function, and the statements that come before each call of it."""
    pieces = chance.sample(STATE, 2)
    first, second = (chance.choice(reads) for reads, _ in pieces)
    update = chance.choice(["y = x * a", "y = x + a", "y = x * a if a > 0 else x - a", "x *= a; y = x"])
    function = f"def f(x, z, s, *, o, r):\n    a = {first}\n    {update}\n    return y * ({second}) + z\n"
    sizes_vary = chance.random() < 0.25
    steps = []
    for number in range(CALLS):
        lines = []
        if not number or sizes_vary or chance.random() < 0.1:
            rows, columns = chance.randint(1, 5), chance.randint(1, 19)
            array = f"np.linspace(-4, 5, {rows * columns}, dtype='f').reshape({rows}, {columns})"
            second_array = "x" if chance.random() < 0.15 else "x + 1"
            lines.append(f"def arrays(): x = {chance.choice(LAYOUTS).format(a=array)}; return x, {second_array}")
        if not number or chance.random() < 0.3:
            lines.append(f"s = {chance.choice(NUMBERS)}")
        if number and chance.random() < 0.5:
            lines.append(chance.choice(chance.choice(pieces)[1]).format(v=chance.choice(NUMBERS)))
        steps.append("\n".join(lines))
    return function, steps


def check(seed: int) -> None:
    function, steps = program(random.Random(seed))
    scope = {"__name__": __name__}
    exec(PRELUDE + function, scope)
    kernel, history = lw.kernel(scope["f"]), function

    def outcome(run):
        x, z = scope["arrays"]()
        result = run(x, z, scope["s"], o=scope["given"], r=scope["record"])
        return [(array.dtype, array.shape, array.tobytes()) for array in (result, x)]

    for step in steps:
        exec(step, scope)
        history += f"{step}\nf(*arrays(), s, o=given, r=record)\n"
        expected = outcome(scope["f"])
        try:
            agrees = outcome(kernel) == expected
        except Exception as error:
            if isinstance(error, lw.Error) and "a = s\n" in function and " if a > 0" in function:
                return  # A run-time scalar cannot choose a branch.
            raise AssertionError(f"seed {seed}: {error!r} after PRELUDE and\n{history}") from error
        assert agrees, f"seed {seed}: the last call differs from NumPy's, after PRELUDE and\n{history}"
