"""Branches and loops whose bodies are Python functions of tensors.

Each function is called while the graph is built, and not once for each trip. It may close over
tensors, and what it takes and returns may nest in lists, tuples, dicts and dataclasses.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, overload

import numpy as np

from tensorplay.arrays.arguments import as_size
from tensorplay.graph.aliases import ArrayLike, Leaf, Nested, SizeLike, TensorNest
from tensorplay.graph.building import builds_nodes, current_graph
from tensorplay.graph.dtypes import BOOL, FLOAT64, INT64, DType, is_inexact, real_dtype
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.graph import next_number
from tensorplay.graph.nesting import Structure, flatten, leaves_like, unflatten
from tensorplay.graph.node import Subgraph
from tensorplay.graph.scope import changed_scope, current_scope
from tensorplay.graph.subgraphs import call_in_place, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type
from tensorplay.registry.attributes import Size
from tensorplay.registry.promotion import is_weak, promoted
from tensorplay.registry.table import checked_callable
from tensorplay.registry.views import (
    Step,
    build_cond,
    build_scan,
    build_while_loop,
    join_while_carries,
    split_while_carries,
    trace_step,
)

__all__ = ["cond", "fori_loop", "scan", "switch", "while_loop"]


@overload
def cond(
    pred: ArrayLike, true_fn: Callable[..., Leaf], false_fn: Callable[..., Leaf], *operands: Nested
) -> Tensor: ...
@overload
def cond(
    pred: ArrayLike,
    true_fn: Callable[..., TensorNest],
    false_fn: Callable[..., TensorNest],
    *operands: Nested,
) -> TensorNest: ...
@overload
def cond(
    pred: ArrayLike,
    true_fn: Callable[..., Nested],
    false_fn: Callable[..., Nested],
    *operands: Nested,
) -> Nested: ...
@builds_nodes
def cond(
    pred: ArrayLike,
    true_fn: Callable[..., Nested],
    false_fn: Callable[..., Nested],
    *operands: Nested,
) -> Nested:
    """`true_fn(*operands)` if `pred` holds, else `false_fn(*operands)`. Only that branch runs.

    Both functions are called once, while the graph is built. They may close over tensors.

    Parameters
    ----------
    pred
        A scalar. To choose element by element, use `where`.
    true_fn, false_fn
        Functions that return the same nesting, shapes and types.
    *operands
        What each is called with.

    Returns
    -------
    Tensor, or nested tensors
        What the chosen branch returns. Its gradient is that branch's, and `pred` has none.

    Examples
    --------
    >>> x = tp.placeholder("float64", ())
    >>> tp.cond(x > 0, tp.sqrt, tp.negative, x).eval({x: 9})
    array(3.)
    """
    predicate = _predicate(pred)
    bodies, structure = _trace_branches([true_fn, false_fn], operands)
    return unflatten(structure, build_cond(predicate, *bodies) if bodies[0].results else [])


@overload
def switch(
    index: ArrayLike, branches: Sequence[Callable[..., Leaf]], *operands: Nested
) -> Tensor: ...
@overload
def switch(
    index: ArrayLike, branches: Sequence[Callable[..., TensorNest]], *operands: Nested
) -> TensorNest: ...
@overload
def switch(
    index: ArrayLike, branches: Sequence[Callable[..., Nested]], *operands: Nested
) -> Nested: ...
@builds_nodes
def switch(
    index: ArrayLike, branches: Sequence[Callable[..., Nested]], *operands: Nested
) -> Nested:
    """`branches[index](*operands)`. Only that branch runs.

    Parameters
    ----------
    index
        A scalar integer. One below 0 takes the first branch, and one past the end the last.
    branches
        Functions that all return the same nesting, shapes and types.
    *operands
        What each branch is called with.

    Returns
    -------
    Tensor, or nested tensors
        What the chosen branch returns. Its gradient is that branch's.

    Examples
    --------
    >>> tp.switch(1, [tp.sqrt, tp.square, tp.negative], tp.constant(4.0)).eval()
    array(16.)
    """
    chosen = _integer_scalar(index, "the index")
    if not (isinstance(branches, Sequence) and branches):
        raise ArgumentTypeError("branches must be a list of one or more functions")
    bodies, structure = _trace_branches(branches, operands)

    def among(first: int, end: int) -> Sequence[Tensor]:
        """A binary search, whose comparisons also clamp the index."""
        if end - first == 1:
            return call_in_place(bodies[first])
        middle = (first + end) // 2
        halves = trace(lambda: among(first, middle), []), trace(lambda: among(middle, end), [])
        return build_cond(chosen < middle, *halves)

    return unflatten(structure, among(0, len(bodies)) if bodies[0].results else [])


def _trace_branches(
    functions: Sequence[Callable[..., Any]], operands: Sequence[Any]
) -> tuple[list[Subgraph], Structure]:
    """A body for each function, and how their results nest."""
    leaves, operand_structure = flatten(operands)
    arguments = unflatten(operand_structure, (x if is_weak(x) else as_tensor(x) for x in leaves))
    structures: list[Structure] = []
    returned: list[list[Any]] = []

    def branch(function: Callable[..., Any]) -> list[Tensor]:
        result = checked_callable(function, "a branch")(*arguments)
        structures.append(flatten(result)[1])
        found = leaves_like(structures[0], result)
        if found is None:
            raise ArgumentTypeError("the branches must return results that are nested alike")
        returned.append(found)
        return [as_tensor(leaf) for leaf in found if not is_weak(leaf)]

    bodies = [trace(partial(branch, function), []) for function in functions]
    return _with_numbers(bodies, returned), structures[0]


def _with_numbers(bodies: Sequence[Subgraph], returned: Sequence[Sequence[Any]]) -> list[Subgraph]:
    """The branches with the Python numbers that they returned, typed as the others are."""
    columns = []
    for body, leaves in zip(bodies, returned, strict=True):
        tensors = iter(body.results)
        columns.append([leaf if is_weak(leaf) else next(tensors) for leaf in leaves])
    dtypes = [
        promoted([type(item) if is_weak(item) else item.dtype for item in row])
        for row in zip(*columns, strict=True)
    ]
    completed = []
    for body, column in zip(bodies, columns, strict=True):
        results = [as_type(x, t) if is_weak(x) else x for x, t in zip(column, dtypes, strict=True)]
        numbers = [result for result, x in zip(results, column, strict=True) if is_weak(x)]
        completed.append(Subgraph(body.nodes, (), (*body.captures, *numbers), tuple(results)))
    return completed


@overload
def while_loop(
    cond_fn: Callable[[Nested], ArrayLike], body_fn: Callable[[Nested], Nested], init: Leaf
) -> Tensor: ...
@overload
def while_loop(
    cond_fn: Callable[[Nested], ArrayLike],
    body_fn: Callable[[TensorNest], TensorNest],
    init: TensorNest,
) -> TensorNest: ...
@overload
def while_loop(
    cond_fn: Callable[[Nested], ArrayLike], body_fn: Callable[[Nested], Nested], init: object
) -> Nested: ...
@builds_nodes
def while_loop(
    cond_fn: Callable[[Nested], ArrayLike], body_fn: Callable[[Nested], Nested], init: Nested
) -> Nested:
    """Repeat `carry = body_fn(carry)` while `cond_fn(carry)` holds.

    The functions are called while the graph is built, and not for each trip. They may close over
    tensors.

    Parameters
    ----------
    cond_fn
        Gives a scalar from the carry.
    body_fn
        Gives the next carry, with the same nesting, shapes and types.
    init
        The first carry, which may nest in lists, tuples, dicts and dataclasses.

    Returns
    -------
    Tensor, or nested tensors
        The last carry. Its gradient is that of the trips that were made, whose number counts as a
        constant.

    Examples
    --------
    >>> tp.while_loop(lambda x: x < 100, lambda x: 2 * x, 3).eval()
    array(192)
    """
    checked_callable(cond_fn, "the condition")
    checked_callable(body_fn, "the body")
    starts, structure = flatten(init)

    def step(carries: Sequence[Tensor], _: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        trips, _condition, carry = split_while_carries(carries)
        with _in_trip(trips):
            following = _next_carries(carry, structure, body_fn(unflatten(structure, carry)))
            condition = _predicate(cond_fn(unflatten(structure, following)))
        return join_while_carries(trips + 1, condition, following), []

    # The first condition is computed from the carries, whose types only tracing the body tells.
    typed, body = _trace_loop(step, join_while_carries(np.int64(0), np.True_, starts), [])
    trips, stand_in, initial = split_while_carries(typed)
    stand_in.graph._forget([stand_in.node])
    condition = _predicate(cond_fn(unflatten(structure, initial)))
    number = next_number(current_graph(), "loop")
    loop = build_while_loop(body, join_while_carries(trips, condition, initial), number)
    *_, own = split_while_carries(loop.carries)
    return unflatten(structure, [carry.output for carry in own])


@overload
def scan(
    fn: Callable[[Nested, Nested], tuple[Nested, Nested]],
    init: Leaf,
    xs: Nested = None,
    *,
    length: SizeLike | None = None,
    reverse: bool = False,
) -> tuple[Tensor, Nested]: ...
@overload
def scan(
    fn: Callable[[TensorNest, Nested], tuple[TensorNest, Nested]],
    init: TensorNest,
    xs: Nested = None,
    *,
    length: SizeLike | None = None,
    reverse: bool = False,
) -> tuple[TensorNest, Nested]: ...
@overload
def scan(
    fn: Callable[[Nested, Nested], tuple[Nested, Nested]],
    init: object,
    xs: Nested = None,
    *,
    length: SizeLike | None = None,
    reverse: bool = False,
) -> tuple[Nested, Nested]: ...
@builds_nodes
def scan(
    fn: Callable[[Nested, Nested], tuple[Nested, Nested]],
    init: Nested,
    xs: Nested = None,
    *,
    length: SizeLike | None = None,
    reverse: bool = False,
) -> tuple[Nested, Nested]:
    """Loop `carry, y = fn(carry, x)` over the rows of `xs`.

    The function is called while the graph is built, and not for each trip. It may close over
    tensors. A gradient stores the carry of every trip.

    Parameters
    ----------
    fn
        Gives the next carry, with the same nesting, shapes and types, and a y, which may be None.
    init
        The first carry, which may nest in lists, tuples, dicts and dataclasses.
    xs
        A tensor, or nested tensors of one length. Each trip gets a row of each.
    length
        The number of trips, which is needed if there is no `xs`.
    reverse
        Whether to go from the last row to the first. Each y still lands in the place of its row.

    Returns
    -------
    tuple
        The last carry, and all the y stacked along a new first axis.

    Examples
    --------
    >>> total, before = tp.scan(lambda carry, x: (carry + x, carry), 0, tp.arange(1, 5))
    >>> tp.Session().run([total, before])
    [array(10), array([0, 1, 3, 6])]
    """
    checked_callable(fn, "the body")
    starts, carry_structure = flatten(init)
    leaves, x_structure = flatten(xs)
    sequences = [as_tensor(leaf) for leaf in leaves]
    rows = _length(sequences, length)
    y_structures: list[Structure] = []

    def step(carries: Sequence[Tensor], row: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        trips, *carry = carries
        with _in_trip(trips):
            returned = fn(unflatten(carry_structure, carry), unflatten(x_structure, row))
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise ArgumentTypeError("the body must return (carry, y); y may be None")
        outputs, structure = flatten(returned[1])
        y_structures.append(structure)
        following = _next_carries(carry, carry_structure, returned[0])
        return [trips + 1, *following], list(map(as_tensor, outputs))

    initial, body = _trace_loop(step, [np.int64(0), *starts], sequences)
    loop = build_scan(body, initial, sequences, rows, reverse=bool(reverse))
    _trips, *last = (carry.output for carry in loop.carries)
    stacked = [stack.output for stack in loop.own_stacks]
    return unflatten(carry_structure, last), unflatten(y_structures[-1], stacked)


@overload
def fori_loop(
    lower: Tensor | int, upper: Tensor | int, body: Callable[[Tensor, Nested], Nested], init: Leaf
) -> Tensor: ...
@overload
def fori_loop(
    lower: Tensor | int,
    upper: Tensor | int,
    body: Callable[[Tensor, TensorNest], TensorNest],
    init: TensorNest,
) -> TensorNest: ...
@overload
def fori_loop(
    lower: Tensor | int, upper: Tensor | int, body: Callable[[Tensor, Nested], Nested], init: object
) -> Nested: ...
@builds_nodes
def fori_loop(
    lower: Tensor | int, upper: Tensor | int, body: Callable[[Tensor, Nested], Nested], init: Nested
) -> Nested:
    """Repeat `carry = body(i, carry)` for each i in `range(lower, upper)`.

    Parameters
    ----------
    lower, upper
        Scalar integers. With numbers the loop is a `scan`, and with a tensor a `while_loop`.
    body
        It gets i as a tensor of the bounds' type, and returns a carry like the one that it got.
    init
        The first carry, which may nest.

    Returns
    -------
    Tensor, or nested tensors
        The last carry, which is `init` if `upper <= lower`. Its gradient is that of the trips that
        were made.

    Examples
    --------
    >>> tp.fori_loop(1, 6, lambda i, product: product * i, 1).eval()
    array(120)
    """
    checked_callable(body, "the body")
    bounds = [x if type(x) is int else _integer_scalar(x, "a bound") for x in (lower, upper)]
    dtype = promoted([int if isinstance(x, int) else x.dtype for x in bounds])
    first, end = (as_type(x, dtype if dtype.kind in "iu" else INT64) for x in bounds)

    def step(state: tuple[Tensor, Any]) -> tuple[Tensor, Any]:
        return state[0] + 1, body(*state)

    if isinstance(lower, Tensor) or isinstance(upper, Tensor):
        return while_loop(lambda state: state[0] < end, step, (first, init))[1]
    trips = max(int(upper) - int(lower), 0)
    return scan(lambda state, _: (step(state), None), (first, init), length=trips)[0][1]


def _integer_scalar(value: ArrayLike, what: str) -> Tensor:
    tensor = as_tensor(value)
    if tensor.dtype.kind not in "biu":
        raise ArgumentTypeError(f"{what} must be an integer, not {tensor.dtype}")
    if tensor.ndim:
        raise ShapeError(f"{what} must be a scalar, not of shape {tensor.shape}; see tp.vmap")
    return as_type(tensor, INT64) if tensor.dtype == BOOL else tensor


def _in_trip(trips: Tensor) -> AbstractContextManager[None]:
    """Tell random draws the iteration. The counter is a carry, so the gradient draws the same."""
    return changed_scope(trips=(*current_scope.get().trips, trips))


def _predicate(value: ArrayLike) -> Tensor:
    tensor = as_tensor(value)
    if tensor.ndim:
        raise ShapeError(
            f"a condition must be a scalar, not of shape {tensor.shape}; reduce it with tp.any or "
            "tp.all, or choose element by element with tp.where"
        )
    return as_type(tensor, BOOL)


def _next_carries(before: Sequence[Tensor], structure: Structure, returned: Any) -> list[Tensor]:
    leaves = leaves_like(structure, returned)
    if leaves is None:
        raise ArgumentTypeError("the body must return a carry that is nested as `init` is")
    return [
        as_type(leaf, promoted([old.dtype, type(leaf)])) if is_weak(leaf) else as_tensor(leaf)
        for old, leaf in zip(before, leaves, strict=True)
    ]


def _trace_loop(
    step: Step, starts: Sequence[Any], sequences: Sequence[Tensor]
) -> tuple[list[Tensor], Subgraph]:
    """The first carries, and the body traced with them.

    A Python number in `starts` is weak. A float has the precision of the other carries and the
    sequences; and if the body returns another type for it, it takes that and is traced again.
    """
    strong = [as_tensor(start) for start in starts if not is_weak(start)]
    specs = [tensor.spec for tensor in (*strong, *sequences)]
    floating = [real_dtype(spec.dtype) for spec in specs if is_inexact(spec.dtype)]
    precision, remaining = promoted(floating or [FLOAT64]), iter(strong)

    def first_carry(start: Any) -> Tensor:
        if not is_weak(start):
            return next(remaining)
        return as_type(
            start, INT64 if isinstance(start, int) else promoted([precision, type(start)])
        )

    carries = list(map(first_carry, starts))
    for _ in range(2 * len(starts)):
        body = trace_step(step, carries, sequences)
        changed = [i for i, carry in enumerate(carries) if carry.dtype != body.results[i].dtype]
        if not changed:
            return carries, body
        weak = [i for i in changed if _can_take(starts[i], body.results[i].dtype)]
        if not weak:
            break
        for position in weak:
            dtype = body.results[position].dtype
            became_float = carries[position].dtype.kind == "i" and dtype.kind == "f"
            carries[position] = as_type(starts[position], precision if became_float else dtype)
    before, after = carries[changed[0]].dtype, body.results[changed[0]].dtype
    raise ArgumentTypeError(
        f"a carry enters the body as {before} and leaves it as {after}; give `init` that type"
    )


def _can_take(start: Any, dtype: DType) -> bool:
    return is_weak(start) and promoted([dtype, type(start)]) == dtype


def _length(sequences: Sequence[Tensor], length: SizeLike | None) -> Size:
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
