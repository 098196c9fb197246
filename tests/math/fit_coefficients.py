"""Fits the minimax polynomials and prints passes/math/expansions/elementary/coefficients.py. Needs mpmath."""

import textwrap
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

mp.mp.dps = 50
FLOATS = {32: np.float32, 64: np.float64}
SAMPLES = 400


class Fit(NamedTuple):
    """Minimizes the largest `weight(x) * |P(x) - function(x)|`. `terms` and `stop` are for float32, then float64."""

    comment: str
    function: Callable
    weight: Callable
    start: float
    stop: tuple[float, float]
    terms: tuple[int, int]


def remez(points, values, weights, powers):
    count = len(powers) + 1
    chosen = [round((i + 0.5) * (len(points) - 1) / count) for i in range(count)]
    for _ in range(30):
        rows = [[*(points[at] ** p for p in powers), (-1) ** i / weights[at]] for i, at in enumerate(chosen)]
        *coefficients, level = mp.lu_solve(rows, [values[at] for at in chosen])
        errors = [
            weight * (mp.fdot(coefficients, [x**p for p in powers]) - value)
            for x, value, weight in zip(points, values, weights)
        ]
        peaks = [0]
        for at, error in enumerate(errors):
            if (error > 0) != (errors[peaks[-1]] > 0):
                peaks.append(at)
            elif abs(error) > abs(errors[peaks[-1]]):
                peaks[-1] = at
        while len(peaks) > count:
            peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
        if len(peaks) < count or max(map(abs, errors)) < 1.02 * abs(level):
            break
        chosen = peaks
    return coefficients


def minimax(function, weight, start, stop, powers, kind, samples=SAMPLES):
    """Rounds the first coefficients one at a time, so that the later ones make up for the rounding."""
    points = [start + (stop - start) * (1 - mp.cospi((i + mp.mpf(0.5)) / samples)) / 2 for i in range(samples)]
    values, weights, rounded = list(map(function, points)), list(map(weight, points)), []
    for done, power in enumerate(powers[: 2 if start >= 0 else 0]):
        rounded.append(kind(remez(points, values, weights, powers[done:])[0]))
        values = [value - float(rounded[-1]) * x**power for x, value in zip(points, values)]
    return [*rounded, *map(kind, remez(points, values, weights, powers[len(rounded) :]))]


def of_root(function):
    return lambda square: function(mp.sqrt(square))


def atanh_tail(s):
    return 2 * mp.atanh(s) - 2 * s


def odd_fit(name, function, reach_text, reach, terms):
    return Fit(
        f"{name}(x) = x + x³ P(x²) for |x| <= {reach_text}",
        of_root(lambda x: (function(x) - x) / x**3),
        of_root(lambda x: x**3 / function(x)),
        0,
        (reach**2, reach**2),
        terms,
    )


