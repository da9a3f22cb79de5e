"""Applying a function to slices. It is traced once and batched by `vmap`, not called in a loop."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence

from tensorplay import arrays
from tensorplay.arrays.arguments import broadcast_sizes
from tensorplay.autograd.batching.vmap import vmap
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import BOOL
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.shapes import as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor
from tensorplay.registry.attributes import Size
from tensorplay.registry.table import checked_callable

__all__ = ["apply_along_axis", "apply_over_axes", "vectorize"]

_CORE = r"\((?:\w+(?:,\w+)*)?\)"


@builds_nodes
def apply_along_axis(
    func1d: Callable[..., ArrayLike], axis: int, arr: ArrayLike, *args: object, **kwargs: object
) -> Tensor:
    """A function of a vector, applied to each line along an axis.

    Parameters
    ----------
    func1d
        Takes a vector, and returns one tensor.
    axis
        The axis of the lines.
    arr
        A tensor.
    *args, **kwargs
        Passed on to the function.

    Returns
    -------
    Tensor
        With the axes of the function's result in place of that axis.

    Examples
    --------
    >>> tp.apply_along_axis(lambda row: row[-1] - row[0], 1, [[1, 2, 4], [0, 5, 9]]).eval()
    array([3, 9])
    """
    checked_callable(func1d, "func1d")
    arr = as_tensor(arr)
    axis, lines = as_axis(axis, arr.ndim), arrays.moveaxis(arr, axis, -1)
    *leading, length = ops.shape_of(lines)
    rows = ops.reshape(lines, shape=(ops.product(leading), length))
    results = vmap(lambda line: as_tensor(func1d(line, *args, **kwargs)))(rows)
    results = ops.reshape(results, shape=(*leading, *ops.shape_of(results)[1:]))
    own = range(len(leading), results.ndim)
    return arrays.moveaxis(results, own, range(axis, axis + len(own)))


@builds_nodes
def apply_over_axes(
    func: Callable[[Tensor, int], ArrayLike], a: ArrayLike, axes: int | Sequence[int]
) -> Tensor:
    """A reduction, applied along several axes in turn.

    Parameters
    ----------
    func
        `func(x, axis)` keeps the rank of x, or drops that axis.
    a
        A tensor.
    axes
        The axes, in order.

    Returns
    -------
    Tensor
        Of the rank of `a`.
    """
    x = as_tensor(a)
    for written in axes if isinstance(axes, Iterable) else [axes]:
        axis = as_axis(written, x.ndim)
        result = as_tensor(checked_callable(func, "func")(x, axis))
        if x.ndim - result.ndim not in (0, 1):
            raise ShapeError(f"func must keep the rank or drop one axis, not give {result.shape}")
        x = result if result.ndim == x.ndim else arrays.expand_dims(result, axis)
    return x


def _core_dimensions(signature: str) -> list[list[list[str]]]:
    """The names of the dimensions of each input, and of each output."""
    text = "".join(str(signature).split())
    if not re.fullmatch(f"{_CORE}(,{_CORE})*->{_CORE}(,{_CORE})*", text):
        raise ArgumentError(f"a signature is written like '(m,n),(n)->(m)', not {signature!r}")
    return [
        [re.findall(r"\w+", core) for core in re.findall(_CORE, side)] for side in text.split("->")
    ]


def _with_core(x: Tensor, names: Sequence[str], sizes: dict[str, Size]) -> Tensor:
    """x, whose last axes must have the sizes that their names have had so far."""
    shape, start = ops.shape_of(x), x.ndim - len(names)
    if start < 0:
        raise ShapeError(f"shape {x.shape} lacks the dimensions ({', '.join(names)})")
    core = [sizes.setdefault(name, size) for name, size in zip(names, shape[start:], strict=True)]
    return ops.ensure_shape(x, shape=(*shape[:start], *core), what="by the signature, a tensor")


def _broadcast_call(
    function: Callable[..., list[Tensor]], operands: Sequence[Tensor], ranks: Sequence[int]
) -> list[Tensor]:
    """A function of operands of these ranks, mapped over their further leading axes."""
    shapes = [(ops.shape_of(x), x.ndim - rank) for x, rank in zip(operands, ranks, strict=True)]
    if not any(extra for _, extra in shapes):
        return function(*operands)
    batch = broadcast_sizes(*(ops.filled(shape[:extra], False, BOOL) for shape, extra in shapes))

    def as_rows(x: Tensor, core: Sequence[Size]) -> Tensor:
        return ops.reshape(
            ops.broadcast_to(x, shape=(*batch, *core)), shape=(ops.product(batch), *core)
        )

    rows = [
        as_rows(x, shape[extra:]) if extra else x
        for x, (shape, extra) in zip(operands, shapes, strict=True)
    ]
    results = vmap(function, tuple(0 if extra else None for _, extra in shapes))(*rows)
    return [ops.reshape(y, shape=(*batch, *ops.shape_of(y)[1:])) for y in results]


def vectorize(
    pyfunc: Callable[..., object],
    *,
    excluded: Collection[int | str] = (),
    signature: str | None = None,
) -> Callable[..., Tensor | tuple[Tensor, ...]]:
    """A function of scalars, or of tensors of fixed ranks, made to broadcast over further axes.

    Parameters
    ----------
    pyfunc
        Takes tensors, and returns one or a tuple.
    excluded
        The positions and the keywords of the arguments that are passed on as they are.
    signature
        The dimensions that the function itself takes and gives, as in "(m,n),(n)->(m)". By default,
        none.

    Returns
    -------
    callable
        Its results have the arguments' broadcast leading axes first.

    Examples
    --------
    >>> length = tp.vectorize(lambda v: tp.sqrt(v @ v), signature="(n)->()")
    >>> length([[3.0, 4.0], [5.0, 12.0]]).eval()
    array([ 5., 13.])
    """
    checked_callable(pyfunc, "pyfunc")
    inputs, outputs = (None, None) if signature is None else _core_dimensions(signature)

    @builds_nodes
    def vectorized(*args: object, **kwargs: object) -> Tensor | tuple[Tensor, ...]:
        given: dict[int | str, object] = dict([*enumerate(args), *kwargs.items()])
        keys, sizes = [key for key in given if key not in excluded], dict[str, Size]()
        cores = inputs or [[]] * len(keys)
        if len(cores) != len(keys):
            raise ArgumentTypeError(f"the signature has {len(cores)} inputs, not {len(keys)}")
        operands = [
            _with_core(as_tensor(given[key]), core, sizes)
            for key, core in zip(keys, cores, strict=True)
        ]

        def once(*values: Tensor) -> list[Tensor]:
            call = given | dict(zip(keys, values, strict=True))
            result = pyfunc(
                *(call[i] for i in range(len(args))), **{key: call[key] for key in kwargs}
            )
            results = list(map(as_tensor, result if isinstance(result, tuple) else [result]))
            if [y.ndim for y in results] != list(map(len, outputs or [[]] * len(results))):
                raise ShapeError(
                    f"results of shapes {[y.shape for y in results]} do not fit the signature"
                )
            return results

        results = _broadcast_call(once, operands, list(map(len, cores)))
        if outputs:
            results = [_with_core(y, core, sizes) for y, core in zip(results, outputs, strict=True)]
        return results[0] if len(results) == 1 else tuple(results)

    return vectorized
