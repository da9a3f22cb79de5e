"""Data-parallel training over MPI. Started without `mpiexec`, a script is the only rank."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from tensorplay import arrays
from tensorplay.arrays.variables import Variables, variables_of
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes, current_graph
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.optim.base import Optimizer, Step, Trainer
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor
from tensorplay.registry.mpi import rank, size

__all__ = [
    "DataParallel",
    "all_reduce",
    "average_gradients",
    "broadcast",
    "broadcast_variables",
    "rank",
    "size",
]

_BUCKET_BYTES = 2**22

# From here on, this rank's failure or early end is noticed by the others.
rank()


@builds_nodes
def all_reduce(x: ArrayLike, op: Literal["sum", "mean"] = "sum") -> Tensor:
    """Combine a tensor over the ranks. Each rank must make the same run.

    Parameters
    ----------
    x
        This rank's value, of the same shape and type on all.
    op
        "sum" or "mean".

    Returns
    -------
    Tensor
        The same on every rank. Its gradient is the same reduction of the ranks' gradients.
    """
    if op not in ("sum", "mean"):
        raise ArgumentError(f"op must be 'sum' or 'mean', not {op!r}")
    total = ops.all_reduce(as_tensor(x))
    return total if op == "sum" else total / size()


@builds_nodes
def broadcast(x: ArrayLike, root: int = 0) -> Tensor:
    """Give every rank the value that one has. Each rank must make the same run.

    Parameters
    ----------
    x
        This rank's value, of the same shape and type on all.
    root
        The rank whose value is sent.

    Returns
    -------
    Tensor
        The root's x. Its gradient is the sum of the ranks' gradients on the root, and 0 elsewhere.
    """
    if not 0 <= as_integer(root, "root") < size():
        raise ArgumentError(f"there is no rank {root} among {size()}")
    return ops.broadcast(as_tensor(x), root=root)


@builds_nodes
def broadcast_variables(variables: Variables | None = None, root: int = 0) -> Tensor:
    """Give variables, on every rank, the values that they have on one.

    Parameters
    ----------
    variables
        A variable, a list, or a module for its trainable ones. By default all in the graph so far.
    root
        The rank whose values are sent.

    Returns
    -------
    Tensor
        A fetch that makes the assignments, and gives None. Each rank must run it.
    """
    chosen = variables_of(current_graph().variables if variables is None else variables)
    return arrays.group([variable.assign(broadcast(variable, root)) for variable in chosen])


@builds_nodes
def average_gradients(
    grads: Sequence[ArrayLike], bucket_bytes: int = _BUCKET_BYTES
) -> list[Tensor]:
    """Each gradient's mean over the ranks.

    Parameters
    ----------
    grads
        This rank's gradients, built in the same order on all.
    bucket_bytes
        Small gradients are joined into messages of up to this size.

    Returns
    -------
    list
        The means, in the order of `grads`.
    """
    if as_integer(bucket_bytes, "bucket_bytes") < 1:
        raise ArgumentError(f"bucket_bytes must be at least 1, not {bucket_bytes}")
    tensors = list(map(as_tensor, grads))
    if size() == 1:
        return tensors
    means: dict[Tensor, Tensor] = {}
    for bucket in _buckets(tensors, bucket_bytes):
        mean = all_reduce(arrays.concat(list(map(arrays.ravel, bucket))), "mean")
        start: Any = 0
        for grad in bucket:
            count = ops.product(ops.shape_of(grad))
            means[grad] = ops.slice_along(mean, 0, start, count).reshape(ops.shape_of(grad))
            start = start + count
    return [means[grad] for grad in tensors]


class DataParallel(Trainer):
    """An optimiser whose gradients are averaged over the ranks before it applies them.

    Parameters
    ----------
    optimizer
        One of `tp.optim`'s. Its `clip_norm` bounds the averaged gradients.
    bucket_bytes
        As for `average_gradients`.
    """

    def __init__(self, optimizer: Optimizer, *, bucket_bytes: int = _BUCKET_BYTES) -> None:
        if not isinstance(optimizer, Optimizer):
            raise ArgumentTypeError(f"expected one of tp.optim's optimisers, not {optimizer!r}")
        self.optimizer, self.bucket_bytes = optimizer, bucket_bytes

    def _step(self, grads: dict[Any, Tensor], roots: Sequence[Tensor], name: str | None) -> Step:
        means = average_gradients(list(grads.values()), self.bucket_bytes)
        return self.optimizer._step(dict(zip(grads, means, strict=True)), roots, name)


def _buckets(grads: Iterable[Tensor], limit: int) -> Iterator[list[Tensor]]:
    """In the order in which they were built, so that each can be freed once it is sent."""
    bucket: list[Tensor] = []
    used = 0
    for grad in sorted(set(grads), key=lambda x: (x.node.serial, x.position)):
        count = limit if grad.size is None else grad.size * grad.dtype.itemsize
        if bucket and (used + count > limit or grad.dtype != bucket[0].dtype):
            yield bucket
            bucket, used = [], 0
        bucket.append(grad)
        used += count
    if bucket:
        yield bucket
