"""A reduction over a middle axis on a GPU, from the same spec that runs on the CPU.

python examples/gpu_reduction.py [TARGET]     # opencl, opencl:1, cuda, ...; default: the first that has a device
"""

import sys

import numpy as np

import lanewise as lw

INSTALL = """\
No device ran it. For OpenCL, install PyOpenCL (`pip install pyopencl`) and a driver that takes SPIR-V: Intel's
(Debian's intel-opencl-icd) or, with no GPU, conda-forge's pocl-cpu. For CUDA, install NVIDIA's driver."""


@lw.kernel
def l2_norm(x):
    o, r, j = x.axes("o r j")
    return lw.array(np.sqrt((x[o, r, j] * x[o, r, j]).sum(r)), o, j)


def main():
    x = np.random.default_rng(0).standard_normal((64, 256, 100), np.float32)
    expected = np.linalg.norm(x.astype(np.float64), axis=1)
    for target in sys.argv[1:] or ["cuda", "opencl"]:
        try:
            compiled = l2_norm.options(target=target).compile(x)  # Compiling and reading need no device.
            result = compiled(x)
        except lw.Error as error:
            print(f"{target}: {error}\n")
        else:
            np.testing.assert_allclose(result, expected, rtol=1e-5)
            print(compiled.explain())
            print("\nThe results match NumPy's.")
            return
    print(INSTALL)


if __name__ == "__main__":
    main()
