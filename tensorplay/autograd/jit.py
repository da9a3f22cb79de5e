"""`tp.jit`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from tensorplay.autograd.call_keys import has_tensor, is_fed_array, split, static_key, trace_key
from tensorplay.autograd.compiled import (
    CompiledFunction,
    is_tracing,
    under_jit,
    warn_of_lost_assignments,
    with_tensors,
)
from tensorplay.autograd.traced import scratch
from tensorplay.graph.aliases import Nested
from tensorplay.graph.dtypes import FLOAT64, Array, DType, is_inexact, real_dtype
from tensorplay.graph.errors import ArgumentError, NoValueError
from tensorplay.graph.fingerprints import fingerprint
from tensorplay.graph.modes import setting
from tensorplay.graph.nesting import mapped
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type
from tensorplay.registry.promotion import promoted
from tensorplay.registry.table import checked_callable
from tensorplay.session import Session
from tensorplay.session.arguments import bounded

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def jit(
    fn: Callable[..., Nested],
    *,
    static_argnums: int | Sequence[int] = (),
    device: str = "cpu",
    session: Session | None = None,
    seed: int | None = None,
) -> Callable[..., Nested]:
    """Compile a function of tensors into a function of arrays. It is also a decorator.

    Arguments and results may nest in lists, tuples, dicts and dataclasses. Arrays are fed on each
    call, and so are Python floats, in the precision of the floating arrays or else as float64.
    Everything else is static: `fn` sees the value itself. `fn` is traced again only for a new
    shape, type or static value, so what it closes over is read when it is traced.

    Parameters
    ----------
    fn
        The function. Given tensors, or inside another trace, the result just calls it.
    static_argnums
        The positions of arguments that are static even if they hold floats or arrays.
    device
        Where it runs, as for `Session`.
    session
        Needed if `fn` uses variables. Its values, device and random state then serve.
    seed
        Seeds the random draws, which are fresh in each call. It cannot go with `session`.

    Returns
    -------
    callable
        It returns new NumPy arrays. It can be pickled if `fn` can, unless it has a session.

    Examples
    --------
    >>> norm = tp.jit(lambda x, y: tp.sqrt(x * x + y * y))
    >>> float(norm(3.0, 4.0))
    5.0
    """
    checked_callable(fn, "what is compiled")
    if seed is not None and session is not None:
        raise ArgumentError("a session has its own random state; give seed= to tp.Session")
    listed = static_argnums if isinstance(static_argnums, Sequence) else [static_argnums]
    positions = [as_integer(position, "static_argnums") for position in listed]
    return Jitted(fn, positions, device, session, bounded(seed, "seed", 0, 2**64 - 1))


class Jitted(CompiledFunction):
    """What `jit` returns."""

    def __init__(
        self,
        fn: Callable[..., Any],
        positions: Sequence[int],
        device: str,
        session: Session | None,
        seed: int | None,
    ) -> None:
        super().__init__(fn, device, session, seed)
        self._positions = positions
        parameters = _parameters_of(fn)
        self._static = _static_places(positions, parameters) if positions else frozenset()
        self._sees_keyword_order = any(each.kind is each.VAR_KEYWORD for each in parameters)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        key: list[Hashable] = []
        arrays: list[Array] = []
        others: list[Any] = []
        static: list[Any] = []
        if kwargs or self._static:
            if len(kwargs) > 1 and not self._sees_keyword_order:
                kwargs = dict(sorted(kwargs.items()))
            self._split_by_place(args, kwargs, key, arrays, others, static)
        else:
            split(args, key, arrays, others)
        floats = []
        if others or static:
            if has_tensor(others + static):
                return self.__wrapped__(*args, **kwargs)
            floats = [leaf for leaf in others if isinstance(leaf, float)]
            key += [float if isinstance(leaf, float) else static_key(leaf) for leaf in others]
            key += map(static_key, static)
        if is_tracing():
            return self._call_with(args, kwargs, as_tensor, _precision(arrays), as_type)
        found = trace_key(key)
        run = self._find(found)
        if run is None:
            with self._lock:
                run = self._find(found) or self._keep(
                    found, self._trace(args, kwargs, arrays, others + static)
                )
        return run(*arrays, *floats)

    def __repr__(self) -> str:
        return f"<jit of {self.__wrapped__!r}>"

    def _arguments(self) -> tuple[object, ...]:
        return self.__wrapped__, self._positions, self._device, self._given_session, self._seed

    def _is_static(self, place: int | str, count: int) -> bool:
        """Whether the argument at a position, or of a name, is. `count` are given by position."""
        return place in self._static or (isinstance(place, int) and place - count in self._static)

    def _split_by_place(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        key: list[Hashable],
        arrays: list[Array],
        others: list[Any],
        static: list[Any],
    ) -> None:
        key.append((len(args), *kwargs))
        fixed: list[Array] = []
        places: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        for place, value in places:
            if self._static and self._is_static(place, len(args)):
                split([value], key, fixed, static)
            else:
                split([value], key, arrays, others)
        key += map(fingerprint, fixed)

    def _trace(
        self, args: Sequence[Any], kwargs: dict[str, Any], arrays: list[Array], others: list[Any]
    ) -> Callable[..., Any]:
        """The compiled function of the arrays, followed by the floats."""
        precision, count = _precision(arrays), len(arrays)
        with scratch() as graph, setting(under_jit, True):
            feeds = [ops.placeholder(shape=x.shape, dtype=x.dtype) for x in arrays]
            unused = iter(feeds[:])

            def for_float(_: float, dtype: DType) -> Tensor:
                feeds.append(ops.placeholder(shape=(), dtype=dtype))
                return feeds[-1]

            results = with_tensors(
                self._call_with(args, kwargs, lambda _: next(unused), precision, for_float)
            )
        warn_of_lost_assignments(graph, results)
        run = self._compile(results, feeds, others)
        if len(feeds) == count:
            return run
        return lambda *fed: run(*fed[:count], *[np.array(x, precision) for x in fed[count:]])

    def _call_with(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        for_array: Callable[[Any], Tensor],
        precision: DType,
        for_float: Callable[[float, DType], Tensor],
    ) -> Any:
        """Call the function with a tensor in place of each array and float that is fed."""

        def stand_in(leaf: Any) -> Any:
            if is_fed_array(leaf):
                return for_array(leaf)
            return for_float(leaf, precision) if isinstance(leaf, float) else leaf

        def argument(place: int | str, value: Any) -> Any:
            return value if self._is_static(place, len(args)) else mapped(stand_in, value)

        positional = [argument(*each) for each in enumerate(args)]
        named = {name: argument(name, value) for name, value in kwargs.items()}
        try:
            return self.__wrapped__(*positional, **named)
        except NoValueError as error:
            if "tp.jit" not in error.args[0]:
                error.args = (
                    f"{error.args[0]}. Under tp.jit, arrays and floats arrive as tensors; "
                    "to use an argument's value in Python, list it in static_argnums",
                )
            raise


def _precision(arrays: Sequence[Array]) -> DType:
    return promoted([real_dtype(x.dtype) for x in arrays if is_inexact(x.dtype)] or [FLOAT64])


def _parameters_of(fn: Callable[..., Any]) -> list[Parameter]:
    try:
        return list(inspect.signature(fn).parameters.values())
    except ValueError:  # A function written in C need not have a signature.
        return [
            Parameter("args", Parameter.VAR_POSITIONAL),
            Parameter("kwargs", Parameter.VAR_KEYWORD),
        ]


def _static_places(positions: Sequence[int], parameters: list[Parameter]) -> frozenset[int | str]:
    """The positions, and the names by which those arguments may be given instead.

    A negative position counts from the last parameter, or with `*args` from the last argument.
    """
    names = [each.name for each in parameters if each.kind in _POSITIONAL]
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return frozenset([*positions, *(names[i] for i in positions if 0 <= i < len(names))])
    for position in positions:
        if not -len(names) <= position < len(names):
            raise ArgumentError(
                f"static_argnums has {position}, but there are {len(names)} positional parameters"
            )
    return frozenset([*(i % len(names) for i in positions), *(names[i] for i in positions)])
