"""The disk cache: checksummed files that only their owner can read or write, named by the hash of their key."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import importlib.util
import os
import re
import stat
import time
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import platformdirs

from lanewise.ir.errors import InvalidValue

DEFAULT_MEGABYTES = 512
# Each shard has an equal part of the limit, so that a write looks at few files.
_SHARDS = "0123456789abcdef"
_OUR_FILE = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16}\.partial)?")
_CHECKSUM_BYTES = 32
_ABANDONED_SECONDS = 3600
_unwritable: set[Path] = set()


def directory() -> Path:
    if chosen := os.environ.get("LANEWISE_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return platformdirs.user_cache_path("lanewise")


def limit() -> int:
    """The most bytes that the cache holds. Zero turns it off."""
    setting = os.environ.get("LANEWISE_CACHE_MB", "").strip() or str(DEFAULT_MEGABYTES)
    if not setting.isdecimal():
        raise InvalidValue(f"LANEWISE_CACHE_MB must be a whole number of megabytes, not {setting!r}")
    return int(setting) * 2**20


def key_of(*parts: object) -> str:
    """A key for what this very compiler makes of `parts`, each of which has a stable `repr`."""
    return hashlib.sha256(repr((compiler_fingerprint(), parts)).encode()).hexdigest()


def load(key: str) -> bytes | None:
    """What was stored, or None if it is absent, damaged or open to another user's writes."""
    most, path = limit(), _path(key)
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
            status = os.fstat(file.fileno())
            private = status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
            if not (private and stat.S_ISREG(status.st_mode) and status.st_size <= most):
                return None
            checksum, payload = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(key, payload):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # Eviction takes the entries that have gone unused longest.
    return payload


def store(key: str, payload: bytes) -> None:
    room = limit() // len(_SHARDS) - len(payload) - _CHECKSUM_BYTES
    if room < 0:
        return
    path, root = _path(key), directory()
    partial = path.with_suffix(f".{os.urandom(8).hex()}.partial")
    try:
        root.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        _evict(path.parent, room)
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(_checksum(key, payload) + payload)
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        if root not in _unwritable:
            _unwritable.add(root)
            advice = "New kernels will be compiled again in each process; LANEWISE_CACHE_DIR names another folder"
            message = f"lanewise cannot write to its cache in {root}: {error.strerror}. {advice}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def usage() -> tuple[int, int]:
    """The number of entries, and their bytes."""
    sizes = [status.st_size for shard in _SHARDS for _, status in _files(directory() / shard)]
    return len(sizes), sum(sizes)


def clear() -> None:
    """Removes the entries, and nothing else that the folder may hold."""
    for shard in _SHARDS:
        for path, _ in _files(directory() / shard):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)


@cache
def compiler_fingerprint() -> str:
    """A hash of the source of every layer that shapes the code, and of the versions of the libraries under it."""
    digest = hashlib.sha256()
    for layer in ("dsl", "ir", "passes", "backend", "runtime"):
        for root in importlib.import_module(f"lanewise.{layer}").__path__:
            for folder, subfolders, names in os.walk(root):
                subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
                for name in sorted(name for name in names if name.endswith((".py", ".pyc", ".ll"))):
                    with open(os.path.join(folder, name), "rb") as file:
                        digest.update(name.encode() + b"\0" + file.read())
    versions = [importlib.import_module(name).__version__ for name in ("lanewise", "llvmlite", "numpy")]
    versions += [*_installed("ml_dtypes"), *_installed("xdsl")]
    digest.update(repr(versions).encode())
    return digest.hexdigest()


def _installed(package: str) -> list[str]:
    """Its `.dist-info` folder, which names the version. Importing it or importlib.metadata costs more than a hit."""
    spec = importlib.util.find_spec(package)
    neighbours = os.listdir(Path(spec.origin).parents[1]) if spec and spec.origin else []
    return sorted(name for name in neighbours if name.startswith(f"{package}-"))


def _path(key: str) -> Path:
    return directory() / key[0] / key


def _checksum(key: str, payload: bytes) -> bytes:
    """It covers the key, so an entry under another's name is a miss."""
    return hashlib.sha256(key.encode() + payload).digest()


def _files(shard: Path) -> Iterator[tuple[str, os.stat_result]]:
    with contextlib.suppress(OSError), os.scandir(shard) as listing:
        for file in listing:
            with contextlib.suppress(OSError):  # Another process may be evicting too.
                if _OUR_FILE.fullmatch(file.name) and file.is_file(follow_symlinks=False):
                    yield file.path, file.stat()


def _evict(shard: Path, room: int) -> None:
    for path, status in sorted(_files(shard), key=lambda file: -file[1].st_mtime):
        room -= status.st_size
        abandoned = path.endswith(".partial") and time.time() - status.st_mtime > _ABANDONED_SECONDS
        if room < 0 or abandoned:
            with contextlib.suppress(OSError):
                os.unlink(path)
