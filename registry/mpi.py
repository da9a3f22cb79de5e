"""This process among the ranks of an MPI job. Without MPI it is the only one."""

from __future__ import annotations

import atexit
import os
import sys
import warnings
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import ArgumentError, MissingPackageError, StateError
from tensorplay.graph.source import user_source

# What launchers tell a process: how many ranks the job or this machine has, and which one it is.
_JOB_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "MPI_LOCALNRANKS")
_RANKS = ("PMI_RANK", "PMI_ID", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK")
# Set by `srun`. SLURM_NTASKS would not do: a batch script's one process has that too.
_SLURM_TASKS = "SLURM_STEP_NUM_TASKS"
# Before version 4 of MPI a count is a C int, so a longer array is sent in several messages.
_MAX_MESSAGE_BYTES = 2**30
# What a rank announces in place of a collective when its program ends.
_FINISHED = -1


@cache
def _world() -> Any:
    """Our own communicator, or None for one rank."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # The second, if there is no MPI library.
        if sign := _sign_of_other_ranks():
            raise MissingPackageError(
                f"this is one of several ranks ({sign}), but MPI cannot load ({error}); install "
                "the extra `mpi`, or each rank would train alone"
            ) from None
        return None
    if MPI.COMM_WORLD.size == 1:
        _require_launched_alone(MPI.get_vendor()[0])
        return None
    sys.excepthook = _aborting(sys.excepthook)
    atexit.register(_announce, _FINISHED)
    return MPI.COMM_WORLD.Dup()


def _require_launched_alone(library: str) -> None:
    """An MPI library that does not understand its launcher starts as a job of one rank."""
    if sign := _sign_of_other_ranks():
        raise StateError(
            f"this is one of several ranks ({sign}), but the MPI library, {library}, finds no "
            "other, so each rank would train alone; the launcher belongs to another MPI: use the "
            f"mpiexec that comes with {library}, or name the launcher's library in MPI4PY_LIBMPI"
        )
    # Plain `srun` also starts tasks that are meant to be independent, so this is no error.
    if _number(_SLURM_TASKS) > 1 and not any(name in os.environ for name in _JOB_SIZES):
        message = (
            f"srun started {_number(_SLURM_TASKS)} tasks, but {library} finds no other rank, so "
            "each trains alone; to join them, give srun the --mpi= option that this library needs"
        )
        warnings.warn_explicit(message, RuntimeWarning, *user_source())


def _sign_of_other_ranks() -> str | None:
    """The environment variable, with its value, by which a launcher shows that there are others."""
    signs = [name for name in _JOB_SIZES if _number(name) > 1]
    signs += [name for name in _RANKS if _number(name) > 0]
    # PMIx does not publish the job's size, so its rank 0 needs Slurm's word for it.
    is_unsized = "PMIX_RANK" in os.environ and not any(name in os.environ for name in _JOB_SIZES)
    if is_unsized and _number(_SLURM_TASKS) > 1:
        signs.append(_SLURM_TASKS)
    return f"{signs[0]}={os.environ[signs[0]]}" if signs else None


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def rank() -> int:
    """This process's number among those that `mpiexec` started.

    Returns
    -------
    int
        From 0, which it is also without `mpiexec`.
    """
    return 0 if _world() is None else int(_world().rank)


def size() -> int:
    """How many processes `mpiexec` started.

    Returns
    -------
    int
        1 without `mpiexec`.
    """
    return 1 if _world() is None else int(_world().size)


def summed(x: Array, root: int | None = None) -> Array:
    """The sum over the ranks: on all of them, or on `root` with zeros on the others."""
    if not _is_shared(f"the sum at {root}", x, root):
        return x
    result = np.zeros(x.shape, x.dtype)
    for given, total in zip(_messages(np.ascontiguousarray(x)), _messages(result), strict=True):
        if root is None:
            _world().Allreduce(given, total)
        else:
            _world().Reduce(given, total, root=root)
    return result


def from_root(x: Array, root: int) -> Array:
    """The value that `root` has."""
    if not _is_shared(f"the value of {root}", x, root):
        return x
    result = np.array(x, order="C")
    for message in _messages(result):
        _world().Bcast(message.view("uint8"), root=root)
    return result


def _messages(array: Array) -> list[Array]:
    """Views of a contiguous array, which cover it in order and are each short enough to send."""
    flat, count = array.reshape(-1), _MAX_MESSAGE_BYTES // array.itemsize
    return [flat[start : start + count] for start in range(0, flat.size, count)]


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
