"""`tp.gradients`."""

from collections.abc import Iterable
from typing import Any

from tensorplay.arrays.arguments import converted
from tensorplay.arrays.elementwise import conj
from tensorplay.autograd.cotangent import Cotangent
from tensorplay.autograd.sweep import sweep
from tensorplay.graph.building import builds_nodes, current_graph
from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.graph import require_visible
from tensorplay.graph.scope import changed_scope, current_scope
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.aggregations import Aggregation, find_aggregation
from tensorplay.registry.apply import as_tensor
from tensorplay.registry.request import current_request

_UNCONNECTED = ("none", "zero", "raise")


@builds_nodes
def gradients(
    ys: Tensor | Iterable[Tensor],
    xs: Tensor | Iterable[Tensor],
    grad_ys: Any = None,
    *,
    aggregation: str | Aggregation = "add_n",
    stop_gradients: Tensor | Iterable[Tensor] = (),
    unconnected: str = "none",
) -> list[Any]:
    """Add nodes for the gradient of the sum of `ys`, and return it for each of `xs`.

    Parameters
    ----------
    ys, xs
        A tensor or several. An x may be any tensor, and its gradient has its shape and type.
        For a complex x it is dL/dRe + i dL/dIm.
    grad_ys
        The weight of each element of each y, by default 1.
    aggregation
        How the terms that reach one tensor are summed: "add_n" in one node, "accumulate_n" one at
        a time for low memory, a registered name, or a function of the list of terms.
    stop_gradients
        Tensors to treat as independent inputs: nothing passes behind them.
    unconnected
        For an x that no y depends on differentiably: "none" gives None, "zero" gives zeros, and
        "raise" raises.
    """
    if not (isinstance(unconnected, str) and unconnected in _UNCONNECTED):
        raise ArgumentError(f"unconnected must be one of {_UNCONNECTED}, not {unconnected!r}")
    aggregate = find_aggregation(aggregation)
    outputs, inputs = _tensors(ys, "ys"), _tensors(xs, "xs")
    stops = set(_tensors(stop_gradients, "stop_gradients"))
    weights = _weights(grad_ys, outputs, isinstance(ys, Tensor))
    seeds = [(y, _seed(y, weight)) for y, weight in zip(outputs, weights, strict=True)]
    cotangents = sweep([(y, s) for y, s in seeds if s is not None], inputs, aggregate, stops)
    return [
        _missing(x, unconnected) if cotangent is None else _converted(cotangent.value)
        for x, cotangent in zip(inputs, cotangents, strict=True)
    ]


def _converted(gradient: Tensor) -> Tensor:
    """A gradient between the user's convention and the sweep's, in which a rule already works."""
    return gradient if current_request.get(None) else conj(gradient)


def _tensors(given: Any, what: str) -> list[Tensor]:
    is_several = isinstance(given, Iterable) and not isinstance(given, Tensor | str)
    items = list(given) if is_several else [given]
    for item in items:
        if not isinstance(item, Tensor):
            raise ArgumentTypeError(f"{what} must be a tensor or a list of tensors, not {item!r}")
        require_visible(as_tensor(item), current_graph())
    return items


def _weights(grad_ys: Any, ys: list[Tensor], is_single: bool) -> list[Any]:
    if grad_ys is None:
        return [None] * len(ys)
    weights = list(grad_ys) if isinstance(grad_ys, list | tuple) else [grad_ys]
    if len(weights) != len(ys):
        advice = "; wrap a list of numbers in np.array" if is_single else ""
        raise ArgumentError(f"there are {len(weights)} grad_ys for {len(ys)} ys{advice}")
    return weights


def _seed(y: Tensor, weight: Any) -> Cotangent | None:
    if not is_inexact(y.dtype):
        return None
    prefix = f"{current_scope.get().prefix}gradients/"
    with changed_scope(prefix=prefix, device=y.node.device, gradient_of=y.node):
        if weight is None:
            return Cotangent(ops.filled_like(y, 1))
        seed = ops.shaped_like(converted(weight, y.dtype), y, f"the grad_ys entry for {y.name!r}")
        return Cotangent(_converted(seed))


def _missing(x: Tensor, unconnected: str) -> Tensor | None:
    if unconnected == "raise":
        cause = "no y depends on it differentiably" if is_inexact(x.dtype) else f"it is {x.dtype}"
        raise ArgumentError(
            f"{x.name!r} (built at {x.node.source}) has no gradient: {cause}; "
            "pass unconnected='zero' or 'none' if that is expected"
        )
    return ops.filled_like(x, 0) if unconnected == "zero" else None
