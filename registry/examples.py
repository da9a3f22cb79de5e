"""Calls that an op accepts, for printing its formulas and for checking it."""

import inspect
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, TensorPlayError
from tensorplay.graph.graph import Graph
from tensorplay.graph.scope import changed_scope
from tensorplay.registry.apply import apply_op
from tensorplay.registry.op import Draw, Kind, Op, Sample, sample

# For an op without samples: shapes to try, and values that most functions are smooth on.
_GUESSED_SHAPES = [(2, 3), (3, 3), (4,), ()]
_GUESSED_RANGE = {"low": 0.2, "high": 0.8}


def generator(op: Op) -> np.random.Generator:
    """Random numbers that are the same whenever this op is checked."""
    return np.random.default_rng(zlib.crc32(op.name.encode()))


def drawing(rng: np.random.Generator, dtype: Any) -> Draw:
    """What an op's `samples` draws from. Its arrays are not contiguous."""
    kind = np.dtype(dtype).kind

    def draw(*shape: int, low: float = -3, high: float = 3) -> Array:
        values: Array = rng.uniform(low, high, (*shape, 2))
        if kind == "c":
            values = values + 1j * rng.uniform(0.1, 0.5, values.shape)
        elif kind == "b":
            values = values > (low + high) / 2
        elif kind != "f":
            values = np.rint(values).astype("int64")
        return values.astype(dtype)[..., 0]

    return draw


def examples_of(op: Op, rng: np.random.Generator) -> list[Sample]:
    """The op's samples, or guesses, in the first of float64, int32 and complex128 that it takes."""
    errors: list[Exception] = []
    for dtype in ("float64", "int32", "complex128"):
        draw = drawing(rng, dtype)
        cases = list(op.samples(draw) if op.samples else _guesses(op, draw))
        if not (cases and all(isinstance(case, Sample) for case in cases)):
            raise ArgumentTypeError(
                f"the samples of {op.name!r} must be a list of tp.registry.sample(...)"
            )
        refusals = [_refusal(op, case) for case in cases]
        # Every declared sample must be accepted, and any guess will do.
        if None in refusals and not (op.samples and any(refusals)):
            return [case for case, error in zip(cases, refusals, strict=True) if error is None]
        errors += filter(None, refusals)
    advice = "correct its samples=" if op.samples else "declare it with samples="
    raise ArgumentError(
        f"{op.name!r} cannot be built from examples ({errors[0].args[0]}); {advice}"
    )


def parameter_names(function: Callable[..., Any] | None) -> list[str]:
    """The names of a function's positional parameters that have no default."""
    if isinstance(function, np.ufunc):
        return ["x"] if function.nin == 1 else list("abcdef"[: function.nin])
    try:
        parameters = inspect.signature(function).parameters.values() if function else ()
    except (TypeError, ValueError):  # Some native functions have no signature.
        return []
    return [
        p.name for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD
    ]


def _guesses(op: Op, draw: Draw) -> Iterator[Sample]:
    function = op.expand or op.compute
    arity = len(parameter_names(function)) or int(not _takes_nothing(function))
    shapes = [[shape] * arity for shape in _GUESSED_SHAPES]
    if op.kind is Kind.ELEMENTWISE and arity > 1:
        shapes.append([(2, 3), *[(3,)] * (arity - 1)])
    for chosen in shapes:
        yield sample(*(draw(*shape, **_GUESSED_RANGE) for shape in chosen))


def _takes_nothing(function: Any) -> bool:
    return inspect.isfunction(function) and not inspect.signature(function).parameters


def _refusal(op: Op, case: Sample) -> Exception | None:
    try:
        with changed_scope(graph=Graph()):
            apply_op(op, case.inputs, case.attrs)
    except TensorPlayError as error:
        return error
    return None
