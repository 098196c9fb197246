"""Local response normalization: one spec for every layout, window and exponent, each compiled to its own code."""

import numpy as np

import lanewise as lw


@lw.kernel
def lrn(x, alpha, k, *, size=5, beta=0.75):
    n, c, h, w = x.axes("n c h w")
    r = lw.axis("r", size)
    near = x.padded(0)[n, c + r - (size - 1) // 2, h, w]
    scale = k + alpha / size * (near * near).sum(r)
    return lw.array(x[n, c, h, w] * scale**-beta, n, c, h, w)


def in_numpy(x, alpha, k, size, beta):
    squares = np.pad(x.astype(np.float64) ** 2, [(0, 0), ((size - 1) // 2, size // 2), (0, 0), (0, 0)])
    sums = np.lib.stride_tricks.sliding_window_view(squares, size, axis=1).sum(-1)
    return x * (k + alpha / size * sums) ** -beta


def main():
    # 90 channels leave the last block of 16 partly filled.
    x = np.random.default_rng(0).standard_normal((1, 90, 27, 27), np.float32)
    channels_last = np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    blocked = lw.blocked(x, "nChw16c")
    for image, size, beta in [(blocked, 5, 0.75), (channels_last, 7, 0.75), (x, 5, 0.6)]:
        y = lrn(image, 0.5, 1.0, size=size, beta=beta)
        np.testing.assert_allclose(np.asarray(y), in_numpy(x, 0.5, 1.0, size, beta), rtol=1e-5)

    print(lrn.compile(blocked, 0.5, 1.0).explain())
    print("\nThe results match NumPy's.")


if __name__ == "__main__":
    main()
