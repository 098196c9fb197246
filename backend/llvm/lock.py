"""The lock held around every use of LLVM, and across a fork, so that no child inherits LLVM halfway through a call.

`import lanewise` loads this module. Were it loaded with LLVM, a fork that was already waiting would miss the lock.
"""

import os
import threading

LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)
