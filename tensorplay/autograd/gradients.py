"""`tp.gradients`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal, TypeAlias

from tensorplay.arrays.arguments import converted
from tensorplay.arrays.elementwise import conj
from tensorplay.autograd.cotangent import Cotangent, or_zeros, uniform_gradient
from tensorplay.autograd.explain import explanation
from tensorplay.autograd.grad_mode import differentiates
from tensorplay.autograd.sweep import sweep
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import current_graph
from tensorplay.graph.dtypes import is_inexact, widened
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.graph import require_visible
from tensorplay.graph.scope import changed_scope, current_scope
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.aggregations import Aggregation, find_aggregation
from tensorplay.registry.apply import as_tensor
from tensorplay.registry.request import is_inside_rule

# One tensor or several.
Tensors: TypeAlias = Tensor | Iterable[Tensor]
# A gradient, which is None where there is none. A checker takes it for a tensor and still allows a
# test for None, so that a caller who knows that there is one need not prove it.
TensorOrNone: TypeAlias = Tensor | Any
# An array for each of some tensors, which may be bare if there is one. An entry may be None.
ForEach: TypeAlias = ArrayLike | Sequence[ArrayLike | None]

_UNCONNECTED = ("none", "zero", "raise")


@differentiates
def gradients(
    ys: Tensors,
    xs: Tensors,
    grad_ys: ForEach | None = None,
    *,
    aggregation: str | Aggregation = "add_n",
    stop_gradients: Tensors = (),
    unconnected: Literal["none", "zero", "raise"] = "none",
) -> list[TensorOrNone]:
    """Add nodes for the gradient of the sum of `ys`, and return it for each of `xs`.

    Parameters
    ----------
    ys, xs
        A tensor or several. An x may be any tensor, not only a variable or a placeholder.
    grad_ys
        For each y, a weight for each of its elements; by default 1.
    aggregation
        How the terms that reach one tensor are summed: "add_n" in one node, "accumulate_n" one at a
        time for low memory, a registered name, or a function of the list of terms.
    stop_gradients
        Tensors to treat as independent inputs: nothing passes behind them.
    unconnected
        For an x that no y depends on differentiably: "none" gives None, "zero" gives zeros, and
        "raise" raises. `tp.inspect.explain_gradient` says why there is no gradient.

    Returns
    -------
    list
        A gradient for each x, of its shape and type, or float32 for a 16-bit float. For a complex x
        it is dL/dRe + i dL/dIm. It can be differentiated again.

    Notes
    -----
    An element that `where` did not select contributes exactly 0, even if its branch is NaN.

    Examples
    --------
    >>> x = tp.constant([-1.0, 4.0])
    >>> (slope,) = tp.gradients(tp.where(x > 0, tp.sqrt(x), 0), [x])
    >>> slope.eval()
    array([0.  , 0.25])
    """
    if not (isinstance(unconnected, str) and unconnected in _UNCONNECTED):
        raise ArgumentError(f"unconnected must be one of {_UNCONNECTED}, not {unconnected!r}")
    aggregate = find_aggregation(aggregation)
    outputs, inputs = tensor_list(ys, "ys"), tensor_list(xs, "xs")
    stops = set(tensor_list(stop_gradients, "stop_gradients"))
    weights = (
        [None] * len(outputs)
        if grad_ys is None
        else one_for_each(grad_ys, outputs, "grad_ys", "ys")
    )
    seeds = [(y, _seed(y, weight)) for y, weight in zip(outputs, weights, strict=True)]
    cotangents = sweep([(y, s) for y, s in seeds if s is not None], inputs, aggregate, stops)
    found = [None if cotangent is None else _converted(cotangent.value) for cotangent in cotangents]
    if unconnected == "raise":
        require_connected(outputs, inputs, found, "unconnected='zero' or 'none'", stops)
    pairs = zip(inputs, found, strict=True)
    current_graph()._gradients += [(x, gradient) for x, gradient in pairs if gradient is not None]
    return or_zeros(found, inputs) if unconnected == "zero" else found


def require_connected(
    ys: list[Tensor],
    xs: list[Tensor],
    found: Sequence[Tensor | None],
    remedy: str,
    stops: Collection[Tensor] = (),
) -> None:
    """Raise, and say why, if a gradient that was found is None."""
    for x, gradient in zip(xs, found, strict=True):
        if gradient is None:
            raise ArgumentError(f"{explanation(ys, x, stops)}\nPass {remedy} if that is expected.")


def _converted(gradient: Tensor) -> Tensor:
    """A gradient between the user's convention and the sweep's, in which a rule already works."""
    return gradient if is_inside_rule() else conj(gradient)


def tensor_list(given: Any, what: str) -> list[Tensor]:
    """An argument that is a tensor, or several."""
    is_several = isinstance(given, Iterable) and not isinstance(given, Tensor | str)
    items = list(given) if is_several else [given]
    for item in items:
        if not isinstance(item, Tensor):
            raise ArgumentTypeError(f"{what} must be a tensor or a list of tensors, not {item!r}")
        require_visible(as_tensor(item), current_graph())
    return items


def one_for_each(given: Any, tensors: list[Tensor], what: str, of_what: str) -> list[Any]:
    """An argument that has an entry for each of `tensors`, and may be bare if there is one."""
    entries = list(given) if isinstance(given, list | tuple) else [given]
    if len(entries) != len(tensors):
        advice = "; wrap a list of numbers in np.array" if len(tensors) == 1 else ""
        raise ArgumentError(f"there are {len(entries)} {what} for {len(tensors)} {of_what}{advice}")
    return entries


def _seed(y: Tensor, weight: Any) -> Cotangent | None:
    if not is_inexact(y.dtype):
        return None
    prefix = f"{current_scope.get().prefix}gradients/"
    with changed_scope(prefix=prefix, device=y.node.device, gradient_of=y.node):
        if weight is None:
            return Cotangent(uniform_gradient(y, 1))
        seed = ops.shaped_like(
            converted(weight, widened(y.dtype)), y, f"the grad_ys entry for {y.name!r}"
        )
        return Cotangent(_converted(seed))
