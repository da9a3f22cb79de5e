"""A version for the disk cache that follows the source, since a checkout's number does not."""

import hashlib
import os
import sys
from functools import cache
from pathlib import Path

import numpy as np

from tensorplay import compiler, graph, registry
from tensorplay.runtime import IMPORTED_AT_NS

_PACKAGE = Path(compiler.__file__).parent.parent
# All the code that decides what is in a plan or in a kernel.
_FOLDERS = (
    *(Path(package.__file__ or "").parent for package in (graph, registry)),
    *(_PACKAGE / name for name in ("compiler", "runtime", "backends")),
)


def source_version() -> str | None:
    """A hash of the compiler's source, and of the NumPy and Python with which it folds constants.

    It is None if the source cannot be read, or has changed since this process began to load it.
    The files then do not tell what code is running, and nothing may be cached under their hash.
    """
    try:
        digest = _digest()
        is_current = all(os.stat(path).st_ctime_ns < IMPORTED_AT_NS for path in _files())
    except OSError:
        return None
    return digest if is_current else None


@cache
def _files() -> list[str]:
    """The first has the release's number."""
    paths = [str(_PACKAGE / "__init__.py")]
    for root in _FOLDERS:
        for folder, inner, names in os.walk(root):
            inner[:] = sorted(name for name in inner if name != "__pycache__")
            paths += (f"{folder}/{n}" for n in sorted(names) if n.endswith(".py") and n[0] != ".")
    return paths


@cache
def _digest() -> str:
    digest = hashlib.sha256(f"{np.__version__} {sys.version}".encode())
    for path in _files():
        with open(path, "rb", buffering=0) as stream:
            digest.update(stream.readall() + b"\0")
    return digest.hexdigest()
