"""A check that goes wrong in every way, for testing the campaign. A new process must be able to import it."""

import os
import threading


def fail_crash_and_hang(name, seed):
    assert seed != 1
    if seed == 2:
        os._exit(11)
    if seed == 3:
        threading.Event().wait()
