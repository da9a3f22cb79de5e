"""Compiled code and drivers' verdicts, kept between processes. What is lost is just made again.

An entry is a checksum and then the code, so a torn or damaged one is a miss.
"""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from tensorplay.graph.atomic import write_atomically

# Entries are spread over 16 folders, so that making room lists only a few of them.
_FOLDER_BYTES = 2**24
_CHECKSUM_BYTES = 32
# An entry, or what a killed writer left of one. Nothing else is ever deleted.
_OWN_NAME = re.compile(r"[0-9a-f]{64}\.code|\.[0-9a-f]{64}\.[0-9a-f]+\.tmp")


def cached(key_parts: Sequence[str], make: Callable[[], bytes], afresh: bool = False) -> bytes:
    """What `make` gives; or unless `afresh`, what it gave to an earlier call with the same key."""
    key = hashlib.sha256("\0".join(key_parts).encode(errors="surrogatepass")).hexdigest()
    folder = _private_folder(key[0])
    if folder is None:
        return make()
    path = folder / f"{key}.code"
    with suppress(OSError):
        entry = path.read_bytes()
        code = entry[_CHECKSUM_BYTES:]
        if entry[:_CHECKSUM_BYTES] == _checksum(key, code) and not afresh:
            with suppress(OSError):
                os.utime(path)
            return code
    code = make()
    with suppress(OSError):
        write_atomically(path, [_checksum(key, code), code])
        _make_room(folder)
    return code


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _private_folder(name: str) -> Path | None:
    """A folder of the cache, unless there is none that only this user can put code into."""
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    root = os.path.expanduser(os.environ.get("TENSORPLAY_CACHE", f"{base}/tensorplay"))
    if not root or root.startswith("~"):
        return None
    folder = Path(root, name)
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    if not hasattr(os, "getuid"):  # Windows has access lists, and keeps a user's folders private.
        return folder
    is_shared = status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return None if is_shared else folder


def _make_room(folder: Path) -> None:
    """Delete the entries that were used longest ago, down to the folder's share."""
    entries = [(path.stat(), path) for path in folder.iterdir() if _OWN_NAME.fullmatch(path.name)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > _FOLDER_BYTES:
            path.unlink(missing_ok=True)
