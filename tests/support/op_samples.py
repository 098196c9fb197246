"""Runs PyTorch's own operator samples through the back end, and compares values, types and strides with eager mode's.

PYTHONPATH=tests python -m support.op_samples --samples 5 --dtypes float32 bfloat16 --gradients
"""

import argparse
import collections
import random
import re
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from lanewise.ir.errors import Unavailable
from lanewise.torch import backend
from lanewise.torch.operators import TABLE
from lanewise.torch.source import Source

# Their results are random or unspecified, or they are made only of operators that have no rule.
UNRELATED = re.compile(
    r"empty|rand|dropout|normal$|uniform|bernoulli|cauchy|exponential|geometric|multinomial|rrelu|fractional|resize|"
    r"fft|stft|sparse|jiterator|lowrank|^_[a-z]|^torch\.|^signal|^special\.(?!ndtr|entr|xlog)|^linalg\.(?!vec|cross|diag|multi)|"
    r"^masked\.|as_strided_scatter|^item|^to$|unpool"
)
OPERATORS = {op.full_name: op for op in op_db if not UNRELATED.search(op.full_name)}
# PyTorch itself cannot run or trace these on every layout.
NEED_VIEWS = (
    *("view", "view_as", "view_copy", "view_as_complex", "as_strided", "as_strided.partial_views"),
    *("native_group_norm", "take_along_dim", "nn.functional.nll_loss"),
)
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


def samples_of(name, dtype, count, seed=0, gradients=False):
    op = OPERATORS[name]
    if dtype not in (op.supported_backward_dtypes("cpu") if gradients else op.supported_dtypes("cpu")):
        return []
    if dtype == torch.uint8 and "bilinear" in name:  # PyTorch decomposes it, and may then round the other way.
        return []
    if dtype == torch.float64 and gradients and "hardsigmoid" in name:  # Eager mode takes its 1/6 in float32.
        return []
    if gradients and not op.supports_autograd:
        return []
    torch.manual_seed(seed)
    found = list(op.sample_inputs("cpu", dtype, requires_grad=gradients))
    choose = random.Random(f"{name} {dtype} {seed}")
    chosen = choose.sample(found, min(count, len(found)))
    return [
        sample.transform(_reversed) if choose.random() < 0.4 and name not in NEED_VIEWS else sample for sample in chosen
    ]


def _reversed(x):
    """The same values, with the first dimension innermost in memory."""
    if not isinstance(x, torch.Tensor) or x.layout != torch.strided:
        return x
    order = list(reversed(range(x.dim())))
    return x.detach().permute(order).contiguous().permute(order).requires_grad_(x.requires_grad)


def check(name, sample, dynamic=False):
    """Raises `Unavailable` if some operator has no rule for it."""
    leaves, tree = tree_flatten(((sample.input, *sample.args), sample.kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    op = OPERATORS[name].op

    def function(*given):
        rest = iter(given)
        args, kwargs = tree_unflatten([next(rest) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves], tree)
        return op(*args, **kwargs)

    torch._dynamo.reset_code(function.__code__)
    actual = tree_leaves(torch.compile(function, backend=backend, dynamic=dynamic, options={"strict": True})(*tensors))
    expected = tree_leaves(function(*tensors))
    for ours, theirs in zip(actual, expected, strict=True):
        assert_same(ours, theirs)
    assert _steps(actual) == _steps(expected), f"the strides are {_steps(actual)}, not {_steps(expected)}"
    pairs = [(a, b) for a, b in zip(actual, expected) if isinstance(b, torch.Tensor) and b.requires_grad]
    if pairs and (inputs := [tensor for tensor in tensors if tensor.requires_grad]):
        cotangents = [torch.randn_like(theirs) for _, theirs in pairs]
        gradients = (torch.autograd.grad(side, inputs, cotangents, materialize_grads=True) for side in zip(*pairs))
        for ours, theirs in zip(*gradients):
            assert_same(ours, theirs)


def assert_same(ours, theirs):
    if not isinstance(theirs, torch.Tensor):
        assert ours == theirs
        return
    tolerance = TOLERANCES.get(theirs.dtype, 0)
    scale = theirs.detach().double().nan_to_num(0, 0, 0).abs().mean().item() if tolerance and theirs.numel() else 0
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance * max(scale, 0.1), equal_nan=True)


def _steps(results):
    dense = [x for x in results if isinstance(x, torch.Tensor) and x.layout == torch.strided and x.numel()]
    return [[step for step, extent in zip(x.stride(), x.shape) if extent > 1] for x in dense]


def record_rules(used):
    """Gives a stand-in for `Source.__init__` that adds each operator of a kernel to `used`."""
    original = Source.__init__

    def write(self, partition, *arguments):
        original(self, partition, *arguments)
        used.update(node.target for node in (*self.statements, *partition.views))

    return write


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--samples", type=int, default=3, help="for each operator and type")
    parser.add_argument("--dtypes", nargs="+", default=["float32"])
    parser.add_argument("--gradients", action="store_true")
    parser.add_argument("--dynamic", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    counts, used = collections.Counter(), set()
    Source.__init__ = record_rules(used)
    for name in options.names or OPERATORS:
        for dtype in (getattr(torch, each) for each in options.dtypes):
            for sample in samples_of(name, dtype, options.samples, options.seed, options.gradients):
                try:
                    check(name, sample, options.dynamic)
                except Unavailable as error:
                    counts["left to PyTorch"] += 1
                    print(f"left   {name} {dtype}: {str(error).partition('would run ')[2]}", flush=True)
                    if "no rule" in str(error):
                        break
                except Exception as error:
                    counts["failed"] += 1
                    print(
                        f"FAILED {name} {dtype}: {' '.join(repr(error).split())[:300]} {sample.summary()}", flush=True
                    )
                else:
                    counts["passed"] += 1
    print(dict(counts))
    if not options.names:
        print("Rules that no sample reached:", *(target for target in TABLE if target not in used))
    return bool(counts["failed"])


if __name__ == "__main__":
    raise SystemExit(main())
