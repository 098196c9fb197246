"""A published model, cut to one layer. `python -m benchmarks models` checks five whole ones."""

import pytest

torch = pytest.importorskip("torch")
from lanewise.torch import backend  # noqa: E402


@pytest.mark.heavy
def test_minilm_runs_whole_in_kernels():
    pytest.importorskip("transformers")
    from benchmarks.peers.published_models import Published

    try:
        model = Published("minilm", num_hidden_layers=1)
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    fast = torch.compile(model, backend=backend, fullgraph=True, options={"strict": True, "freeze": True})
    with torch.no_grad():
        inputs = model.inputs(2)
        torch.testing.assert_close(fast(*inputs), model(*inputs), rtol=1e-3, atol=1e-3)
