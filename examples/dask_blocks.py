"""Runs a kernel over the blocks of a Dask array. Needs `pip install "dask[array]"`.

With a `dask.distributed.Client`, the same lines run on a cluster: the kernel travels as its Python function,
and each worker compiles it for its own CPU.
"""

import dask.array as da
import numpy as np

import lanewise as lw


@lw.kernel
def standardize(x):
    centred = x - x.mean(1, keepdims=True)
    return centred * lw.rsqrt((centred * centred).mean(1, keepdims=True))


def main():
    x = da.random.default_rng(0).random((10_000, 512), np.float32, chunks=(1_500, 512))
    # Dask already runs one block on each core, so each call keeps to its own thread.
    y = x.map_blocks(standardize.options(threads=1), dtype=np.float32, meta=np.empty((0, 0), np.float32))
    expected = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    error = abs(y - expected).max().compute()
    print(f"{x.npartitions} blocks; the largest difference from Dask's own arithmetic is {error:.1e}")
    assert error < 1e-4


if __name__ == "__main__":
    main()
