"""Updates through views and overlapping arguments, on each device at hand."""

import pytest

from fuzz.aliases import AliasedUpdates
from fuzz.views import Updates


@pytest.mark.parametrize(("kind", "seed"), [(Updates, 5), *((AliasedUpdates, seed) for seed in (0, 1, 2, 4))])
def test_updates_keep_their_order(gpu, kind, seed):
    case = kind(seed)
    case.options = {"target": gpu}
    case.check()
