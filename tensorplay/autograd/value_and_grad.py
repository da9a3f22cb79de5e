"""`tp.grad` and `tp.value_and_grad`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, overload

from tensorplay.autograd.call_keys import (
    has_tensor,
    is_fed_array,
    is_hashable,
    split,
    static_key,
    trace_key,
)
from tensorplay.autograd.compiled import (
    CompiledFunction,
    differentiating,
    differentiating_since,
    is_trace,
    is_tracing,
    tensors_in,
    under_jit,
    with_tensors,
)
from tensorplay.autograd.gradients import gradients
from tensorplay.autograd.traced import as_floating, is_numbers, scratch
from tensorplay.graph.aliases import Nested
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import FLOAT64, Array, is_inexact, widened
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.graph import Graph, next_serial
from tensorplay.graph.modes import grad_enabled, setting
from tensorplay.graph.nesting import flatten, mapped, unflatten
from tensorplay.graph.node import PLACEHOLDER, VARIABLE, Node
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type
from tensorplay.registry.request import outside_rules
from tensorplay.registry.table import checked_callable
from tensorplay.session import Session


@overload
def value_and_grad(
    fn: Callable[..., Nested],
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: Literal[True],
    device: str = "cpu",
    session: Session | None = None,
) -> Callable[..., tuple[tuple[Nested, Nested], Nested]]: ...
@overload
def value_and_grad(
    fn: Callable[..., Nested],
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    device: str = "cpu",
    session: Session | None = None,
) -> Callable[..., tuple[Nested, Nested]]: ...
def value_and_grad(
    fn: Callable[..., Nested],
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    device: str = "cpu",
    session: Session | None = None,
) -> Callable[..., tuple[Nested, Nested]]:
    """A function that gives the scalar `fn(*args)` and its gradient.

    Given arrays it gives arrays, and so suits `scipy.optimize.minimize(..., jac=True)`. `fn` is
    then traced again only for a new shape or type of an array, or a new value of anything else.
    It gives tensors if an argument is one, or if `fn` closes over a tensor of an enclosing trace.

    Parameters
    ----------
    fn
        A function with one real result. Its arguments may nest.
    argnums
        The position of the argument to differentiate, whose gradient nests as it does. Several
        positions give a tuple of gradients. Nothing is differentiated through a closure.
    has_aux
        Whether `fn` returns `(value, aux)`, where `aux` may nest and is not differentiated.
    device
        Where it runs on arrays, as for `Session`.
    session
        Needed to run `fn` on arrays if it uses variables. Its values and device then serve.

    Returns
    -------
    callable
        It returns `(value, gradient)`, or with `has_aux`, `((value, aux), gradient)`. An argument
        that the value does not depend on gets zeros, and integers are taken as float64.

    Examples
    --------
    >>> value, slope = tp.value_and_grad(lambda x: tp.sum(x**2))(np.array([1.0, 2.0]))
    >>> float(value), slope.tolist()
    (5.0, [2.0, 4.0])
    """
    return Differentiated(fn, argnums, has_aux, True, device, session)


@overload
def grad(
    fn: Callable[..., Nested],
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: Literal[True],
    device: str = "cpu",
    session: Session | None = None,
) -> Callable[..., tuple[Nested, Nested]]: ...
@overload
def grad(
    fn: Callable[..., Nested],
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    device: str = "cpu",
    session: Session | None = None,
) -> Callable[..., Nested]: ...
def grad(
    fn: Callable[..., Nested],
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    device: str = "cpu",
    session: Session | None = None,
) -> Callable[..., Nested]:
    """A function that gives the gradient of the scalar `fn(*args)`.

    Parameters
    ----------
    fn, argnums, has_aux, device, session
        As for `value_and_grad`.

    Returns
    -------
    callable
        It returns the gradient, or with `has_aux`, `(gradient, aux)`: arrays for arrays, and
        tensors for tensors, so that it nests in `grad`, `vmap` and `jit`.

    Examples
    --------
    >>> float(tp.grad(tp.grad(lambda x: x**3))(2.0))
    12.0
    """
    return Differentiated(fn, argnums, has_aux, False, device, session)


class Differentiated(CompiledFunction):
    """What `grad` and `value_and_grad` return."""

    def __init__(
        self,
        fn: Callable[..., Any],
        argnums: int | Sequence[int],
        has_aux: bool,
        with_value: bool,
        device: str,
        session: Session | None,
    ) -> None:
        super().__init__(checked_callable(fn, "what is differentiated"), device, session)
        self._argnums, self._has_aux, self._with_value = argnums, bool(has_aux), with_value
        self._is_several = isinstance(argnums, Sequence)
        listed = argnums if isinstance(argnums, Sequence) else [argnums]
        self._positions = [as_integer(position, "argnums") for position in listed]
        self._title = f"{'value_and_grad' if with_value else 'grad'}({_name_of(fn)})"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        points = {i: _as_point(args[i]) for i in self._places(len(args))}
        rest = [None if i in points else item for i, item in enumerate(args)], kwargs
        key: list[Hashable] = []
        arrays: list[Array] = []
        others: list[Any] = []
        split(points.values(), key, arrays, others)
        # Among the other arguments, a dataclass that can be a static value is one.
        split(rest, key, arrays, others, is_hashable)
        if others and has_tensor(others):
            return self._on_tensors(points, rest, others)
        if is_tracing():
            start = next_serial()
            results = self._on_tensors(points, rest, others)
            if any(self._may_vary(node, start) for node in ancestors(tensors_in(results))):
                return results
        found = trace_key([*key, *map(static_key, others)])
        run = self._find(found)
        if run is None:
            with self._lock:
                run = self._find(found)
                if run is None:
                    results, feeds = self._trace(points, rest, arrays)
                    if graph := _graph_of_other_placeholder(results, feeds):
                        with graph:
                            return self._on_tensors(points, rest, others)
                    run = self._keep(found, self._compile(results, feeds, others))
        return run(*arrays)

    def __repr__(self) -> str:
        return f"<function {self._title}>"

    def _arguments(self) -> tuple[object, ...]:
        options = self._argnums, self._has_aux, self._with_value
        return self.__wrapped__, *options, self._device, self._given_session

    def _places(self, count: int) -> list[int]:
        """The positions that are differentiated, among `count` arguments."""
        for position in self._positions:
            if not -count <= position < count:
                raise ArgumentError(
                    f"argnums has {position}, but there are {count} positional arguments"
                )
        return [position % count for position in self._positions]

    def _may_vary(self, node: Node, start: int) -> bool:
        """Whether the node has no value yet in an enclosing trace. This call began at `start`."""
        if node.op == VARIABLE:
            return self._given_session is None or under_jit.get()
        if node.op in (PLACEHOLDER, ops.STREAM_KEY):
            return True
        since = differentiating_since.get()
        is_traced = is_trace(node.graph) or (since is not None and node.serial > since)
        return is_traced and node.serial < start

    def _trace(
        self, points: dict[int, Any], rest: Any, arrays: Sequence[Array]
    ) -> tuple[Any, list[Tensor]]:
        with scratch():
            feeds = [ops.placeholder(shape=x.shape, dtype=x.dtype) for x in arrays]
            unused = iter(feeds)
            return self._build(points, rest, lambda _: next(unused)), feeds

    def _on_tensors(self, points: dict[int, Any], rest: Any, others: Sequence[Any]) -> Any:
        def build(*_: Tensor) -> Any:
            with differentiating(), setting(grad_enabled, True), outside_rules():
                results = self._build(points, rest, as_tensor)
            # An enclosing `no_grad` governs only the results.
            return results if grad_enabled.get() else mapped(_copied, results)

        build.__name__ = self._title
        return builds_nodes(build)(*tensors_in(others))

    def _build(self, points: dict[int, Any], rest: Any, for_array: Callable[[Any], Tensor]) -> Any:
        def stand_in(leaf: Any) -> Any:
            return for_array(leaf) if is_fed_array(leaf) else leaf

        # With a copy of each, the gradient leaves out what the function reaches in another way.
        own = mapped(lambda leaf: _floating_copy(stand_in(leaf)), points)
        args, kwargs = mapped(stand_in, rest, is_hashable)
        xs, nesting = flatten([own[i] for i in self._places(len(args))])
        returned = self.__wrapped__(*(own.get(i, item) for i, item in enumerate(args)), **kwargs)
        value, aux = self._value_and_aux(returned)
        grads = unflatten(nesting, gradients(value, xs, unconnected="zero"))
        gradient = tuple(grads) if self._is_several else grads[0]
        if self._with_value:
            value = value.reshape(())
            return ((value, aux) if self._has_aux else value), gradient
        return (gradient, aux) if self._has_aux else gradient

    def _value_and_aux(self, returned: Any) -> tuple[Tensor, Any]:
        is_pair = isinstance(returned, tuple | list) and len(returned) == 2
        if self._has_aux and not is_pair:
            raise ArgumentTypeError("with has_aux=True, the function must return (value, aux)")
        if is_pair and not self._has_aux:
            raise ShapeError(
                "the function must return a scalar, not a pair; for (value, aux) pass has_aux=True"
            )
        value = as_tensor(returned[0] if is_pair else returned)
        if widened(value.dtype).kind != "f":
            raise ArgumentTypeError(f"the function must return a real float, not {value.dtype}")
        if value.size != 1:
            raise ShapeError(
                f"the function must return a scalar, not shape {value.shape}; take tp.sum"
            )
        return value, with_tensors(returned[1]) if is_pair else None


def _name_of(fn: Callable[..., Any]) -> str:
    return fn._title if isinstance(fn, Differentiated) else getattr(fn, "__name__", "fn")


def _as_point(argument: Any) -> Any:
    """An argument that is differentiated, with floating arrays for all but its tensors."""
    if is_numbers(argument):
        return as_floating(argument)
    return mapped(lambda leaf: leaf if isinstance(leaf, Tensor) else as_floating(leaf), argument)


def _floating_copy(x: Tensor) -> Tensor:
    return ops.identity(x) if is_inexact(x.dtype) else as_type(x, FLOAT64)


def _copied(leaf: Any) -> Any:
    return ops.identity(leaf) if isinstance(leaf, Tensor) else leaf


def _graph_of_other_placeholder(results: Any, feeds: Sequence[Tensor]) -> Graph | None:
    """The user's graph, if the results need a placeholder of it, which only a run can feed."""
    for node in ancestors(tensors_in(results), cut=set(feeds)):
        if node.op == PLACEHOLDER and not is_trace(node.graph):
            return node.graph
    return None
