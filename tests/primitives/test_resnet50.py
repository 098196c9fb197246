"""The example network, with its published weights."""

import subprocess
import sys

import numpy as np
import pytest

pytestmark = pytest.mark.heavy
PHOTOGRAPHS = ("chelsea", "coffee", "clock")


@pytest.fixture(scope="module")
def resnet50():
    example = pytest.importorskip("examples.resnet50", reason="needs the resnet extra")
    try:
        example.weights_file()
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    return example


@pytest.fixture(scope="module")
def network(resnet50):
    return resnet50.Network()


def test_float32_logits_match_float64(resnet50, network):
    from benchmarks.problems.network import reference

    image = resnet50.sample("coffee")
    np.testing.assert_allclose(network(image), reference(image), rtol=0, atol=1e-3)


def test_float32_logits_match_pytorch(resnet50, network):
    pytest.importorskip("torch")
    from benchmarks.problems.network import in_torch

    image = resnet50.sample("chelsea")
    np.testing.assert_allclose(network(image), in_torch(image).call(), rtol=0, atol=1e-3)


def test_int8_gives_the_same_top_class(resnet50, network):
    calibration = [resnet50.sample(name) for name in resnet50.CALIBRATION_PHOTOGRAPHS]
    quantized = resnet50.Network(resnet50.calibrate(network, calibration))
    for image in map(resnet50.sample, PHOTOGRAPHS):
        assert quantized(image).argmax() == network(image).argmax()


def test_the_command_names_a_cat_and_refuses_what_is_no_image(resnet50):
    command = [sys.executable, resnet50.__file__]
    assert "cat" in subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[0]
    refused = subprocess.run([*command, __file__], capture_output=True, text=True)
    assert refused.returncode == 1
    assert "cannot identify image" in refused.stderr
    assert "Traceback" not in refused.stderr
