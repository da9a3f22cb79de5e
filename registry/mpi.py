"""This process among the ranks of an MPI job. Without MPI it is the only one."""

import atexit
import os
import sys
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import ArgumentError, MissingPackageError, StateError

_JOB_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS")
# What a rank announces in place of a collective when its program ends.
_FINISHED = -1


@cache
def _world() -> Any:
    """Our own communicator, or None for one rank."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # The second, if there is no MPI library.
        if any(os.environ.get(name, "1") != "1" for name in _JOB_SIZES):
            raise MissingPackageError(
                f"this is one of several ranks, but MPI cannot load ({error}); install the extra "
                "`mpi`, or each rank would train alone"
            ) from None
        return None
    if MPI.COMM_WORLD.size == 1:
        return None
    sys.excepthook = _aborting(sys.excepthook)
    atexit.register(_announce, _FINISHED)
    return MPI.COMM_WORLD.Dup()


def rank() -> int:
    """This process's number, from 0."""
    return 0 if _world() is None else int(_world().rank)


def size() -> int:
    """How many processes there are."""
    return 1 if _world() is None else int(_world().size)


def summed(x: Array, root: int | None = None) -> Array:
    """The sum over the ranks: on all of them, or on `root` with zeros on the others."""
    if not _is_shared(f"the sum at {root}", x, root):
        return x
    given, result = np.ascontiguousarray(x), np.zeros(x.shape, x.dtype)
    if root is None:
        _world().Allreduce(given, result)
    else:
        _world().Reduce(given, result, root=root)
    return result


def from_root(x: Array, root: int) -> Array:
    """The value that `root` has."""
    if not _is_shared(f"the value of {root}", x, root):
        return x
    result = np.array(x, order="C")
    _world().Bcast(result.reshape(-1).view("uint8"), root=root)
    return result


def _is_shared(what: str, x: Array, root: int | None) -> bool:
    """Whether there are other ranks. If so, wait until they are all at this same collective."""
    if root is not None and not 0 <= root < size():
        raise ArgumentError(f"there is no rank {root} among {size()}")
    if _world() is None:
        return False
    own = zlib.crc32(f"{what} {x.dtype}{x.shape}".encode())
    for other, signature in enumerate(_announce(own)):
        if signature == _FINISHED:
            raise StateError(f"rank {other} has ended, while rank {rank()} waits for it")
        if signature != own:
            raise StateError(
                f"rank {rank()} is at a collective on {x.dtype}{x.shape}, and rank {other} at "
                "another; every rank must make the same runs, in the same order"
            )
    return True


_has_parted: list[bool] = []


def _announce(signature: int) -> list[int]:
    """Every rank's signature. Once a rank has ended, there is nobody to exchange with again."""
    from mpi4py import MPI

    if _has_parted or MPI.Is_finalized():
        return [_FINISHED]
    signatures = np.empty(size(), "int64")
    _world().Allgather(np.array([signature], "int64"), signatures)
    _has_parted.extend([True] * (_FINISHED in signatures))
    return list(signatures.tolist())


def _aborting(earlier: Callable[..., Any]) -> Callable[..., None]:
    def hook(*failure: Any) -> None:
        earlier(*failure)
        sys.stdout.flush()
        print(f"tensorplay: rank {rank()} failed, which ends the job", file=sys.stderr, flush=True)
        _world().Abort(1)

    return hook
