"""An exact int8 1x1 convolution, with its scale, bias, ReLU and rounding applied to the sums while in registers."""

import numpy as np

import lanewise as lw


@lw.kernel
def conv1x1(x, weights, scale, bias):
    n, ic, h, w = x.axes("n ic h w")
    oc, ic = weights.axes("oc ic")
    acc = (x[n, ic, h, w].astype(np.int32) * weights[oc, ic]).sum(ic, dtype=np.int32)
    y = np.maximum(acc.astype(np.float32) * scale[oc] + bias[oc], 0)
    return lw.array(np.rint(y).astype(np.uint8), n, oc, h, w)  # The conversion saturates.


def main():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, (1, 17, 17, 67), np.uint8).transpose(0, 3, 1, 2)  # Channels-last, with tails everywhere.
    weights = rng.integers(-128, 128, (93, 67), np.int8)
    # Powers of two and whole numbers round nowhere, so there is one right answer.
    scale = (2.0 ** -rng.integers(8, 11, 93)).astype(np.float32)
    bias = rng.integers(0, 64, 93).astype(np.float32)

    constant = lw.constant(weights)  # The first call packs it, and later calls reuse that.
    y = conv1x1(x, constant, scale, bias)

    sums = np.einsum("nihw,oi->nohw", x.astype(np.int64), weights.astype(np.int64))
    np.testing.assert_array_equal(y, np.rint(sums * scale[:, None, None] + bias[:, None, None]).clip(0, 255))
    print(conv1x1.compile(x, constant, scale, bias).explain())
    print("\nThe results match NumPy's.")


if __name__ == "__main__":
    main()
