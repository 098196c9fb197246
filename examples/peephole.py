"""The gradient of an LSTM's peephole weights: a multiply-add in place, with a masked tail and no scalar loop."""

import ml_dtypes
import numpy as np

import lanewise as lw
from lanewise.primitives import lstm_peephole_grad


@lw.kernel
def peephole(c, gate, acc):
    acc[...] = lw.fma(c, gate, acc)  # `acc += c * gate` would round twice, as NumPy does.


def main():
    rng = np.random.default_rng(0)
    c, gate, acc = rng.standard_normal((3, 1000), np.float32)
    for gates in (gate, gate.astype(ml_dtypes.bfloat16)):  # One spec serves both types.
        expected = acc + c.astype(np.float64) * gates.astype(np.float64)
        peephole(c, gates, acc)
        np.testing.assert_allclose(acc, expected, atol=1e-5)

    # The library has the whole time step: three such products, each summed over the batch.
    c_prev, c_next = rng.standard_normal((2, 64, 1000), np.float32)
    d_gates = rng.standard_normal((64, 4, 1000), np.float32)
    d_peephole = np.zeros((3, 1000), np.float32)
    lstm_peephole_grad(c_prev, c_next, d_gates, d_peephole)
    states = np.stack([c_prev, c_prev, c_next], axis=1).astype(np.float64)
    np.testing.assert_allclose(d_peephole, (states * d_gates[:, [0, 1, 3]]).sum(0), atol=1e-4)

    print(peephole.compile(c, gate, acc).explain())
    print("\nThe results match NumPy's.")


if __name__ == "__main__":
    main()
