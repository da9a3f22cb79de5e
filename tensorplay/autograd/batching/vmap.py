"""`tp.vmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tensorplay.arrays.arguments import is_array
from tensorplay.arrays.manipulation import moveaxis
from tensorplay.autograd.batching.batcher import Batcher
from tensorplay.autograd.batching.rows import is_batched, with_rows
from tensorplay.autograd.closures import wrapping
from tensorplay.graph.aliases import Nested
from tensorplay.graph.errors import ArgumentError, ShapeError
from tensorplay.graph.keywords import advises_spelling
from tensorplay.graph.nesting import KeepWhole, attributes_of, flatten, is_record, mapped, unflatten
from tensorplay.graph.scope import changed_scope, current_scope
from tensorplay.graph.shapes import as_axis, may_be_equal, must_match
from tensorplay.graph.subgraphs import call_in_place, trace_nested
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor
from tensorplay.registry.attributes import Size
from tensorplay.registry.table import checked_callable
from tensorplay.registry.views import row_specs

Result = TypeVar("Result")


@advises_spelling
def vmap(
    fn: Callable[..., Result], in_axes: Nested = 0, out_axes: Nested = 0
) -> Callable[..., Result]:
    """`fn` applied to each row of its arguments, as batched nodes and not as a loop.

    Parameters
    ----------
    fn
        A function of tensors, written for one row. Each row makes its own random draws. It cannot
        assign a variable.
    in_axes
        The axis to map over: an int for all positional arguments, or a tuple with an entry for
        each. None shares an argument among the rows, as keyword arguments are. An entry may nest as
        its argument does.
    out_axes
        Where the rows go in each result, given in the same way.

    Returns
    -------
    callable
        It takes tensors or arrays, and gives tensors, nested as `fn`'s results are.

    Examples
    --------
    >>> matrix = np.array([[1.0, 2.0], [3.0, 4.0]])
    >>> tp.vmap(tp.dot, in_axes=(0, None))(matrix, np.array([1.0, 1.0])).eval()
    array([3., 7.])
    """
    checked_callable(fn, "what is mapped")

    @wrapping(fn, "vmap")
    def vectorised(*args: Any, **kwargs: Any) -> Any:
        parts, outer = flatten(args, is_record)
        part_axes = _for_each_leaf(in_axes, args, "in_axes", is_record)
        # A dataclass that the rows share is passed as it is, like any other object.
        whole = {i: x for i, x in enumerate(parts) if is_record(x) and part_axes[i] is None}
        opened = [None if i in whole else x for i, x in enumerate(parts)]
        leaves, structure = flatten(opened)
        leaves = [as_tensor(leaf) if is_array(leaf) else leaf for leaf in leaves]
        axes = _for_each_leaf(part_axes, opened, "in_axes")
        fronted = {i: _to_front(leaves[i], axis) for i, axis in enumerate(axes) if axis is not None}
        size, batches = _with_equal_rows(list(fronted.values()))

        def one_row(number: Tensor, *row: Tensor) -> Any:
            given = dict(enumerate(leaves)) | dict(zip(fronted, row, strict=True))
            own = [whole.get(i, x) for i, x in enumerate(unflatten(structure, given.values()))]
            # To a random draw, the number of the row is like that of a loop's trip.
            with changed_scope(trips=(*current_scope.get().trips, number)):
                return mapped(as_tensor, fn(*unflatten(outer, own), **kwargs))

        batches = [ops.iota(shape=(size,)), *batches]
        body, returned = trace_nested(one_row, row_specs(batches))
        results = call_in_place(body, batches, Batcher(size))
        places = _for_each_leaf(out_axes, unflatten(returned, results), "out_axes")
        triples = zip(results, body.results, places, strict=True)
        return unflatten(returned, [_placed(*triple, size) for triple in triples])

    return vectorised


def _for_each_leaf(axes: Any, nested: Any, what: str, keep_whole: KeepWhole = None) -> list[Any]:
    if is_record(axes) and type(axes) is type(nested) and keep_whole is None:
        axes, nested = attributes_of(axes), attributes_of(nested)
    if not isinstance(axes, list | tuple | dict):
        return [axes] * len(flatten(nested, keep_whole)[0])
    if isinstance(axes, dict) and isinstance(nested, dict) and set(axes) == set(nested):
        pairs = [(axes[key], item) for key, item in nested.items()]
    elif (
        not isinstance(axes, dict) and isinstance(nested, list | tuple) and len(axes) == len(nested)
    ):
        pairs = list(zip(axes, nested, strict=True))
    else:
        found = f"{len(nested)} items" if isinstance(nested, list | tuple | dict) else "one tensor"
        raise ArgumentError(f"{what} has {axes!r} for {found}; give an int or None for each")
    return [axis for pair in pairs for axis in _for_each_leaf(*pair, what, keep_whole)]


def _to_front(value: Any, axis: Any) -> Tensor:
    if not (isinstance(value, Tensor) and value.ndim):
        raise ShapeError(
            f"{value!r} has no axis to map over; pass arrays and not lists, and give in_axes=None "
            "for what the rows share"
        )
    return moveaxis(value, axis, 0) if as_axis(axis, value.ndim) else value


def _with_equal_rows(batches: Sequence[Tensor]) -> tuple[Size, list[Tensor]]:
    """The number of rows, and the batches, checked so that one row cannot broadcast to many."""
    if not batches:
        raise ArgumentError("nothing is mapped over; at least one of in_axes must be an int")
    model = min(batches, key=lambda batch: not isinstance(batch.shape[0], int))
    if not all(may_be_equal(batch.shape[0], model.shape[0]) for batch in batches):
        sizes = ", ".join(str(batch.shape[0]) for batch in batches)
        raise ShapeError(f"the mapped axes must have one size, not {sizes}")
    size, what = ops.size_of(model, 0), "a mapped argument, with its mapped axis first,"
    return size, [
        batch
        if batch is model or must_match(batch.shape[:1], model.shape[:1])
        else ops.ensure_shape(batch, shape=(size, *ops.shape_of(batch)[1:]), what=what)
        for batch in batches
    ]


def _placed(new: Tensor, old: Tensor, axis: Any, size: Size) -> Tensor:
    if axis is None:
        if is_batched(new, old):
            raise ArgumentError("a result differs from row to row, so its out_axes cannot be None")
        return new
    whole = with_rows(new, old, size)
    return moveaxis(whole, 0, axis) if as_axis(axis, whole.ndim) else whole
