import os
import tempfile

import ml_dtypes  # noqa: F401  Teaches NumPy the name bfloat16.
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from support.targets import CPU_TARGETS, require_target

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    """No test reads or writes the user's cache, or depends on the user's settings."""
    folder = tempfile.TemporaryDirectory(prefix="lanewise-cache-", ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    os.environ["LANEWISE_CACHE_DIR"] = folder.name
    for name in ("LANEWISE_TARGET", "LANEWISE_NUM_THREADS", "LANEWISE_CACHE_MB", "OMP_NUM_THREADS"):
        os.environ.pop(name, None)


@pytest.fixture(params=CPU_TARGETS)
def target(request):
    """The name of each CPU target in turn."""
    return require_target(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cache_dir(tmp_path, monkeypatch):
    """An empty disk cache, for this process and those that it starts."""
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
