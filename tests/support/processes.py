"""Runs a script in a new interpreter."""

import os
import subprocess
import sys
import textwrap


def run_python(script, *arguments, prefix=(), env=None, timeout=120, flags=(), cwd=None):
    """Its output. The test fails if the script does, or if it hangs."""
    command = [*prefix, sys.executable, *flags, "-c", textwrap.dedent(script), *map(str, arguments)]
    environment = {**os.environ, **(env or {})}
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=environment, cwd=cwd)
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout.strip()
