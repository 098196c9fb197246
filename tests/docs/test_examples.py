"""Every example runs as a user would run it. Each checks its own results against NumPy."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
NEEDS = {"dask_blocks.py": ["dask"], "resnet50.py": ["huggingface_hub", "safetensors", "skimage"]}
NEEDS |= {"pytorch_layer.py": ["torch"], "train_digits.py": ["sklearn"]}
HEAVY = ("dask_blocks.py", "gpu_reduction.py", "pytorch_layer.py", "resnet50.py", "train_digits.py")


def run(name, folder, **settings):
    command = [sys.executable, EXAMPLES / name]
    return subprocess.run(command, cwd=folder, env=os.environ | settings, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.name, marks=[pytest.mark.heavy] * (path.name in HEAVY))
        for path in sorted(EXAMPLES.glob("*.py"))
    ],
)
def test_it_runs(name, tmp_path):
    if missing := [module for module in NEEDS.get(name, ()) if not importlib.util.find_spec(module)]:
        pytest.skip(f"{name} needs {', '.join(missing)}")
    done = run(name, tmp_path, HF_HUB_OFFLINE="1")
    if done.stderr.startswith("resnet50: "):
        pytest.skip("the weights are not downloaded; run examples/resnet50.py once")
    assert done.returncode == 0, done.stderr
    assert done.stdout
    if name == "demo.py":
        for part in ("def residual_rms_norm", "lw.loop", "lw.for", "Its inner loop", "It matches NumPy", "x as fast"):
            assert part in done.stdout


def test_the_gpu_example_says_what_to_install(tmp_path):
    done = run("gpu_reduction.py", tmp_path, OCL_ICD_VENDORS=str(tmp_path), CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 0, done.stderr
    if "match NumPy" in done.stdout:
        pytest.skip("this OpenCL loader finds a device whatever OCL_ICD_VENDORS says")
    assert "pip install pyopencl" in done.stdout
