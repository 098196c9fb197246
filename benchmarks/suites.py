"""Every suite: its cases and the ratios that it should reach. A ratio is the fastest peer's time over ours.

>>> (call,) = find("matmul", "64x64x64 float32").build().calls
>>> call.compile().schedule
"""

from __future__ import annotations

from itertools import product

from benchmarks import first_call, sweep
from benchmarks.problem import Case, Problem, SelfTimed, Suite, case, dimensions
from benchmarks.problems import (
    attention,
    backward,
    contractions,
    exported,
    fused,
    kinds,
    overheads,
    pipelines,
    quantized,
    streaming,
    windows,
)
from benchmarks.problems.contractions import Layer
from benchmarks.problems.everyday import lookups, loops, scalar_math, searches, spellings

GATES = ("float32", "bfloat16")
PEEPHOLE = [
    *(case(f"{n} {dtype}", streaming.peephole, n, dtype) for dtype, n in product(GATES, (1000, 4099, 2**20))),
    *(case(f"step 64x{c} {dtype}", streaming.lstm_step, 64, c, dtype) for dtype, c in product(GATES, (512, 1000))),
]

COPY = [
    *(
        case(f"{rows}x{columns} pitch {pitch} {dtype}", streaming.pitched_copy, rows, columns, pitch, dtype)
        for rows, columns, pitch in [(3136, 67, 80), (196, 250, 256)]
        for dtype in ("uint8", "bfloat16", "float32")
    ),
    *(case(f"1x96x55x55 nchw to {to}", streaming.reorder, (1, 96, 55, 55), "nchw", to) for to in ("nhwc", "nChw16c")),
]

REDUCE = [
    case(f"{name} {dimensions(shape)} over {','.join(map(str, axes))}", streaming.reduction, shape, axes, op)
    for shape, axes in [
        ((1024, 1024), (0,)),
        ((1024, 1024), (1,)),
        ((64, 256, 100), (1,)),
        ((32, 256, 49), (2,)),
        ((100_000, 3), (0,)),
        ((100_000, 3), (1,)),
        ((16, 64, 28, 28), (0, 2, 3)),
        ((8192, 4096), (1,)),
    ]
    for name, op in [("sum", "sum"), ("max", "max"), ("L2", "norm_lp_sum")]
]

FUSED = [
    case(f"{build.__name__} {dimensions(shape)}", build, shape)
    for build, shape in product(fused.ALL, [(512, 1000), (4096, 77), (8, 50257)])
]

LRN_SHAPES = [
    (f"{dimensions((batch, *shape))} {layout}", (batch, *shape), layout)
    for batch, shape, layout in product((1, 32), [(96, 55, 55), (256, 27, 27), (192, 57, 57)], ("nChw16c", "nhwc"))
]
LRN_FORWARD = [case(name, windows.lrn, shape, layout) for name, shape, layout in LRN_SHAPES]
LRN_FORWARD += [case("4x384x13x13 nhwc", windows.lrn, (4, 384, 13, 13), "nhwc")]
LRN_TRAINING = [case(name, windows.lrn_gradient, shape, layout, forward=True) for name, shape, layout in LRN_SHAPES]
LRN_OTHER = [
    case("1x96x55x55 nChw16c size 7", windows.lrn, (1, 96, 55, 55), "nChw16c", size=7, torch=True),
    case("1x96x55x55 nChw16c beta 0.6", windows.lrn, (1, 96, 55, 55), "nChw16c", beta=0.6, torch=True),
    case("1x90x55x55 nChw16c", windows.lrn, (1, 90, 55, 55), "nChw16c", torch=True),
    case("1x96x55x55 nchw backward", windows.lrn_gradient, (1, 96, 55, 55), "nchw", forward=False),
]

