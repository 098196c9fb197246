"""Keeps OpenMP's threads off one another's cores.

Linux may wake a sleeping worker on its master's core. Each then spins at the barrier for a whole time slice,
and a call of microseconds takes milliseconds, which would flatter us.
"""

from __future__ import annotations

import ctypes
import os
import threading

USERS = ("onednn", "torch", "torch.compile", "numba-parallel", "llama.cpp")


def spread() -> None:
    """Wakes the team with a thread on each core. They stay apart for as long as they are busy or spinning."""
    try:
        gomp, cores = ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD), sorted(os.sched_getaffinity(0))
    except (OSError, AttributeError):
        return  # No peer uses GNU OpenMP here.
    # Numba turns nested teams on. MKL then starts one inside each of PyTorch's threads, and they all stall.
    gomp.omp_set_max_active_levels(1)
    team = []

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def take_a_core(_: int) -> None:
        os.sched_setaffinity(0, {cores[gomp.omp_get_thread_num()]})
        team.append(threading.get_native_id())

    gomp.GOMP_parallel(take_a_core, None, len(cores), 0)
    # A thread inherits its creator's binding, so a lasting one would crowd every later pool onto one core.
    for thread in team:
        os.sched_setaffinity(thread, cores)
