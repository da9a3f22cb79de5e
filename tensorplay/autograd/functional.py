"""Derivatives of functions, with PyTorch's return conventions.

`inputs` is an array or a tensor, or a tuple of them, and `func` returns a tensor or a tuple. Given
any tensor, these build nodes and return tensors. Given arrays alone, they return arrays; `func` can
then use variables only with `session=`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from tensorplay.arrays.arguments import is_array
from tensorplay.autograd import forward, jacobians
from tensorplay.autograd.compiled import (
    differentiating,
    differentiating_since,
    is_trace,
    tensors_in,
)
from tensorplay.autograd.cotangent import uniform_gradient
from tensorplay.autograd.grad_mode import differentiates
from tensorplay.autograd.gradients import gradients, one_for_each
from tensorplay.autograd.traced import as_floating, require_trained, scratch
from tensorplay.graph.aliases import ArrayLike, Nested
from tensorplay.graph.building import current_graph
from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.graph import next_serial
from tensorplay.graph.nesting import flatten
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, holds_tensors
from tensorplay.registry.table import checked_callable
from tensorplay.session import Session

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Func: TypeAlias = Callable[..., Nested]


def jacobian(
    func: Func,
    inputs: ArrayLike,
    create_graph: bool = False,
    *,
    vectorize: bool = True,
    session: Session | None = None,
) -> Nested:
    """The Jacobian of a function at a point.

    Parameters
    ----------
    func
        It takes a tensor for each input, and returns a tensor or a tuple.
    inputs
        An array or a tensor, or a tuple of them. Given any tensor, this builds nodes and returns
        tensors. Given arrays alone, it returns arrays.
    create_graph, vectorize
        Without effect, since it is always differentiable and batched.
    session
        Needed to run `func` on arrays if it uses variables.

    Returns
    -------
    Tensor, array or tuple
        Of shape `output.shape + input.shape`. With tuples, `result[i][j]` is that of output i in
        input j.

    Examples
    --------
    >>> tp.autograd.functional.jacobian(lambda x: x**2, np.array([1.0, 2.0])).tolist()
    [[2.0, 0.0], [0.0, 4.0]]
    """
    return _in_kind(_jacobian, func, inputs, None, session)


def hessian(
    func: Func,
    inputs: ArrayLike,
    create_graph: bool = False,
    *,
    vectorize: bool = True,
    session: Session | None = None,
) -> Nested:
    """The Hessian of a function at a point.

    Parameters
    ----------
    func
        It takes a real tensor for each input, and returns one real number.
    inputs, create_graph, vectorize, session
        As for `jacobian`.

    Returns
    -------
    Tensor, array or tuple
        Of shape `input.shape + input.shape`. With a tuple, `result[i][j]` is in inputs i and j.
    """
    return _in_kind(_hessian, func, inputs, None, session)


def jvp(
    func: Func,
    inputs: ArrayLike,
    v: ArrayLike | None = None,
    create_graph: bool = False,
    *,
    session: Session | None = None,
) -> tuple[Nested, Nested]:
    """A function's value at a point, and its Jacobian times a vector.

    Parameters
    ----------
    func, inputs, create_graph, session
        As for `tp.autograd.functional.jacobian`.
    v
        The vector, in the form of the inputs. If they have one element in all, it is by default 1.

    Returns
    -------
    value
        `func(*inputs)`.
    product
        `J v`, in the form of the value.
    """
    return _in_kind(_jvp, func, inputs, v, session)


def vjp(
    func: Func,
    inputs: ArrayLike,
    v: ArrayLike | None = None,
    create_graph: bool = False,
    *,
    session: Session | None = None,
) -> tuple[Nested, Nested]:
    """A function's value at a point, and a vector times its Jacobian.

    Parameters
    ----------
    func, inputs, create_graph, session
        As for `jacobian`.
    v
        The vector, in the form of the value. If that has one element in all, it is by default 1.

    Returns
    -------
    value
        `func(*inputs)`.
    product
        `v' J`, in the form of the inputs.
    """
    return _in_kind(_vjp, func, inputs, v, session)


def hvp(
    func: Func,
    inputs: ArrayLike,
    v: ArrayLike | None = None,
    create_graph: bool = False,
    *,
    session: Session | None = None,
) -> tuple[Nested, Nested]:
    """A scalar function's value at a point, and its Hessian times a vector.

    Parameters
    ----------
    func, inputs, create_graph, session
        As for `jacobian`. The function returns one number.
    v
        The vector, in the form of the inputs. If they have one element in all, it is by default 1.

    Returns
    -------
    value
        `func(*inputs)`.
    product
        `H v`, in the form of the inputs.
    """
    return _in_kind(_hvp, func, inputs, v, session)


def vhp(
    func: Func,
    inputs: ArrayLike,
    v: ArrayLike | None = None,
    create_graph: bool = False,
    *,
    session: Session | None = None,
) -> tuple[Nested, Nested]:
    """A scalar function's value at a point, and a vector times its Hessian.

    Parameters
    ----------
    func, inputs, v, create_graph, session
        As for `hvp`.

    Returns
    -------
    tuple
        What `hvp` gives, since a Hessian is symmetric.
    """
    return hvp(func, inputs, v, session=session)


def _in_kind(build: Func, func: Func, inputs: Any, v: Any, session: Session | None) -> Any:
    checked_callable(func, "what is differentiated")
    build = differentiates(_renamed(partial(_built, build), build.__name__))
    # While a function is traced, `func` may close over tensors that have no value yet.
    if is_trace(current_graph()) or holds_tensors([inputs, v]):
        return build(func, inputs, v)
    if (since := differentiating_since.get()) is not None:
        # A run would make a constant of what an enclosing derivative has built so far.
        start, results = next_serial(), build(func, inputs, v)
        if any(since < node.serial < start for node in ancestors(tensors_in(results))):
            return results
    with scratch() as graph:
        arrays = list(map(as_floating, _items(inputs)))
        feeds = {ops.placeholder(shape=x.shape, dtype=x.dtype): x for x in arrays}
        fetches = build(func, _like(inputs, list(feeds)), v)
    require_trained(flatten(fetches)[0], session)
    if session is not None:
        return session.run(fetches, feeds)
    with Session(graph) as own:
        return own.run(fetches, feeds)


def _renamed(function: Any, name: str) -> Func:
    function.__name__ = name
    return function


def _built(build: Func, func: Func, inputs: Any, v: Any) -> Any:
    # Copies keep an input apart from another that equals it, and from what `func` closes over.
    with differentiating():
        xs = [ops.identity(x if holds_tensors(x) else as_floating(x)) for x in _items(inputs)]
        if wrong := [x.dtype for x in xs if not is_inexact(x.dtype)]:
            raise ArgumentTypeError(f"an input is {wrong[0]}; only floating ones have derivatives")
        returned = func(*xs)
    return build(_like(returned, list(map(as_tensor, _items(returned)))), _like(inputs, xs), v)


def _is_several(value: Any) -> bool:
    """A list of numbers is one array; a tuple, or a list of arrays, is several."""
    return isinstance(value, tuple) or (isinstance(value, list) and any(map(is_array, value)))


def _items(value: Any) -> list[Any]:
    return list(value) if _is_several(value) else [value]


def _like(model: Any, items: list[Any]) -> Any:
    return tuple(items) if _is_several(model) else items[0]


def _vectors(v: Any, tensors: Any, of_what: str) -> list[Any]:
    items = _items(tensors)
    if v is not None:
        return one_for_each(
            v if _is_several(tensors) else _items(v), items, "vectors in v", of_what
        )
    if len(items) != 1 or items[0].size != 1:
        raise ArgumentError(f"v can be left out only if the {of_what} have one element in all")
    return [uniform_gradient(items[0], 1)]


def _scalar(y: Any) -> Tensor:
    if _is_several(y) or as_tensor(y).size != 1:
        raise ShapeError(f"the function must return one tensor of one element, not {y!r}")
    return as_tensor(y)


def _hessian(y: Any, xs: Any, _: None) -> Any:
    jacobians.require_real(_scalar(y), *_items(xs))
    return _jacobian(_like(xs, gradients(y, xs, unconnected="zero")), xs, None)


def _jacobian(ys: Any, xs: Any, _: None) -> Any:
    def of_output(y: Tensor) -> Any:
        return _like(xs, list(map(partial(jacobians.dense_jacobian, y), _items(xs))))

    return _like(ys, list(map(of_output, _items(ys))))


def _jvp(ys: Any, xs: Any, v: Any) -> Any:
    return ys, _like(ys, forward.jvp(ys, xs, _vectors(v, xs, "inputs")))


def _vjp(ys: Any, xs: Any, v: Any) -> Any:
    return ys, _like(xs, gradients(ys, xs, _vectors(v, ys, "outputs"), unconnected="zero"))


def _hvp(y: Any, xs: Any, v: Any) -> Any:
    return y, jacobians.hvp(_scalar(y), xs, _like(xs, _vectors(v, xs, "inputs")))