POINTWISE_LAYERS = [
    Layer(56, 64, 256),
    Layer(56, 256, 64),
    Layer(28, 512, 128),
    Layer(14, 256, 1024),
    Layer(7, 2048, 512),
    Layer(56, 256, 512, stride=2),
    Layer(56, 24, 144),
    Layer(14, 96, 576),
    Layer(17, 67, 93),
]
INT8 = [case(str(layer), contractions.qconv, layer) for layer in POINTWISE_LAYERS]
INT8_SMALL = [case(str(layer), contractions.qconv, layer, largest_weight=63) for layer in POINTWISE_LAYERS]
# "x86-64-v3" is AVX2 without the AVX-VNNI that the target "avx2" would take from a host that has it.
AVX2 = {"environment": {"LANEWISE_TARGET": "x86-64-v3", "ONEDNN_MAX_CPU_ISA": "AVX2"}, "needs": "avx2"}
SSE41 = {"environment": {"LANEWISE_TARGET": "sse4.1", "ONEDNN_MAX_CPU_ISA": "SSE41"}, "needs": "sse4.1"}

MATMUL = [
    case(f"{dimensions(shape)} {dtype}", contractions.matmul, shape[:-3], *shape[-3:], dtype)
    for dtype in ("float32", "bfloat16", "int8")
    for shape in [(1024,) * 3, (128, 768, 3072), (64,) * 3, (1, 4096, 4096), (127, 333, 501), (12, 128, 64, 128)]
]

CONV = [
    case(f"{layer} {dtype}", build, layer)
    for dtype, build in [("float32", contractions.conv), ("int8", contractions.qconv)]
    for layer in [
        Layer(224, 3, 64, 7, stride=2),
        Layer(56, 64, 64, 3),
        Layer(56, 128, 128, 3, stride=2),
        Layer(28, 128, 128, 3),
        Layer(28, 256, 256, 3, stride=2),
        Layer(14, 256, 256, 3),
        Layer(14, 512, 512, 3, stride=2),
        Layer(7, 512, 512, 3),
        Layer(56, 144, 144, 3, groups=144),
    ]
]

WINOGRAD = [
    case(str(layer), contractions.conv, layer, algorithm="winograd")
    for layer in [Layer(56, 64, 64, 3), Layer(28, 128, 128, 3), Layer(14, 256, 256, 3)]
]

INDEXING = [*lookups.CASES, *searches.CASES, *scalar_math.CASES]

CALL = [
    case("a kernel", overheads.call, compiled=False),
    case("a Compiled", overheads.call, compiled=True),
    case("a kernel that reads self.scale", overheads.call_with_state),
]
TENSOR_CALL = [case("a kernel, against torch.add", overheads.tensor_call, as_operator=False)]
TENSOR_OP = [case("an operator, against a custom_op", overheads.tensor_call, as_operator=True)]
COMPILE = [case(name, first_call.FirstCall, name, from_disk=False) for name in first_call.WITH_NUMBA]
RELOAD = [case(name, first_call.FirstCall, name, from_disk=True) for name in first_call.WITH_NUMBA]
PROCESS = [
    case("empty cache", first_call.FirstCall, first_call.STARTUP, from_disk=False),
    case("from the disk cache", first_call.FirstCall, first_call.STARTUP, from_disk=True),
]
KERNELS = [
    case(name, first_call.FirstCall, name, from_disk=False)
    for name in ("layer_norm", "matmul", "conv3x3", "dynamic conv3x3")
]
RELEASED = "5c564e3"
IN_NEW_PROCESSES = {"threaded": False, "rounds": 3}

