"""Every kind of random program. Each is built from its seed alone, so a failure can be run again."""

import random
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

from fuzz import (
    aliases,
    decoding,
    folds,
    gradients,
    histories,
    lookups,
    loops,
    masks,
    phases,
    pipelines,
    reuse,
    steps,
    views,
)
from fuzz.kernels import modes
from fuzz.kernels.cases import Case
from fuzz.library_calls import LibraryCall
from lanewise.backend import targets
from lanewise.ir.machine_model import MODELS
from lanewise.runtime.cache import variants
from support.guarded_scratch import guarded_scratch


class Generator(NamedTuple):
    """`check` may give the words of a fair refusal. `build` gives the program unrun, to name it after a crash."""

    share: int  # Its weight in a long run. The dear ones get few.
    quick: int  # Programs in the plain test run.
    check: Callable[[int], str | None]
    build: Callable[[int], object]


@contextmanager
def tiny_caches():
    """Makes small arrays count as large, so that they get sweeps, packs, cache blocks, hints and aligned stores."""

    def forget():
        for remembered in (targets.host, targets._named, variants._resolved):
            remembered.cache_clear()

    forget()
    try:
        eager = {"aligned_row_bytes": 1, "most_aligned_ops": 16, "unrolled_steps": 2}
        models = {name: replace(model, **eager) for name, model in MODELS.items()}
        caches = mock.patch.object(targets, "cache_bytes", lambda: {1: 128, 2: 512})
        with caches, mock.patch.dict(MODELS, models), guarded_scratch():
            yield
    finally:
        forget()


def _generator(share, quick, kind, *stages):
    def build(seed):
        return kind(random.Random(seed))

    def check(seed):
        case = build(seed)
        try:
            for stage in stages:
                stage(case)
        except Exception as error:
            raise AssertionError(f"{type(error).__name__}: {error}\n# seed {seed}\n{case}") from error

    return Generator(share, quick, check, build)


def _history(seed):
    function, calls = histories.program(random.Random(seed))
    return "\n".join([function, *calls])


GENERATORS = {
    "views": Generator(240, 30, views.check, views.Updates),
    "aliases": Generator(240, 40, aliases.check, aliases.AliasedUpdates),
    "reuse": Generator(170, 40, reuse.check, reuse.Reuse),
    "loops": Generator(20, 4, loops.check, loops.Loops),
    "lookups": Generator(20, 4, lookups.check, lookups.Lookups),
    "tiny-caches-lookups": Generator(10, 2, tiny_caches()(lookups.check), lookups.Lookups),
    "decoding": Generator(20, 6, decoding.check, decoding.Decoding),
    "tiny-caches-decoding": Generator(10, 2, tiny_caches()(decoding.check), decoding.Decoding),
    "phases": Generator(10, 8, phases.check, phases.Phases),
    "masks": Generator(10, 3, masks.check, masks.Masks),
    "placements": Generator(30, 6, pipelines.check, pipelines.Pipeline),
    "tiny-caches-placements": Generator(20, 4, tiny_caches()(pipelines.check_automatic), pipelines.Pipeline),
    "gradients": Generator(15, 1, gradients.check_statements, gradients.Statements),
    "transposes": Generator(15, 6, gradients.check_index_maps, gradients.IndexMaps),
    "steps": Generator(20, 3, steps.check, steps.Steps),
    "folds": Generator(20, 6, folds.check, folds.Folds),
    "histories": Generator(80, 0, histories.check, _history),  # test_histories.py has its quick run.
    "compiled": _generator(90, 40, Case, Case.choose_schedule, modes.compiled),
    "library": _generator(25, 16, LibraryCall, LibraryCall.check),
    "tiny-caches": _generator(25, 12, Case, tiny_caches()(modes.compiled)),
    "tiny-caches-library": _generator(7, 4, LibraryCall, tiny_caches()(LibraryCall.check)),
    "reference": _generator(70, 64, Case, modes.reference),
    "stages": _generator(3, 2, Case, Case.choose_schedule, modes.stages),
    "any-schedule": _generator(35, 32, Case, modes.with_any_schedule),
    "mutated-ir": _generator(15, 12, Case, modes.with_mutated_ir),
}