def erfc_excess(u):
    x = 3 * u / (1 - u)
    return ((1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1) / u


FITS = {
    "EXPM1": Fit(
        "exp(r) = 1 + r + r² P(r) for |r| <= log(2) / 2",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: abs(r**2 / mp.expm1(r)),
        -0.3467,
        (0.3467, 0.3467),
        (5, 10),
    ),
    "EXP2": Fit(
        "2**r = 1 + r P(r) for |r| <= 1/2",
        lambda r: (2**r - 1) / r,
        lambda r: abs(r) / 2**r + 0.01,
        -0.5,
        (0.5, 0.5),
        (6, 11),
    ),
    "EXP_STEP": Fit(
        "exp(r) = 1 + r P(r) for |r| <= log(2) / 64",
        lambda r: mp.expm1(r) / r,
        lambda r: abs(r) / mp.exp(r),
        -0.01084,
        (0.01084, 0),
        (2, 0),
    ),
    "LOG": Fit(
        "2 atanh(s) = 2 s + s³ P(s²) for |s| <= 1/5",
        of_root(lambda s: atanh_tail(s) / s**3),
        lambda square: square / 2,
        0,
        (0.0401, 0.0401),
        (3, 8),
    ),
    "LOG_TAIL": Fit(
        "2 atanh(s) = 2 s + 2/3 s³ + s⁵ P(s²) for |s| <= 1/5",
        of_root(lambda s: (atanh_tail(s) - 2 * s**3 / 3) / s**5),
        lambda square: square**2 / 2,
        0,
        (0.0401, 0.0401),
        (4, 8),
    ),
    "SIN": odd_fit("sin", mp.sin, "pi/4", 0.8, (3, 6)),
    "COS": Fit(
        "cos(x) = 1 - x²/2 + x⁴ P(x²) for |x| <= pi/4",
        of_root(lambda x: (mp.cos(x) - 1 + x**2 / 2) / x**4),
        of_root(lambda x: x**4 / mp.cos(x)),
        0,
        (0.64, 0.64),
        (3, 6),
    ),
    "TAN": odd_fit("tan", mp.tan, "pi/4", 0.792, (7, 14)),
    "ASIN": odd_fit("asin", mp.asin, "1/2", 0.5, (5, 12)),
    "ATAN": odd_fit("atan", mp.atan, "1", 1, (8, 20)),
    "SINH": odd_fit("sinh", mp.sinh, "1", 1, (3, 7)),
    "CBRT": Fit(
        "cbrt(1 + f) = P(f) for -1/4 <= f <= 1/2, to a third of the precision",
        lambda f: mp.cbrt(1 + f),
        lambda f: 1 / mp.cbrt(1 + f),
        -0.25,
        (0.5, 0.5),
        (4, 7),
    ),
    "ERFC_SCALED": Fit(
        "(1 + 2 x) exp(x²) erfc(x) = 1 + u P(2 u - 1) for u = x / (x + 3), until erfc rounds to 0",
        lambda q: erfc_excess((q + 1) / 2),
        lambda q: (q + 1) / 2 + 0.05,
        -1,
        (0.55, 0.81),
        (9, 22),
    ),
    "ERF": Fit(
        "erf(x) = x + x P(x²) for |x| <= 1",
        of_root(lambda x: mp.erf(x) / x - 1),
        of_root(lambda x: x / mp.erf(x)),
        0,
        (1, 1),
        (6, 12),
    ),
    "ERFC": Fit(
        "erfc(1 + t) = 2**P(t), with little absolute error, until erf rounds to 1",
        lambda t: mp.log(mp.erfc(1 + t), 2),
        lambda t: mp.erfc(1 + t) + mp.erfc(3) * mp.exp(-3 * t * t) / 100,
        0,
        (3, 5),
        (6, 16),
    ),
}


def erf_piece(index):
    """erf(index / 8 + r) for |r| <= 1/16, of degree 4."""
    centre, reach = mp.mpf(index) / 8, mp.mpf(1) / 16
    function = lambda r: mp.erf(centre + r)  # noqa: E731
    if index == 31:  # Exactly 1 costs about a unit in the last place, and makes 1 + erf(-x) vanish.
        return [1.0, 0.0, 0.0, 0.0, 0.0]
    if index == 0:
        return [0.0, *minimax(function, lambda r: 1 / function(r), 0, reach, range(1, 5), np.float32, 60)]
    return minimax(function, lambda r: 1 / function(r), -reach, reach, range(5), np.float32, 60)


def main():
    print('"""Minimax polynomials by float width, constant term first. Printed by tests/math/fit_coefficients.py."""\n')
    print("# fmt: off")
    for name, fit in FITS.items():
        print(f"# {fit.comment}\n{name} = {{")
        for (bits, kind), stop, terms in zip(FLOATS.items(), fit.stop, fit.terms):
            if terms:
                show(f"{bits}: ", minimax(fit.function, fit.weight, fit.start, mp.mpf(stop), range(terms), kind))
        print("}")
    print("# erf(i / 8 + r) = P_i(r) in float32 for |r| <= 1/16. A row holds one coefficient of every P_i.")
    print("ERF_PIECES = (")
    for row in zip(*map(erf_piece, range(32))):
        show("", row)
    print(")\n# fmt: on")


def show(label, numbers):
    text = f"{label}({', '.join(map(str, numbers))}),"
    print(textwrap.fill(text, 120, initial_indent=" " * 4, subsequent_indent=" " * (5 + len(label))))


if __name__ == "__main__":
    main()