DYNAMIC = [
    case(f"{name}, n = {size}", overheads.dynamic, build, size)
    for name, size, build in [
        ("peephole n", 1_000_003, lambda n: streaming.peephole(n, "float32")),
        ("copy nxn pitch n+13", 1001, lambda n: streaming.pitched_copy(n, n, n + 13, "float32")),
        ("copy nxn transposed", 1001, lambda n: streaming.transpose(n, n, "float32")),
        ("sum nxn over 0", 1001, lambda n: streaming.reduction((n, n), (0,), "sum")),
        ("sum nxn over 1", 1001, lambda n: streaming.reduction((n, n), (1,), "sum")),
        ("gelu nxn", 701, lambda n: fused.gelu((n, n))),
        ("softmax nxn", 701, lambda n: fused.softmax((n, n))),
        ("layer_norm nxn", 701, lambda n: fused.layer_norm((n, n))),
        ("lrn 1x96xnxn nChw16c", 111, lambda n: windows.lrn((1, 96, n, n), "nChw16c")),
        ("matmul nx768x768", 301, lambda n: contractions.matmul((), n, 768, 768, "float32")),
        ("matmul nxnxn", 501, lambda n: contractions.matmul((), n, n, n, "float32", constant=False)),
        ("conv 3x3 side n 64->64", 75, lambda n: contractions.conv(Layer(n, 64, 64, 3))),
        ("int8 1x1 side n 64->256", 75, lambda n: contractions.qconv(Layer(n, 64, 256))),
    ]
]


def _resnet(dtype: str, peer: str) -> Problem:
    from benchmarks.problems import network  # It needs the `resnet` extra.

    return network.resnet(dtype, peer)


RESNET_TORCH = [case("float32", _resnet, "float32", "torch")]
RESNET_ONNX = [case(dtype, _resnet, dtype, "onnxruntime") for dtype in ("float32", "int8")]


def _generation(form: str, length: int, decoding: bool) -> SelfTimed:
    from benchmarks.problems import decoder  # It needs the `chat` extra.

    return decoder.Generation(form, length, decoding)


DECODER = [
    case(f"{form} {'token after' if decoding else 'prompt of'} {length}", _generation, form, length, decoding)
    for form, length, decoding in product(("float32", "bfloat16", "int8", "int4"), (256, 2048), (False, True))
]


def _model(name: str, batch: int, training: bool) -> Problem:
    from benchmarks.problems import models  # It needs the `models` extra.

    return (models.training_step if training else models.inference)(name, batch)


MODELS = [
    case(f"{name}{' training' * training} batch {batch}", _model, name, batch, training)
    for training, names in [(False, ("minilm", "gpt2", "vit", "resnet18", "whisper")), (True, ("minilm", "gpt2"))]
    for name, batch in product(names, (1, 8))
]

SWEEP = sweep.cases()
TUNE = [case(name, overheads.tuned, build, seconds=2) for name, build in SWEEP[8::17]]

