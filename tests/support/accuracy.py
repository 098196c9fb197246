"""The error of each math function against a wider float. `python -m support.accuracy` prints the table in the docs."""

import sys
from functools import cache

import numpy as np
from scipy import special

import lanewise as lw
from lanewise.ir.dialect.math_functions import APPROXIMATE
from support.expansions import MACHINES, Loop, all_pairs, neighbours, random_bits, special_floats
from support.targets import is_runnable

WIDER = {np.float32: np.float64, np.float64: np.longdouble}


def erf(x):
    """A series of positive terms, so that it loses nothing to cancellation."""
    term = total = x = np.clip(x, -6.5, 6.5)
    for n in range(1, 150):
        term = term * (2 * x * x / (2 * n + 1))
        total = total + term
    return total * np.exp(-x * x) / np.sqrt(np.arctan(x.dtype.type(1)))


def sigmoid(x):
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def erfc(x):
    """Laplace's continued fraction, or near zero the series. The square is split so that its rounding is harmless."""
    size = np.minimum(np.abs(x), 30)
    fraction = size
    for n in range(300, 0, -1):
        fraction = size + n / 2 / fraction
    high = size.astype(np.float32).astype(x.dtype)
    root_of_pi = np.sqrt(4 * np.arctan(x.dtype.type(1)))
    far = np.exp(-high * high) * np.exp((high - size) * (high + size)) / (fraction * root_of_pi)
    return np.where(np.abs(x) < 1, 1 - erf(x), np.where(x < 0, 2 - far, far))


def logit(x):
    return np.where(np.abs(x - 0.5) < 0.25, 2 * np.arctanh(2 * x - 1), np.log(x / (1 - x)))


# By the name of the IR function.
UFUNCS = {name: getattr(np, function.ufunc) for name, function in APPROXIMATE.items() if function.ufunc}
REFERENCES = UFUNCS | {"erf": erf, "erfc": erfc, "sigmoid": sigmoid, "logit": logit, "rsqrt": lambda x: 1 / np.sqrt(x)}
REFERENCES["powf"] = np.power
# How a kernel spells each.
SPELLINGS = UFUNCS | {"erf": lw.erf, "sigmoid": lw.sigmoid, "rsqrt": lw.rsqrt, "powf": np.power}
SPELLINGS |= {"erfc": special.erfc, "logit": special.logit}
EXPONENTS = (-0.75, -1.75, -0.5, -1.5, -0.25, 0.25, 0.75, 1.5, 2.75, -2.75, -2.25, 1 / 3, -0.6, -1.6, 1.99, -1.99, 7.3)
WHOLE_EXPONENTS = (0, 1, 2, 3, 4, 5, 6, 17, -1, -2, -3, -4, -5, -30, 2001)


def ulps(actual, exact):
    """The error in units of the last place. It is infinite for a wrong NaN, infinity or sign."""
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        nearest = exact.astype(actual.dtype)
        unit = np.ldexp(exact.dtype.type(1), np.frexp(np.clip(np.abs(exact), info.tiny, info.max))[1] - info.nmant - 1)
        # Infinity counts as the number after the largest.
        beyond = np.ldexp(exact.dtype.type(1), info.maxexp)
        errors = np.abs(np.clip(actual.astype(exact.dtype), -beyond, beyond) - np.clip(exact, -beyond, beyond)) / unit
    wrong = (np.signbit(actual) != np.signbit(exact)) | ((np.isinf(exact) | (exact == 0)) & (actual != nearest))
    errors = np.where(wrong | np.isnan(actual), np.inf, errors)
    return np.where(np.isnan(exact), np.where(np.isnan(actual), 0, np.inf), errors)


