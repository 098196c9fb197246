"""The whole tour, as `make demo` runs it: a spec, its IR before and after the passes, its inner loop, and its speed."""

import inspect
import timeit

import numpy as np

import lanewise as lw
from lanewise.cli.terminal import CODE, print_text
from lanewise.explain.report import hot_loop_text


@lw.kernel
def residual_rms_norm(x, residual, weight):
    h = x + residual
    return h * (1 / np.sqrt((h * h).mean(axis=-1, keepdims=True) + 1e-6)) * weight


def heading(text):
    print()
    print_text(f"== {text}")


def best_microseconds(function):
    return min(timeit.repeat(function, number=20, repeat=15)) / 20 * 1e6


def main():
    rng = np.random.default_rng(0)
    # 1,000 is no multiple of any vector's length, so each row ends in a masked tail.
    x, residual = rng.standard_normal((2, 64, 1000), np.float32)
    weight = rng.standard_normal(1000, np.float32)
    in_numpy = residual_rms_norm.function

    heading("1. A kernel is a NumPy function")
    print(inspect.getsource(in_numpy), end="")
    compiled = residual_rms_norm.compile(x, residual, weight)

    heading("2. Its IR, as traced")
    print_text(compiled.ir(), CODE)

    heading(f"3. Its IR after the passes for {compiled.target.name}")
    print(" > ".join(compiled.stages))
    _, *lines = compiled.ir(after=compiled.stages[-1]).splitlines()
    print_text("\n".join([*(line[:116] for line in lines[:30]), f"  ... and {len(lines[30:])} more lines"]), CODE)

    heading("4. Its inner loop")
    print_text(hot_loop_text(compiled.build), CODE)

    heading("5. In words")
    print_text(compiled.explain())

    heading("6. Against NumPy")
    result = compiled(x, residual, weight)
    expected = in_numpy(*(array.astype(np.float64) for array in (x, residual, weight)))
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)
    print(f"It matches NumPy in float64: the largest difference is {np.abs(result - expected).max():.1e}.")
    ours = best_microseconds(lambda: residual_rms_norm(x, residual, weight))
    theirs = best_microseconds(lambda: in_numpy(x, residual, weight))
    print(f"NumPy takes {theirs:.1f} us and lanewise {ours:.1f} us: {theirs / ours:.1f}x as fast.")
    print("\nNext: docs/tutorial.md, or `lanewise explore softmax 'f32[64,1000]' --open`.")


if __name__ == "__main__":
    main()
