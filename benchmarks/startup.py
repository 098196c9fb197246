"""The least that a program does to get a first result. It imports nothing of the benchmarks, which would be timed."""

import json
import time

import numpy as np

import lanewise as lw


@lw.kernel
def scaled_sum(a, b):
    return a + 2 * b


if __name__ == "__main__":
    x = np.arange(1000, dtype=np.float32)
    result = scaled_sum(x, x)
    print(json.dumps({"finished": time.monotonic(), "wrong": float(np.mean(result != 3 * x))}))
