"""The ragged last block of a backward convolution: a copy between pitched rows that leaves the gaps untouched."""

import numpy as np

import lanewise as lw


@lw.kernel
def copy(src, dst):
    dst[...] = src


def main():
    buffer = np.random.default_rng(0).standard_normal((3136, 80), np.float32)
    # With dynamic extents, one compiled kernel serves the full blocks and every tail.
    compiled = copy.options(dynamic=True).compile(buffer[:, :64], np.empty((3136, 131), np.float32)[:, :64])
    for rows, first, columns in [(3136, 0, 64), (3136, 64, 67), (17, 128, 3)]:
        diff_src = np.full((3136, 131), -1, np.float32)
        expected = diff_src.copy()
        expected[:rows, first : first + columns] = buffer[:rows, :columns]
        compiled(buffer[:rows, :columns], diff_src[:rows, first : first + columns])
        np.testing.assert_array_equal(diff_src, expected)

    print(compiled.explain())
    print("\nThe results match NumPy's.")


if __name__ == "__main__":
    main()
