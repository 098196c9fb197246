"""The ufuncs that are short formulas and match NumPy bit for bit."""

import numpy as np


def on_floats(x, y, counts):
    angles = np.deg2rad(x), np.rad2deg(x)
    parts = *np.modf(x), *np.frexp(x), np.spacing(x)
    return *angles, *parts, np.signbit(x), np.nextafter(x, y), np.fmod(x, y), np.heaviside(x, y), np.ldexp(x, counts)


def on_integers(x, y):
    return np.fmod(x, y), np.gcd(x, y), np.lcm(x, y), np.bitwise_count(x), np.conjugate(x)
