"""Containers of arrays on the GPU targets."""

import numpy as np

import lanewise as lw


def test_containers_go_in_and_out(gpu, rng):
    def step(state, x):
        state['the "bias"'][0][...] += 1
        return {"y": [x * state["w"], x.sum() + state['the "bias"'][0]]}

    x, w = rng.integers(0, 9, (2, 70)).astype(np.float32)
    bias, out = np.zeros(70, np.float32), np.empty(70, np.float32)
    found = lw.kernel(step).options(target=gpu)({"w": w, 'the "bias"': [bias]}, x, out={"y": [out, None]})
    assert found["y"][0] is out
    np.testing.assert_array_equal([*found["y"], bias], [x * w, np.full(70, x.sum() + 1), np.ones(70)])
