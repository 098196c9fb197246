"""The published models of the benchmarks, cut to one layer. `python -m benchmarks models` checks them whole."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
from lanewise.torch import backend  # noqa: E402

ONE_LAYER = {"minilm": {"num_hidden_layers": 1}, "resnet18": {"depths": [1, 1, 1, 1]}}


@pytest.mark.heavy
@pytest.mark.parametrize("name", ONE_LAYER)
def test_it_runs_whole_in_kernels(name):
    from benchmarks.peers.published_models import Published

    try:
        model = Published(name, **ONE_LAYER[name])
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    fast = torch.compile(model, backend=backend, fullgraph=True, options={"strict": True, "freeze": True})
    with torch.no_grad():
        inputs = model.inputs(2)
        torch.testing.assert_close(fast(*inputs), model(*inputs), rtol=1e-3, atol=1e-3)
