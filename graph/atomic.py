"""Paths, the errors of reading and writing files, and writing one atomically."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tensorplay.graph.errors import ArgumentTypeError, OutOfMemoryError, adopt


def as_path(path: object) -> Path:
    """An argument that names a file. A leading `~` is the home folder, as it is in a shell."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise ArgumentTypeError(f"expected the path of a file, not {path!r}")
    literal = Path(os.fsdecode(path))
    # `os.makedirs("~/runs")` makes a folder that is really named "~". Its files stay reachable.
    return literal if os.path.isdir(literal.parent) else Path(os.path.expanduser(literal))


@contextmanager
def file_errors(action: str, path: Path) -> Iterator[None]:
    """Raise the system's errors as ours, still caught as their own class."""
    try:
        yield
    except OSError as error:
        adopted = adopt(error, "")
        advice = "; name a file in that folder" * isinstance(error, IsADirectoryError)
        adopted.args = (f"cannot {action} {str(path)!r}: {error.strerror or error}{advice}",)
        if isinstance(adopted, OSError):
            adopted.errno = error.errno
        raise adopted from None
    except MemoryError as error:
        reason = str(error) or "the system has no memory left"
        raise OutOfMemoryError(f"cannot {action} {str(path)!r}: {reason}") from None


def write_atomically(path: object, pieces: Iterable[Any]) -> None:
    """Write bytes beside the file, and put them in its place once they are on the disk."""
    given = as_path(path)
    with file_errors("write", given):
        if given.exists() and not given.is_file():  # A pipe or a device is written, not replaced.
            with open(given, "wb") as stream:
                stream.writelines(pieces)
            return
        target = Path(os.path.realpath(given))
        draft = target.with_name(f".{target.name[:64]}.{secrets.token_hex(8)}.tmp")
        try:
            with open(draft, "xb") as stream:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                stream.writelines(pieces)
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
