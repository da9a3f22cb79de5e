"""Data-parallel training over MPI. Started without `mpiexec`, a script is the only rank."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tensorplay import arrays
from tensorplay.arrays.variables import variables_of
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
def all_reduce(x: Any, op: str = "sum") -> Tensor:
    """The "sum" or the "mean" of x over the ranks, on each of them."""
    if op not in ("sum", "mean"):
        raise ArgumentError(f"op must be 'sum' or 'mean', not {op!r}")
    total = ops.all_reduce(as_tensor(x))
    return total if op == "sum" else total / size()


@builds_nodes
def broadcast(x: Any, root: int = 0) -> Tensor:
    """The value that x has on the rank `root`, on each rank."""
    if not 0 <= as_integer(root, "root") < size():
        raise ArgumentError(f"there is no rank {root} among {size()}")
    return ops.broadcast(as_tensor(x), root=root)


@builds_nodes
def broadcast_variables(variables: Any = None, root: int = 0) -> Tensor:
    """A fetch that gives variables, by default all so far, the values that they have on `root`."""
    chosen = variables_of(current_graph().variables if variables is None else variables)
    return arrays.group([variable.assign(broadcast(variable, root)) for variable in chosen])


@builds_nodes
def average_gradients(grads: Sequence[Tensor], bucket_bytes: int = _BUCKET_BYTES) -> list[Tensor]:
    """Each gradient's mean over the ranks. They are sent in buckets of about `bucket_bytes`."""
    if as_integer(bucket_bytes, "bucket_bytes") < 1:
        raise ArgumentError(f"bucket_bytes must be at least 1, not {bucket_bytes}")
    grads = list(map(as_tensor, grads))
    if size() == 1:
        return grads
    means: dict[Tensor, Tensor] = {}
    for bucket in _buckets(grads, bucket_bytes):
        mean = all_reduce(arrays.concat(list(map(arrays.ravel, bucket))), "mean")
        start: Any = 0
        for grad in bucket:
            count = ops.product(ops.shape_of(grad))
            means[grad] = ops.slice_along(mean, 0, start, count).reshape(ops.shape_of(grad))
            start = start + count
    return [means[grad] for grad in grads]


class DataParallel(Trainer):
    """An optimiser whose gradients are averaged over the ranks before it applies them."""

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
