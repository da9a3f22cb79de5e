"""A user's function and inputs, traced for checking. The caller's arrays are never touched."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorplay.arrays.arguments import is_array
from tensorplay.autograd.gradcheck.problem import Problem
from tensorplay.autograd.traced import as_floating, require_trained, scratch, variables_behind
from tensorplay.graph.dtypes import Array, is_inexact
from tensorplay.graph.errors import (
    ArgumentError,
    ArgumentTypeError,
    ImmutableError,
    TensorPlayError,
)
from tensorplay.graph.graph import ScratchGraph
from tensorplay.graph.modes import anomalies_detected, setting
from tensorplay.graph.nesting import flatten, mapped
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.source import user_source
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor
from tensorplay.registry.table import checked_callable
from tensorplay.session import Session


class GradcheckError(TensorPlayError, RuntimeError, AssertionError):
    """A gradient disagrees with finite differences, or cannot be compared with them."""


class ChangedInputError(GradcheckError, TypeError):
    """The function assigns into an input that is differentiated."""


@dataclass(frozen=True)
class Subject:
    """A problem, and what to call its inputs and outputs."""

    problem: Problem
    input_names: list[str]
    output_names: list[str]
    # Whether the function returned one bare tensor.
    is_single: bool


@contextmanager
def checking(device: str, session: Session | None) -> Iterator[Session]:
    """The session of one check. NaN and infinity are findings there, and not errors."""
    require_trained([], session)
    with (
        Session(ScratchGraph(), device if session is None else session.device) as own,
        setting(anomalies_detected, False),
        np.errstate(all="ignore"),
    ):
        yield own


def as_inputs(inputs: Any, session: Session | None) -> list[Any]:
    """The arguments of the function, with tensors replaced by their values."""
    is_several = isinstance(inputs, tuple) or (
        isinstance(inputs, list) and not all(map(np.isscalar, inputs))
    )
    items = (
        list(inputs) if is_several else [np.array(inputs) if isinstance(inputs, list) else inputs]
    )
    return [
        (session or Session(x.graph, "reference")).run(x) if isinstance(x, Tensor) else x
        for x in items
    ]


def subject_of(
    fn: Callable[..., Any], inputs: list[Any], wrt: Any, own: Session, session: Session | None
) -> Subject:
    """`fn`, traced in double precision if it allows that, and else in its inputs' own types."""
    checked_callable(fn, "what is checked")
    points = {i: as_floating(inputs[i]) for i in _positions(inputs, wrt)}
    wide = {
        i: array.astype(np.promote_types(array.dtype, "float64")) for i, array in points.items()
    }
    try:
        return _traced(fn, inputs, wide, own, session)
    except TypeError:
        if all(wide[i].dtype == points[i].dtype for i in points):
            raise
    return _traced(fn, inputs, points, own, session)


def _positions(inputs: list[Any], wrt: Any) -> list[int]:
    if wrt is None:
        positions = [i for i, value in enumerate(inputs) if _is_floating(value)]
    else:
        given = [as_integer(i, "an entry of wrt") for i in (wrt if np.iterable(wrt) else [wrt])]
        if not all(-len(inputs) <= i < len(inputs) for i in given):
            raise ArgumentError(f"wrt={given} does not fit {len(inputs)} inputs")
        positions = list(dict.fromkeys(i % len(inputs) for i in given))
    if not positions:
        raise ArgumentError(
            "no input is differentiated; pass floating-point arrays, or name some in wrt="
        )
    return positions


def _is_floating(value: Any) -> bool:
    if isinstance(value, list | tuple):
        leaves = flatten(value)[0]
        return all(isinstance(x, int | float | complex) for x in leaves) and any(
            map(_is_floating, leaves)
        )
    return isinstance(value, float | complex) or (
        is_array(value) and np.asarray(value).dtype.kind in "fc"
    )


def _traced(
    fn: Callable[..., Any],
    inputs: list[Any],
    points: dict[int, Array],
    own: Session,
    session: Session | None,
) -> Subject:
    with scratch():
        xs = {
            i: ops.placeholder(shape=array.shape, dtype=array.dtype) for i, array in points.items()
        }
        returned = _call(fn, inputs, xs)
        ys = list(map(as_tensor, flatten(returned)[0]))
    _require_pure(ys)
    feeds = {xs[i]: array for i, array in points.items()}
    if session is not None:
        require_trained(ys, session)
        variables = variables_behind(ys)
        feeds |= dict(zip(variables, session.run(variables), strict=True))
    names = [f"output {i}" for i, y in enumerate(ys) if is_inexact(y.dtype)]
    if not names:
        raise ArgumentTypeError("the function returns no floating-point tensor to check")
    problem = Problem(ys, list(xs.values()), feeds, own)
    return Subject(
        problem, [f"input {i}" for i in xs], names, not isinstance(returned, list | tuple | dict)
    )


def _call(fn: Callable[..., Any], inputs: Sequence[Any], xs: dict[int, Tensor]) -> Any:
    name = getattr(fn, "__name__", "the function")
    arguments = [xs[i] if i in xs else mapped(_fresh, value) for i, value in enumerate(inputs)]
    try:
        returned = fn(*arguments)
    except ImmutableError as error:
        raise ChangedInputError(
            f"{name} assigns into a tensor. If that is an input that need not be differentiated, "
            "leave it out of wrt= and it arrives as a NumPy copy; otherwise write "
            "x = x.at[i].set(v) or x.at[i].add(v)"
        ) from error
    for i, value in enumerate(inputs):
        if i not in xs and not _is_unchanged(arguments[i], value):
            text = f"{name} changed input {i}. It got a copy, and is checked as it ran on that."
            warnings.warn_explicit(text, UserWarning, *user_source())
    return returned


def _fresh(value: Any) -> Any:
    return np.array(value) if is_array(value) and not isinstance(value, Tensor) else value


def _is_unchanged(argument: Any, original: Any) -> bool:
    (after, structure), (before, earlier) = flatten(argument), flatten(original)
    return structure == earlier and all(
        new is old or (isinstance(new, np.ndarray) and new.tobytes() == np.asarray(old).tobytes())
        for new, old in zip(after, before, strict=True)
    )


def _require_pure(ys: Sequence[Tensor]) -> None:
    for node in ancestors(ys):
        if node.op == ops.ASSIGN:
            raise GradcheckError(
                f"the function assigns the variable {node.inputs[0].name!r} at {node.source}, "
                "so it is not deterministic; check it without the assignment"
            )
