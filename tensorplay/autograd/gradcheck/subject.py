"""A user's function and inputs, traced for checking. The caller's arrays are never touched."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tensorplay.arrays.arguments import is_array
from tensorplay.autograd.explain import is_computed_from
from tensorplay.autograd.gradcheck.problem import Problem
from tensorplay.autograd.gradcheck.widening import wide, widened
from tensorplay.autograd.traced import (
    as_floating,
    is_numbers,
    require_trained,
    scratch,
    variables_behind,
)
from tensorplay.graph.dtypes import Array, is_inexact
from tensorplay.graph.errors import (
    ArgumentError,
    ArgumentTypeError,
    ImmutableError,
    TensorPlayError,
)
from tensorplay.graph.graph import ScratchGraph
from tensorplay.graph.modes import anomalies_detected, setting
from tensorplay.graph.nesting import flatten, is_record, mapped, unflatten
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


def as_inputs(inputs: Any) -> list[Any]:
    """The arguments of the function."""
    is_several = isinstance(inputs, tuple | list) and not is_numbers(inputs)
    return list(inputs) if is_several else [inputs]


def value_of(item: Any, session: Session | None) -> Any:
    """A tensor's value, by default from its variables' initial ones; anything else itself."""
    return (
        (session or Session(item.graph, "reference")).run(item)
        if isinstance(item, Tensor)
        else item
    )


def subject_of(
    fn: Callable[..., Any], inputs: list[Any], wrt: Any, own: Session, session: Session | None
) -> Subject:
    """`fn`, traced in its inputs' own types, and then widened to double precision."""
    checked_callable(fn, "what is checked")
    points: dict[Tensor, Array] = {}
    names: list[str] = []
    stand_ins: dict[Tensor, Tensor] = {}

    def differentiated(leaf: Any, name: str) -> Tensor:
        array = as_floating(value_of(leaf, session))
        x = ops.placeholder(shape=array.shape, dtype=wide(array.dtype))
        points[x], narrow = array.astype(x.dtype), ops.placeholder(shape=x.shape, dtype=array.dtype)
        names.append(name)
        # An input that is a tensor is varied also where `fn` closes over it, as a layer does.
        is_shared = isinstance(leaf, Tensor) and leaf.dtype == array.dtype
        stand_ins.update(dict.fromkeys([narrow, *[leaf] * is_shared], x))
        return narrow

    with scratch():
        given = {
            i: _with_tensors(inputs[i], f"input {i}", differentiated)
            for i in _positions(inputs, wrt)
        }
        plain = [
            x if i in given else mapped(partial(value_of, session=session), x, is_record)
            for i, x in enumerate(inputs)
        ]
        returned = _call(fn, plain, given)
        ys = list(map(as_tensor, flatten(returned)[0]))
        _require_pure(ys)
        ys = widened(ys, stand_ins)
    outputs = [f"output {i}" for i, y in enumerate(ys) if is_inexact(y.dtype)]
    if not outputs:
        raise ArgumentTypeError("the function returns no floating-point tensor to check")
    problem = Problem(ys, list(points), points | _state(ys, session), own)
    _warn_if_weak(problem)
    return Subject(problem, names, outputs, flatten(returned)[1] is ...)


def _positions(inputs: list[Any], wrt: Any) -> list[int]:
    if wrt is None:
        leaves = [flatten(x, is_record)[0] for x in inputs]
        positions = [i for i, each in enumerate(leaves) if any(map(_is_floating, each))]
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
    if not is_array(value):
        return isinstance(value, float | complex)
    return is_inexact((value if isinstance(value, Tensor) else np.asarray(value)).dtype)


def _with_tensors(value: Any, name: str, differentiated: Callable[[Any, str], Tensor]) -> Any:
    """An input with a tensor for each of its floating arrays."""
    leaves, structure = flatten(value, None if is_record(value) else is_record)
    if structure is ... or is_numbers(value):
        return differentiated(value, name)
    return unflatten(
        structure,
        [
            differentiated(x, f"leaf {i} of {name}") if _is_floating(x) else _fresh(x)
            for i, x in enumerate(leaves)
        ],
    )


def _state(ys: Sequence[Tensor], session: Session | None) -> dict[Tensor, Array]:
    if session is None:
        return {}
    require_trained(ys, session)
    variables = variables_behind(ys)
    return dict(zip(variables, session.run(variables), strict=True))


def _warn_if_weak(problem: Problem) -> None:
    """Warn if the check passes only because there is nothing to compare."""
    text = None
    if not any(is_computed_from(y, x) for y in problem.ys for x in problem.xs):
        text = "no output is computed from a differentiated input, so only zeros are compared"
    elif problem.precision > 1e-10:
        text = "an op of the function works only in single precision, so small errors go unseen"
    if text is not None:
        warnings.warn_explicit(text, UserWarning, *user_source())


def _call(fn: Callable[..., Any], inputs: Sequence[Any], xs: dict[int, Any]) -> Any:
    name = getattr(fn, "__name__", "the function")
    arguments = [xs[i] if i in xs else mapped(_fresh, x, is_record) for i, x in enumerate(inputs)]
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
    after, structure = flatten(argument, is_record)
    before, earlier = flatten(original, is_record)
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
