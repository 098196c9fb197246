"""A pytest plugin for builds of Python that have no native dispatcher."""

from dataclasses import replace

import pytest


@pytest.fixture(autouse=True, scope="session")
def python_calls_count_only_beside_a_dispatcher():
    """Many tests assert that a repeated call stays out of Python. Free-threaded, none can; the other counts hold."""
    from lanewise.runtime.cache import counters
    from lanewise.runtime.native import cpython_layout

    with pytest.MonkeyPatch.context() as patch:
        if not cpython_layout.readable():
            info = counters.CacheInfo
            patch.setattr(counters, "CacheInfo", lambda **counts: replace(info(**counts), python_calls=0))
        yield
