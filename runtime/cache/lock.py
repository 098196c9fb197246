"""The lock held while importing the compiler and compiling.

Kernels run outside it, and so do traces: the user's code may wait for a thread that must compile.
"""

import logging  # noqa: F401
import os
import threading

import lanewise.backend.llvm.lock  # noqa: F401

COMPILING = threading.RLock()

# A fork waits for a compile, whose half-done imports and tables the child would otherwise inherit. It takes locks in
# the reverse order of registration, so those that a compile may need, logging's and LLVM's, are registered above.
os.register_at_fork(before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=COMPILING.release)
