"""Loops whose bodies are Python functions of tensors."""

from collections.abc import Callable, Sequence
from typing import Any

from tensorplay.arrays.arguments import as_size
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.nesting import Structure, flatten, leaves_like, unflatten
from tensorplay.graph.node import Subgraph
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.subgraphs import trace
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type
from tensorplay.registry.attributes import Size
from tensorplay.registry.promotion import is_weak, promoted
from tensorplay.registry.table import checked_callable


@builds_nodes
def scan(
    fn: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    *,
    length: Any = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Loop `carry, y = fn(carry, x)` over the rows of `xs`; return the last carry and all the y.

    `fn` is called while the graph is built, not once for each row, and may close over tensors.
    `init`, `xs` and `y` may nest in lists, tuples and dicts, and `y` may be None. Without `xs`,
    `length` gives the number of trips. `reverse` visits the rows from the last to the first.
    """
    checked_callable(fn, "the body")
    starts, carry_structure = flatten(init)
    leaves, x_structure = flatten(xs)
    sequences = [as_tensor(leaf) for leaf in leaves]
    trips = _trips(sequences, length)
    y_structures: list[Structure] = []

    def step(*arguments: Tensor) -> list[Tensor]:
        carry, row = arguments[: len(starts)], arguments[len(starts) :]
        returned = fn(unflatten(carry_structure, carry), unflatten(x_structure, row))
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise ArgumentTypeError("the body must return (carry, y); y may be None")
        outputs, structure = flatten(returned[1])
        y_structures.append(structure)
        return [*next_carries(carry, carry_structure, returned[0]), *map(as_tensor, outputs)]

    carries, body = trace_loop(step, starts, row_specs(sequences))
    last, stacked = loop(body, carries, sequences, trips, bool(reverse))
    return unflatten(carry_structure, last), unflatten(y_structures[-1], stacked)


def loop(
    body: Subgraph,
    carries: Sequence[Tensor],
    sequences: Sequence[Tensor],
    length: Size,
    reverse: bool,
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """The last carries and the stacked outputs of a scan over `body`.

    The node's last outputs are the carries that each trip began with. The gradient reads them,
    and a run that does not need them does not store them.
    """
    count = len(carries)
    results = (*body.results, *body.parameters[:count])
    recording = Subgraph(body.nodes, body.parameters, body.captures, results)
    outputs = ops.scan_node(recording, [*carries, *sequences], count, length, reverse)
    return outputs[:count], outputs[count : len(body.results)]


def row_specs(sequences: Sequence[Tensor]) -> list[TensorSpec]:
    """The spec of one row of each sequence."""
    return [TensorSpec(sequence.shape[1:], sequence.dtype) for sequence in sequences]


def next_carries(before: Sequence[Tensor], structure: Structure, returned: Any) -> list[Tensor]:
    """The leaves of the carry that a body returned."""
    leaves = leaves_like(structure, returned)
    if leaves is None:
        raise ArgumentTypeError("the body must return a carry that is nested as `init` is")
    return [
        as_type(leaf, promoted([old.dtype, type(leaf)])) if is_weak(leaf) else as_tensor(leaf)
        for old, leaf in zip(before, leaves, strict=True)
    ]


def trace_loop(
    step: Callable[..., Sequence[Tensor]], starts: Sequence[Any], others: Sequence[TensorSpec]
) -> tuple[list[Tensor], Subgraph]:
    """The first carries, and the body traced with them.

    A Python number in `starts` is weak: if the body returns another type for it, it takes that
    type and the body is traced again.
    """
    carries = [as_tensor(start) for start in starts]
    for _ in range(len(starts) + 1):
        body = trace(step, [*(carry.spec for carry in carries), *others])
        changed = [i for i, carry in enumerate(carries) if carry.dtype != body.results[i].dtype]
        if not changed:
            return carries, body
        weak = [i for i in changed if _can_take(starts[i], body.results[i])]
        if not weak:
            break
        for position in weak:
            carries[position] = as_type(starts[position], body.results[position].dtype)
    before, after = carries[changed[0]].dtype, body.results[changed[0]].dtype
    raise ArgumentTypeError(
        f"a carry enters the body as {before} and leaves it as {after}; give `init` that type"
    )


def _can_take(start: Any, result: Tensor) -> bool:
    return is_weak(start) and promoted([result.dtype, type(start)]) == result.dtype


def _trips(sequences: Sequence[Tensor], length: Any) -> Size:
    if any(sequence.ndim == 0 for sequence in sequences):
        raise ShapeError("every sequence needs a first axis to loop over; pass arrays, not lists")
    if length is not None:
        trips = as_size(length)
        if isinstance(trips, int) and trips < 0:
            raise ArgumentError(f"the length cannot be negative, as {trips} is")
        return trips
    if not sequences:
        raise ArgumentError("give `xs` to loop over, or a `length`")
    known = [sequence for sequence in sequences if isinstance(sequence.shape[0], int)]
    return ops.size_of((known or sequences)[0], 0)
