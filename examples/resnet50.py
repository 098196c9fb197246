"""Classify a photograph with ResNet-50, running on lanewise kernels only.

    python -m pip install '.[resnet]'
    python examples/resnet50.py [IMAGE] [--int8] [--profile]

The published weights (100 MB) come from the Hugging Face Hub on the first run. Batch norm is folded into the
convolutions, and each residual sum and ReLU runs on its convolution's accumulators.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
import timeit
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import track

import lanewise as lw
from lanewise.primitives import conv2d, dequantize, max_pool2d, qconv2d, quantize, softmax

try:
    import skimage.data
    from huggingface_hub import hf_hub_download
    from PIL import Image, ImageOps
    from safetensors import safe_open
except ImportError as missing:
    raise ModuleNotFoundError(f"{missing}. Install the extra: python -m pip install '.[resnet]'") from None

MODEL = "timm/resnet50.a1_in1k"
CLASS_NAMES = "microsoft/resnet-50"
SIDE, RESIZED_SIDE = 224, 235
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
# scikit-image ships these. The default photograph, a cat, is not among them.
CALIBRATION_PHOTOGRAPHS = ("astronaut", "camera", "coins", "rocket", "immunohistochemistry")


@lw.kernel
def float_conv(x, w, bias, skip=None, *, stride, relu):
    # In a smaller image, too few tiles share the transformed weights, which are four times as large.
    algorithm = "winograd" if (w.shape[2], stride) == (3, 1) and x.shape[2] >= 14 else "direct"
    v = conv2d(x, w, bias, stride=stride, padding=w.shape[2] // 2, algorithm=algorithm)
    if skip is not None:
        v = v + skip
    return np.maximum(v, 0) if relu else v


@lw.kernel
def int8_conv(x, x_zero, w, scales, bias, zero=None, skip=None, skip_scale=None, skip_zero=None, *, stride, relu):
    """The scales and the bias are in units of the result's scale. With no `zero`, the result stays float32."""
    v = qconv2d(x, w, bias, None, scales, x_zero, stride=stride, padding=w.shape[2] // 2)
    if skip is not None:
        v = v + dequantize(skip, skip_scale, skip_zero)
    if relu:
        v = np.maximum(v, 0)
    return v if zero is None else quantize(v, None, zero)


@lw.kernel
def float_mean(x):
    return x.mean(axis=(2, 3), keepdims=True)


@lw.kernel
def int8_mean(x, x_scale, scale):
    return quantize(float_mean(dequantize(x, x_scale)), scale)


@dataclass
class Layer:
    """`source` and `skip` name earlier layers. Results of one `role` and shape share their memory."""

    name: str
    kind: str
    source: str
    role: str
    w: Any = None
    bias: Any = None
    stride: int = 1
    relu: bool = False
    skip: str | None = None


class Encoding(NamedTuple):
    """How a layer's result is stored in uint8."""

    scale: float
    zero: int


@cache
def weights_file() -> str:
    return hf_hub_download(MODEL, "model.safetensors")


def load_layers() -> Iterator[Layer]:
    """The network in order, with each batch norm folded into the convolution before it."""
    with safe_open(weights_file(), "numpy") as weights:
        read = weights.get_tensor

        def conv(name: str, norm: str, source: str, role: str, **options: Any) -> Layer:
            gain = read(f"{norm}.weight") / np.sqrt(read(f"{norm}.running_var") + 1e-5)
            bias = read(f"{norm}.bias") - gain * read(f"{norm}.running_mean")
            return Layer(
                name, "conv", source, role, read(f"{name}.weight") * gain[:, None, None, None], bias, **options
            )

        yield conv("conv1", "bn1", "image", "stem", stride=2, relu=True)
        yield Layer("maxpool", "max", "conv1", "stem", stride=2)
        last = "maxpool"
        for stage, blocks in enumerate((3, 4, 6, 3), 1):
            for block in range(blocks):
                at, skip = f"layer{stage}.{block}.", last
                stride = 2 if stage > 1 and block == 0 else 1
                if block == 0:
                    skip = at + "downsample.0"
                    yield conv(skip, at + "downsample.1", last, "trunk", stride=stride)
                yield conv(at + "conv1", at + "bn1", last, "first", relu=True)
                yield conv(at + "conv2", at + "bn2", at + "conv1", "second", stride=stride, relu=True)
                yield conv(at + "conv3", at + "bn3", at + "conv2", "trunk", relu=True, skip=skip)
                last = at + "conv3"
        yield Layer("mean", "mean", last, "head")
        yield Layer("fc", "conv", "mean", "head", read("fc.weight")[:, :, None, None], read("fc.bias"))


def channels_last(channels: int, side: int, dtype: Any) -> np.ndarray:
    """An image on a cache line's boundary, so that no vector straddles two lines."""
    size = channels * side * side * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(1, side, side, channels).transpose(0, 3, 1, 2)


class Network:
    """ResNet-50 at batch 1: in float32, or in int8 given the `encodings` from `calibrate`."""

    def __init__(self, encodings: Mapping[str, Encoding] | None = None) -> None:
        self.encodings = encodings
        self.image = channels_last(3, SIDE, np.float32)
        self.results = {"image": self.image}
        self.steps: dict[str, Callable[[], Any]] = {}
        self.operations: dict[str, int] = {}
        self._memory: dict[tuple[str, int, int], np.ndarray] = {}
        self._kernels: dict[Any, Any] = {}
        if encodings:
            self._add("image", channels_last(3, SIDE, np.uint8), quantize, self.image, *encodings["image"])
        console = Console(stderr=True)
        label = f"Compiling {'int8' if encodings else 'float32'}"
        for layer in track(load_layers(), label, 56, console=console, transient=True, disable=not console.is_terminal):
            self._add_layer(layer)
        self.logits = self.results["fc"][:, :, 0, 0]

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """The 1,000 logits of a preprocessed image. The next call overwrites them."""
        self.image[...] = image
        for step in self.steps.values():
            step()
        return self.logits

    def _add(self, name: str, out: np.ndarray, kernel: Any, *arguments: Any, **options: Any) -> None:
        # The shapes differ between layers but never change, so each gets code of its own.
        specialized = self._kernels.setdefault(kernel, kernel.options(dynamic=False))
        self.results[name] = out
        self.steps[name] = partial(specialized.compile(*arguments, **options, out=out), *arguments, out=out)
        self.steps[name]()  # Packs the weights.

    def _add_layer(self, layer: Layer) -> None:
        x, encodings = self.results[layer.source], self.encodings
        channels = len(layer.w) if layer.kind == "conv" else x.shape[1]
        side = 1 if layer.kind == "mean" else x.shape[2] // layer.stride
        dtype = np.uint8 if encodings and layer.name != "fc" else np.float32
        out = self._memory.setdefault((layer.role, channels, side), channels_last(channels, side, dtype))
        add = partial(self._add, layer.name, out)
        if layer.kind == "max":
            add(max_pool2d, x, size=3, stride=layer.stride, padding=1)
        elif layer.kind == "mean" and encodings:
            add(int8_mean, x, encodings[layer.source].scale, encodings[layer.name].scale)
        elif layer.kind == "mean":
            add(float_mean, x)
        else:
            self.operations[layer.name] = 2 * layer.w.size * side * side
            skip = self.results[layer.skip] if layer.skip else None
            options = {"stride": layer.stride, "relu": layer.relu}
            if encodings:
                add(int8_conv, x, *quantized_arguments(layer, skip, encodings), **options)
            else:
                add(float_conv, x, lw.constant(layer.w), layer.bias, skip, **options)


def quantized_arguments(layer: Layer, skip: np.ndarray | None, encodings: Mapping[str, Encoding]) -> tuple[Any, ...]:
    """What `int8_conv` takes after `x`. The weights are symmetric, with a scale for each output channel."""
    weight_scales = np.maximum(np.abs(layer.w).max(axis=(1, 2, 3)) / 127, np.float32(1e-20))
    w = lw.constant(np.rint(layer.w / weight_scales[:, None, None, None]).astype(np.int8))
    source = encodings[layer.source]
    scale, zero = (1.0, None) if layer.name == "fc" else encodings[layer.name]
    arguments = (source.zero, w, weight_scales * (source.scale / scale), layer.bias / scale, zero)
    if layer.skip is None:
        return arguments
    return *arguments, skip, encodings[layer.skip].scale / scale, encodings[layer.skip].zero


def calibrate(network: Network, images: Sequence[np.ndarray]) -> dict[str, Encoding]:
    """Fits each layer's encoding to the values that the float32 network produces for some images."""
    ranges: dict[str, list[np.ndarray]] = {name: [] for name in network.results}
    for image in images:
        network.image[...] = image
        for name, result in network.results.items():
            if name in network.steps:
                network.steps[name]()
            ranges[name].append(np.array([result.min(), result.max()]))
    encodings = {}
    for name, found in ranges.items():
        low, high = min(float(np.min(found)), 0), float(np.max(found))
        scale = (high - low) / 255
        encodings[name] = Encoding(scale, round(-low / scale))
    return encodings | {"maxpool": encodings["conv1"]}


def preprocess(photograph: Image.Image) -> np.ndarray:
    """The centre of a photograph, resized and normalized as in training."""
    upright = ImageOps.exif_transpose(photograph).convert("RGB")
    square = ImageOps.fit(upright, (RESIZED_SIDE, RESIZED_SIDE), Image.Resampling.BICUBIC)
    margin = (RESIZED_SIDE - SIDE) // 2
    pixels = np.asarray(square, np.float32)[margin : margin + SIDE, margin : margin + SIDE]
    return ((pixels / 255 - MEAN) / DEVIATION)[None].transpose(0, 3, 1, 2)


def sample(name: str) -> np.ndarray:
    return preprocess(Image.fromarray(getattr(skimage.data, name)()))


def print_profile(network: Network) -> None:
    """Times the layers in their places, so that each finds the caches as it does in a real run."""
    runs = [[timeit.timeit(step, number=1) for step in network.steps.values()] for _ in range(9)]
    for name, seconds in zip(network.steps, np.median(runs, axis=0)):
        _, channels, side, _ = network.results[name].shape
        rate = f"{network.operations[name] / seconds / 1e9:6.0f} GOP/s" if name in network.operations else ""
        print(f"{name:<22} {f'{channels}x{side}x{side}':>11} {seconds * 1e6:7.0f} µs {rate}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("image", nargs="?", type=Path, help="default: scikit-image's photograph of a cat")
    parser.add_argument("--int8", action="store_true", help="quantize the weights and the activations")
    parser.add_argument("--profile", action="store_true", help="print each layer's time")
    options = parser.parse_args()
    try:
        image = preprocess(Image.open(options.image)) if options.image else sample("chelsea")
        weights_file()
        class_names = json.loads(Path(hf_hub_download(CLASS_NAMES, "config.json")).read_text())["id2label"]
    except (OSError, Image.DecompressionBombError) as error:
        sys.exit(f"resnet50: {error}")

    start = time.perf_counter()
    network = Network()
    if options.int8:
        network = Network(calibrate(network, [sample(name) for name in CALIBRATION_PHOTOGRAPHS]))
    ready = time.perf_counter() - start
    seconds = min(timeit.repeat(lambda: network(image), number=1, repeat=3))
    probabilities = softmax(network.logits)[0]
    for index in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[index]:6.1%}  {class_names[str(index)]}")
    print(f"Ready in {ready:.1f} s with {lw.cache_info().compiles} compiles; one image takes {seconds * 1e3:.1f} ms.")
    if options.profile:
        print_profile(network)


if __name__ == "__main__":
    main()
