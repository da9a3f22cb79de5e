"""Plans, compiled code and drivers' verdicts, kept between processes. What is lost is made again.

An entry is a checksum and then its contents, so a torn or damaged one is a miss.

Listing a folder costs far more than writing an entry. So each folder has a tally, a file that grows
by a byte for each block that is written there, and is listed only when that passes its share.
"""

import hashlib
import os
import re
import secrets
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress

# Entries are spread over 16 folders, so that an eviction lists only a few of them.
_FOLDER_BYTES = 2**24
# Most file systems give a file a whole number of these.
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = 32
_TALLY = "tally"
# An entry, or what a killed writer left of one. Nothing else is ever deleted.
_OWN_NAME = re.compile(r"[0-9a-f]{64}\.code|\.[0-9a-f]{64}\.[0-9a-f]+\.tmp")


def is_enabled() -> bool:
    """Whether there is a folder for the cache."""
    return _root() is not None


def key_for(parts: Sequence[str]) -> str:
    """The name of the entry that depends on exactly these texts."""
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()


def cached(key_parts: Sequence[str], make: Callable[[], bytes], afresh: bool = False) -> bytes:
    """What `make` gives; or unless `afresh`, what it gave to an earlier call with the same key."""
    if not is_enabled():
        return make()
    key = key_for(key_parts)
    contents = None if afresh else load(key)
    if contents is None:
        contents = make()
        store(key, contents)
    return contents


def load(key: str) -> bytes | None:
    """The contents of an entry, if it is there and whole."""
    if (folder := _private_folder(key)) is None:
        return None
    path = f"{folder}/{key}.code"
    try:
        with open(path, "rb") as stream:
            checksum, contents = stream.read(_CHECKSUM_BYTES), stream.read()
    except OSError:
        return None
    if checksum != _checksum(key, contents):
        return None
    with suppress(OSError):
        os.utime(path)
    return contents


def store(key: str, contents: bytes) -> bool:
    """Write an entry, and tell whether that was done. One that would evict most others is not."""
    if 2 * len(contents) > _FOLDER_BYTES or (folder := _private_folder(key)) is None:
        return False
    # No wait for the disk is needed: the checksum finds what a power cut has torn.
    temporary = f"{folder}/.{key}.{secrets.token_hex(8)}.tmp"
    try:
        with open(temporary, "xb") as stream:
            stream.writelines([_checksum(key, contents), contents])
        os.replace(temporary, f"{folder}/{key}.code")
        added = _blocks(_CHECKSUM_BYTES + len(contents))
        total = _add_to_tally(folder, added)
        # A new tally knows nothing of the entries that were there before it.
        if total == added or total * _BLOCK_BYTES > _FOLDER_BYTES:
            _evict(folder)
    except OSError:
        with suppress(OSError):
            os.unlink(temporary)
        return False
    return True


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def _root() -> str | None:
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    root = os.path.expanduser(os.environ.get("TENSORPLAY_CACHE", f"{base}/tensorplay"))
    return None if not root or root.startswith("~") else root


def _private_folder(key: str) -> str | None:
    """An entry's folder, unless there is none that only this user can put code into."""
    if (root := _root()) is None:
        return None
    folder = os.path.join(root, key[0])
    try:
        if not os.path.isdir(folder):
            os.makedirs(folder, 0o700, exist_ok=True)
        status = os.stat(folder)
    except OSError:
        return None
    if not hasattr(os, "getuid"):  # Windows has access lists, and keeps a user's folders private.
        return folder
    is_shared = status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return None if is_shared else folder


def _blocks(byte_count: int) -> int:
    return -(-byte_count // _BLOCK_BYTES)


def _add_to_tally(folder: str, blocks: int) -> int:
    """The new total. Appending needs no lock between processes."""
    with open(f"{folder}/{_TALLY}", "ab", buffering=0) as tally:
        tally.write(bytes(blocks))
        return tally.tell()


def _evict(folder: str) -> None:
    """Delete the entries that were used longest ago, and leave a quarter of the share free."""
    # Emptied first, the tally may count an entry that is written meanwhile twice, but misses none.
    os.truncate(f"{folder}/{_TALLY}", 0)
    entries = []
    for name in filter(_OWN_NAME.fullmatch, os.listdir(folder)):
        with suppress(FileNotFoundError):
            status = os.stat(f"{folder}/{name}")
            entries.append((status.st_mtime_ns, _blocks(status.st_size), name))
    total = kept = 0
    for _, blocks, name in sorted(entries, reverse=True):
        total += blocks
        if 4 * total * _BLOCK_BYTES <= 3 * _FOLDER_BYTES:
            kept = total
            continue
        with suppress(FileNotFoundError):
            os.unlink(f"{folder}/{name}")
    _add_to_tally(folder, kept)
