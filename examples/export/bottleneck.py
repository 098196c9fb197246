"""ResNet-50's int8 bottleneck as one C function, with its weights packed inside. From the project's root:

python examples/export/bottleneck.py build
cc -O2 -Ibuild examples/export/main.c build/bottleneck.o -pthread -o build/bottleneck
build/bottleneck
"""

import sys

import numpy as np

import lanewise as lw
from lanewise.primitives import dequantize, qconv2d, quantize

SIDE, CHANNELS, NARROW = 56, 256, 64
SCALE = 0.05  # Of every activation.


def layer(rng, inputs, outputs, size):
    """Random weights stand in for trained ones. A kernel may name a constant, and the export then holds it."""
    w = lw.constant(rng.integers(-127, 128, (outputs, inputs, size, size), np.int8))
    scales = rng.uniform(0.5, 1, outputs).astype(np.float32) / (64 * size * inputs**0.5)
    bias = rng.standard_normal(outputs, np.float32)
    return lambda x: qconv2d(x, w, bias, src_scale=SCALE, weight_scale=scales, padding=size // 2)


rng = np.random.default_rng(0)
narrow, spatial, widen = layer(rng, CHANNELS, NARROW, 1), layer(rng, NARROW, NARROW, 3), layer(rng, NARROW, CHANNELS, 1)


def relu(v):
    return quantize(np.maximum(v, 0), SCALE)


@lw.kernel
def bottleneck(x):
    """A 1x1, a 3x3 and a 1x1 convolution, and the residual sum. Both images are uint8, with the channels last."""
    return relu(widen(relu(spatial(relu(narrow(x))))) + dequantize(x, SCALE))


def main():
    pixels = (np.arange(SIDE * SIDE * CHANNELS) % 251).astype(np.uint8)  # As main.c fills its image.
    x = pixels.reshape(1, SIDE, SIDE, CHANNELS).transpose(0, 3, 1, 2)
    y = np.empty_like(x)
    compiled = bottleneck.compile(x, out=y)
    print("Wrote", *compiled.export(sys.argv[1] if sys.argv[1:] else "build"))
    print("The sum of the result is", compiled(x, out=y).sum())


if __name__ == "__main__":
    main()
