"""Compares `lw.vjp` with finite differences."""

import inspect

import numpy as np

import lanewise as lw
from lanewise.dsl import trees
from lanewise.ir.text import from_text, to_text
from support.stages import traced


def normals(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape) for shape in shapes]


def _leaves(value):
    return [np.asarray(leaf) for leaf in trees.flatten(value, "value", skip_none=True)[1]]


def _inner(first, second):
    return sum(float((a * b).sum()) for a, b in zip(_leaves(first), _leaves(second), strict=True))


def check_vjp(function, *args, forward=None, compiled=False, options=None, tolerance=2e-6, seed=0, **static):
    """For each float argument, along a random direction. NumPy runs `function`, unless there is a `forward`."""
    rng, forward = np.random.default_rng(seed), forward or function
    names = list(inspect.signature(function).parameters)
    chosen = [at for at, arg in enumerate(args) if np.asarray(arg).dtype.kind == "f"]
    with np.errstate(all="ignore"):
        cotangent = trees.map_leaves(lambda y: rng.standard_normal(np.shape(y)), forward(*args, **static), "result")
    kernel = lw.vjp(function, [names[at] for at in chosen]).options(**options or {})
    from_text(to_text(traced(kernel, cotangent, *args, **static)))  # It verifies.
    found = (kernel if compiled else kernel.reference)(cotangent, *args, **static)
    for at, gradient in zip(chosen, found if len(chosen) > 1 else [found]):
        assert np.shape(gradient) == np.shape(args[at])
        direction, step = rng.standard_normal(np.shape(gradient)), 1e-6

        def moved(by, at=at, direction=direction):
            with np.errstate(all="ignore"):
                return _inner(cotangent, forward(*args[:at], args[at] + by * direction, *args[at + 1 :], **static))

        slope = (moved(step) - moved(-step)) / (2 * step)
        scale = 1 + float(np.abs(gradient * direction).sum())
        assert abs(_inner(gradient, direction) - slope) <= tolerance * scale, f"{names[at]}: {gradient}, {slope}"


def check_named(function, *args, **keywords):
    """For a function that NumPy cannot run."""
    check_vjp(function, *args, forward=lw.kernel(function).options(dynamic=False).reference, **keywords)