SUITES = [
    Suite("peephole", "Peephole gradient", PEEPHOLE, 1.2, 0.95),
    Suite("copy", "Block copy", COPY, 1.3, 0.95),
    Suite("reduce", "Reduction", REDUCE, 1.4, 0.9),
    Suite("fused", "Fused rows", FUSED, 1.3, 0.9),
    Suite("lrn-forward", "LRN forward", LRN_FORWARD, 1.6, 1.0, rounds=7),
    Suite("lrn-training", "LRN training + backward", LRN_TRAINING, 1.3, 1.0, rounds=5),
    Suite("lrn-other", "LRN off oneDNN's fast path", LRN_OTHER, 10),
    Suite("int8-vnni", "int8 1x1, AVX-512 VNNI", INT8, 1.1, 0.95, needs="avx512vnni"),
    Suite("int8-avx2-full", "int8 1x1, AVX2, full-range weights", INT8, 0.7, **AVX2),
    Suite("int8-avx2-63", "int8 1x1, AVX2, weights within ±63", INT8_SMALL, 1.0, **AVX2),
    Suite("int8-sse4.1-full", "int8 1x1, SSE4.1, full-range weights", INT8, 0.7, **SSE41),
    Suite("int8-sse4.1-63", "int8 1x1, SSE4.1, weights within ±63", INT8_SMALL, 1.0, **SSE41),
    Suite("matmul", "Matrix product", MATMUL, 1.0, 0.85),
    Suite("conv", "Convolution", CONV, 0.95, 0.75),
    Suite("winograd-layers", "Winograd convolution", WINOGRAD, 1.6),
    Suite("attention", "Attention", attention.CASES, 1.2, 1.0, rounds=5),
    Suite("attention-causal", "Causal attention against our own full one", attention.CAUSAL, least=1 / 0.65, rounds=5),
    Suite("spellings", "Equal spellings against the best of them", spellings.cases(), least=0.9, rounds=7),
    Suite("indexing", "Lookups, scans and run-time scalars", INDEXING, 1.3, 0.9, rounds=7),
    Suite("loops", "Sequential loops", loops.CASES, 1.3, 0.8, rounds=5),
    Suite("pipelines", "Image pipelines, stencils and a gated MLP", pipelines.CASES, 1.05, 0.85, rounds=7),
    Suite("quantized", "Products with narrow weights", quantized.CASES, 1.1, 0.85, rounds=3),
    Suite("quantized-uncached", "One row, against reading its weights", quantized.UNCACHED, least=0.75, rounds=5),
    Suite("kinds", "The rest of oneDNN's kinds", kinds.CASES, 1.3, 0.9, rounds=7),
    Suite("backward", "Backward passes", backward.CASES, 1.3, 0.9, rounds=5),
    Suite("call", "A call", CALL, least=1.0, threaded=False, rounds=31),
    Suite("tensors-kernel", "A call on tensors", TENSOR_CALL, least=0.5, threaded=False, rounds=31),
    Suite("tensors-op", "A call of lanewise.torch.op", TENSOR_OP, least=1.0, threaded=False, rounds=31),
    Suite("export", "An exported call against the Compiled's own", exported.CASES, 1.0, 0.95),
    Suite("compile-process", "A new process to its first result", PROCESS, 2, against=RELEASED, **IN_NEW_PROCESSES),
    Suite("compile-kernels", "First call of larger kernels", KERNELS, 1.4, against=RELEASED, **IN_NEW_PROCESSES),
    Suite("compile-cold", "First call, empty cache", COMPILE, 2, **IN_NEW_PROCESSES),
    Suite("compile-cached", "First call, from the disk cache", RELOAD, 20, **IN_NEW_PROCESSES),
    Suite("resnet-torch", "ResNet-50 against PyTorch eager", RESNET_TORCH, least=1.2, rounds=7),
    Suite("resnet-onnx", "ResNet-50 against ONNX Runtime", RESNET_ONNX, least=1.0),
    Suite("decoder", "SmolLM2-135M against llama.cpp and PyTorch", DECODER, least=1.25),
    Suite("models", "Published models through torch.compile", MODELS, 1.2, 0.95, rounds=3),
    Suite("dynamic", "Dynamic extents against specialized code", DYNAMIC, least=1 / 1.2, rounds=7),
    Suite("sweep", "Random shapes", SWEEP, least=0.7, rounds=5, worst_first=True),
    Suite("tune", "Automatic schedule against tune()", TUNE, 1 / 1.1),
]


# These differ from others only in their peers, so a comparison with a revision leaves them out unless they are named.
REPEATS = ("resnet-torch", "tune")


def named(name: str) -> list[Suite]:
    """One suite, or a family of them: "lrn" is lrn-forward, lrn-training and lrn-other."""
    return [suite for suite in SUITES if f"{suite.name}-".startswith(f"{name}-")]


def matching(suite: Suite, text: str) -> list[Case]:
    """The cases whose names hold every word of `text`, or of one of its alternatives between `|`s."""
    choices = [choice.split() for choice in text.split("|")]
    return [case for case in suite.cases if any(all(word in case.name for word in words) for words in choices)]


def find(suite: str, text: str) -> Case:
    return matching(named(suite)[0], text)[0]