@cache
def arguments(dtype, count):
    """Every magnitude, the ranges where the functions bend or overflow, and the nearest misses of multiples of pi/2."""
    rng, info = np.random.default_rng(1), np.finfo(dtype)
    reaches = (0.01, 0.5, 1.5, 6, 25, 1.2 * info.maxexp)
    hard = [16367173 * 2.0**72] if dtype == np.float32 else [6381956970095103 * 2.0**797]
    overflows = np.log(float(info.max)) + np.log([1, 2])
    turning_points = [*(np.arange(1, 400) * np.pi / 2), *hard, info.maxexp, *overflows, 0.5, 1, -1]
    parts = [
        special_floats(dtype),
        random_bits(dtype, 2 * count),
        rng.uniform(0, 1, count // 8) * float(info.tiny),
        *(rng.uniform(-reach, reach, count) for reach in reaches),
        np.exp2(rng.uniform(4, 32, count // 2)),
        1 + rng.uniform(-1, 1, count // 4) * np.exp2(rng.uniform(-info.nmant, 0, count // 4)),
        neighbours(np.array(turning_points, dtype), 4),
    ]
    return np.concatenate([part.astype(dtype) for part in parts])


def second_operands(function, x):
    rng = np.random.default_rng(2)
    if function == "powf":  # Exponents that spread the results over the whole range, a third of them whole.
        y = rng.uniform(-1.2, 1.2, x.size) * np.finfo(x.dtype).maxexp / np.log2(np.abs(x))
        y[::3] = np.rint(y[::3])
    else:  # Mostly of like size, and a third of them of any.
        y = x * rng.uniform(-3, 3, x.size)
        y[::3] = rng.permutation(x)[::3]
    return y.astype(x.dtype)


def arity(function):
    return APPROXIMATE[function].arity if isinstance(function, str) else 1


@cache
def expected(function, dtype, count):
    """The operands and the exact results of a function, or of a constant exponent."""
    x, wider = arguments(dtype, count), WIDER[dtype]
    with np.errstate(all="ignore"):
        if function not in REFERENCES:
            return (x,), np.power(x.astype(wider), np.full(x.size, dtype(function), wider))
        if arity(function) == 1:
            return (x,), REFERENCES[function](x.astype(wider))
        x, y = map(np.concatenate, zip((x, second_operands(function, x)), all_pairs(special_floats(dtype))))
        x, y = (np.where(np.isnan(each), dtype(np.nan), each) for each in (x, y))
        return (x, y), REFERENCES[function](x.astype(wider), y.astype(wider))


def loop_for(machine, function, dtype):
    body = function if isinstance(function, str) else lambda b, x: b.apply("powf", x, function)
    return Loop(machine, body, [dtype] * arity(function), dtype)


def worst_error(machine, function, dtype, count, interpreted=False):
    """The largest error, and the operands that gave it."""
    operands, exact = expected(function, dtype, count)
    loop = loop_for(machine, function, dtype)
    errors = ulps(loop.interpret(*operands) if interpreted else loop(*operands), exact)
    at = errors.argmax()
    return float(errors[at]), [operand[at] for operand in operands]


def measured(machine, function, dtype, count):
    """A target that this processor lacks runs in the interpreter."""
    return worst_error(machine, function, dtype, count, interpreted=not is_runnable(machine[0]))[0]


def main(count):
    # In float64, AVX-512 runs the formulas of AVX2.
    pairs = [(np.float32, machine) for machine in MACHINES[:3]] + [(np.float64, machine) for machine in MACHINES[1:3]]
    columns = [f"{dtype.__name__} {name}" + ", interpreted" * (not is_runnable(name)) for dtype, (name, _) in pairs]
    print("| Function |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 1) + "|")
    rows = {f"`{SPELLINGS[name].__name__}`": [name] for name in REFERENCES if name != "powf"} | {"`x ** y`": ["powf"]}
    rows |= {f"`x ** {exponent:.4g}`": [exponent] for exponent in (-0.5, -0.75, -1.75, -0.6, -1.6, 1 / 3)}
    rows |= {"other constant powers": EXPONENTS, "whole constant powers": WHOLE_EXPONENTS}
    for label, functions in rows.items():
        errors = [max(measured(machine, function, dtype, count) for function in functions) for dtype, machine in pairs]
        print(f"| {label} |", " | ".join(f"{error:.2f}" for error in errors), "|", flush=True)
        expected.cache_clear()


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
