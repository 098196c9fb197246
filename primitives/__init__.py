"""The primitive library. Each is an ordinary `lw.kernel`; images are logical NCHW and weights logical OIHW."""

from lanewise.primitives._activations import (
    elu,
    gelu,
    gelu_tanh,
    hardsigmoid,
    hardswish,
    mish,
    prelu,
    relu,
    silu,
    softplus,
)
from lanewise.primitives._contractions import conv1d, conv2d, conv3d, conv_transpose2d, matmul, qconv2d
from lanewise.primitives._copy import copy
from lanewise.primitives._language.attention import attention
from lanewise.primitives._language.linear import linear, quantize_weights, quantized_linear
from lanewise.primitives._language.losses import cross_entropy
from lanewise.primitives._language.recurrent import gru, lstm, rnn
from lanewise.primitives._language.tokens import embedding, rope
from lanewise.primitives._lrn import lrn, lrn_backward, lrn_training
from lanewise.primitives._norms import (
    batch_norm,
    batch_norm_training,
    group_norm,
    layer_norm,
    log_softmax,
    rms_norm,
    softmax,
)
from lanewise.primitives._peephole import lstm_peephole_grad, peephole
from lanewise.primitives._pooling import adaptive_avg_pool2d, avg_pool2d, max_pool2d
from lanewise.primitives._quantization import dequantize, quantize
from lanewise.primitives._reduce import reduce
from lanewise.primitives._resampling import channel_shuffle, interpolate

__all__ = [
    "adaptive_avg_pool2d",
    "attention",
    "avg_pool2d",
    "batch_norm",
    "batch_norm_training",
    "channel_shuffle",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose2d",
    "copy",
    "cross_entropy",
    "dequantize",
    "elu",
    "embedding",
    "gelu",
    "gelu_tanh",
    "group_norm",
    "gru",
    "hardsigmoid",
    "hardswish",
    "interpolate",
    "layer_norm",
    "linear",
    "log_softmax",
    "lrn",
    "lrn_backward",
    "lrn_training",
    "lstm",
    "lstm_peephole_grad",
    "matmul",
    "max_pool2d",
    "mish",
    "peephole",
    "prelu",
    "qconv2d",
    "quantize",
    "quantize_weights",
    "quantized_linear",
    "reduce",
    "relu",
    "rms_norm",
    "rnn",
    "rope",
    "silu",
    "softmax",
    "softplus",
]
