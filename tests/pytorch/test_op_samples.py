"""A seeded part of PyTorch's own operator samples. `python -m support.op_samples` runs them all."""

import random

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")
from lanewise.ir.errors import Unavailable  # noqa: E402
from support import op_samples  # noqa: E402

TYPES = (torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.bool)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed, count", [(0, 4), pytest.param(1, 20, marks=pytest.mark.heavy)])
def test_samples_match_eager_mode(seed, count):
    choose, passed = random.Random(seed), 0
    while passed < count:
        name, dtype = choose.choice(list(op_samples.OPERATORS)), choose.choice(TYPES)
        for sample in op_samples.samples_of(name, dtype, 1, seed, gradients=dtype == torch.float64):
            try:
                op_samples.check(name, sample)
            except Unavailable:
                continue
            except Exception as error:
                error.add_note(f"{name}: {sample.summary()}")
                raise
            passed += 1
