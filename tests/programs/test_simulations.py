"""Stencils in time, filters and particles, as a NumPy user writes them, beside NumPy running the same function."""

import numpy as np
import pytest

import lanewise as lw
from support.same_as_numpy import assert_same_as_numpy

RNG = np.random.default_rng(0)
GRIDS, SIGNAL, POINTS = RNG.random((3, 10, 13)), RNG.normal(size=41), RNG.normal(size=(2, 9, 3))


def heat(u, alpha, steps):
    new = u.copy()
    for _ in lw.range(steps):
        new[1:-1, 1:-1] = u[1:-1, 1:-1] + alpha * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        )
        u, new = new, u
    return u


def wave(u0, courant, steps):
    previous, current, following = u0.copy(), u0.copy(), np.zeros_like(u0)
    t = 0
    for _ in lw.range(steps):
        t += 0.1
        following[1:-1] = 2 * current[1:-1] - previous[1:-1] + courant**2 * np.diff(current, 2)
        following[0] = np.sin(t)
        following[-1] = 0
        previous, current, following = current, following, previous
    return current


def fdtd(ex, ey, hz, source):
    for t in lw.range(len(source)):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


def adi(u, r, steps):
    def sweep(u):
        n = u.shape[0]
        d = u.copy()
        d[:, 1:-1] += r * (u[:, 2:] - 2 * u[:, 1:-1] + u[:, :-2])
        p = np.zeros(n)
        for i in lw.range(1, n - 1):
            pivot = 1 + 2 * r - r * p[i - 1]
            p[i] = r / pivot
            d[i] = (d[i] + r * d[i - 1]) / pivot
        for i in reversed(lw.range(1, n - 1)):
            d[i] += p[i] * d[i + 1]
        return d

    for _ in lw.range(steps):
        u = sweep(sweep(u).T).T
    return u


def red_black(u, f, omega):
    for _ in lw.range(4):
        for colour in range(2):
            for i in lw.range(1, u.shape[0] - 1):
                for j in lw.range(1 + (i + colour) % 2, u.shape[1] - 1, 2):
                    mean = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - f[i, j]) / 4
                    u[i, j] += omega * (mean - u[i, j])


def life(board, steps):
    for _ in lw.range(steps):
        near = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) - board
        board = ((near == 3) | (board == 1) & (near == 2)).astype(board.dtype)
    return board


def lorenz(start, dt):
    def slope(state):
        x, y, z = state
        return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    path = np.empty((20, 3))
    path[0] = state = start
    for n in lw.range(1, len(path)):
        k1 = slope(state)
        k2 = slope(state + dt / 2 * k1)
        k3 = slope(state + dt / 2 * k2)
        k4 = slope(state + dt * k3)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path[n] = state
    return path


def n_body(position, velocity, mass, dt, steps):
    def acceleration():
        d = position[None, :, :] - position[:, None, :]
        r2 = (d**2).sum(axis=-1)
        np.fill_diagonal(r2, np.inf)
        return np.einsum("ijk,ij,j->ik", d, r2**-1.5, mass)

    a = acceleration()
    for _ in lw.range(steps):
        velocity += a * dt / 2
        position += velocity * dt
        a = acceleration()
        velocity += a * dt / 2
    return 0.5 * np.sum(mass[:, None] * velocity**2)


def particle_in_cell(x, v):
    cells = 8
    for _ in lw.range(3):
        left = np.floor(x).astype(int) % cells
        weight = x - np.floor(x)
        density = np.zeros(cells)
        np.add.at(density, left, 1 - weight)
        np.add.at(density, (left + 1) % cells, weight)
        field = np.cumsum(density - density.mean())
        v = v - 0.01 * field[left]
        x = (x + v) % cells
    return x, v


def mandelbrot(re, im):
    x, y = np.zeros_like(re), np.zeros_like(im)
    escape = np.zeros(re.shape, int)
    for n in lw.range(12):
        inside = x * x + y * y < 4
        escape[inside] = n
        x[inside], y[inside] = (x * x - y * y + re)[inside], (2 * x * y + im)[inside]
    return escape


def biquad(x, b, a):
    y = np.zeros_like(x)
    z1 = z2 = 0
    for n in lw.range(x.size):
        y[n] = b[0] * x[n] + z1
        z1, z2 = b[1] * x[n] - a[1] * y[n] + z2, b[2] * x[n] - a[2] * y[n]
    return y


def least_mean_squares(x, desired, taps):
    w = np.zeros(len(taps))
    errors = np.zeros(len(x))
    for n in lw.range(len(w), len(x)):
        window = x[n - len(w) : n][::-1]
        errors[n] = desired[n] - w @ window
        w += 0.05 * errors[n] * window
    return w, errors


def kalman(measurements, q, r):
    f, h = np.array([[1.0, 1.0], [0.0, 1.0]]), np.array([1.0, 0.0])
    x, p = np.zeros(2), np.eye(2)
    track = np.empty((len(measurements), 2))
    for t in lw.range(len(measurements)):
        x = f @ x
        p = f @ p @ f.T + q * np.eye(2)
        gain = p @ h / (h @ p @ h + r)
        x = x + gain * (measurements[t] - h @ x)
        p = (np.eye(2) - np.outer(gain, h)) @ p
        track[t] = x
    return track


def binomial_option(spot, strike):
    n, up, p = 12, 1.05, 0.5
    prices = spot * up ** np.arange(-n, n + 1, 2.0)
    values = np.maximum(strike - prices, 0)
    for i in lw.range(n, 0, -1):
        held = 0.99 * (p * values[1 : i + 1] + (1 - p) * values[:i])
        values[:i] = np.maximum(held, strike - spot * up ** (2 * np.arange(i) - i + 1))
    return values[0]


PROGRAMS = {
    heat: (GRIDS[0], 0.2, 5),
    wave: (SIGNAL, 0.5, 7),
    fdtd: (*GRIDS, SIGNAL[:6]),
    adi: (GRIDS[0], 0.3, 3),
    red_black: (GRIDS[0], GRIDS[1], 1.5),
    life: ((GRIDS[0] < 0.4).astype(np.uint8), 3),
    lorenz: (SIGNAL[:3], 0.01),
    n_body: (*POINTS, GRIDS[0, 0, :9], 0.01, 4),
    particle_in_cell: (np.abs(SIGNAL) * 3, SIGNAL[::-1]),
    mandelbrot: (GRIDS[0] * 3 - 2, GRIDS[1] * 2 - 1),
    biquad: (SIGNAL.astype(np.float32), np.float32([0.2, 0.4, 0.2]), np.float32([1, -0.4, 0.2])),
    least_mean_squares: (SIGNAL, SIGNAL[::-1], np.zeros(4)),
    kalman: (SIGNAL, 0.01, 0.5),
    binomial_option: (100.0, 103.0),
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_matches_numpy(program):
    assert_same_as_numpy(program, *PROGRAMS[program])
