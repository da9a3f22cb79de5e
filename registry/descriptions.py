"""What `help()` and a type checker see of a built-in op that is a public function as it stands."""

from __future__ import annotations

from functools import cache
from inspect import Parameter, Signature
from typing import NamedTuple, Protocol

import numpy as np

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.op import GradientRule, NoGradient, Op


class Unary(Protocol):
    """The builder of an op of one operand."""

    def __call__(self, x: ArrayLike, /, *, name: str | None = None) -> Tensor:
        """The function of each element of x, as a new tensor that `name` may name."""


class Binary(Protocol):
    """The builder of an op of two operands."""

    def __call__(self, a: ArrayLike, b: ArrayLike, /, *, name: str | None = None) -> Tensor:
        """The function of a and b, which broadcast, as a new tensor that `name` may name."""


class Types(NamedTuple):
    """In words, the element types that an op takes, and the one that it gives."""

    operands: str
    result: str


ANY_TYPE = Types("Numbers or booleans", "the same type")
TO_FLOAT = Types("Real or complex numbers", "a floating-point type, for integers too")
REAL_TO_FLOAT = TO_FLOAT._replace(operands="Real numbers")


def types_of(ufunc: np.ufunc) -> Types:
    """Read from the loops that a ufunc has, such as "dd->?" for doubles to booleans."""
    results = dict(loop.split("->") for loop in ufunc.types)
    of_integers, of_reals, of_complex = (results.get(code * ufunc.nin) for code in "ldD")
    kept = "their common type" if ufunc.nin > 1 else ANY_TYPE.result
    if of_reals is None:
        return Types("Integers or booleans", kept)
    operands = (TO_FLOAT if of_complex else REAL_TO_FLOAT).operands
    if of_reals == "?":
        return Types(operands, "the type bool")
    if of_complex == "d":
        return Types(operands, "the same type, or for complex numbers that of their parts")
    return Types(operands, kept if of_integers == "l" else TO_FLOAT.result)


@cache
def typed_signature(operands: tuple[str, ...]) -> Signature:
    """That of `Unary` or `Binary`, for operands of these names."""
    inputs = [Parameter(x, Parameter.POSITIONAL_ONLY, annotation="ArrayLike") for x in operands]
    name = Parameter("name", Parameter.KEYWORD_ONLY, default=None, annotation="str | None")
    return Signature([*inputs, name], return_annotation="Tensor")


_TEMPLATE = """{summary}

Parameters
----------
{operands}
    {operand_types}{broadcast}.
name
    The new tensor's name.

Returns
-------
Tensor
    Of {shape}, and of {result_type}.

Notes
-----
{gradient}
"""


def docstring_of(
    op: Op, summary: str, types: Types, gradient: GradientRule | NoGradient | None
) -> str:
    """The docstring of the builder, from the op's declaration."""
    operands = list(op.signature.parameters)
    return _TEMPLATE.format(
        summary=summary,
        operands=", ".join(operands),
        operand_types=types.operands,
        broadcast=", which broadcast together" * (len(operands) > 1),
        shape="their broadcast shape" if len(operands) > 1 else "the same shape",
        result_type=types.result,
        gradient=_about_gradient(op, types, gradient),
    )


def _about_gradient(op: Op, types: Types, gradient: GradientRule | NoGradient | None) -> str:
    if isinstance(gradient, NoGradient):
        return f"It contributes nothing to a gradient: {gradient.reason}."
    notes = [f"Where it has no derivative: {op.kinks}."] if op.kinks else []
    if types.operands == TO_FLOAT.operands:
        notes.append("For complex numbers, the gradient of a real loss L is `dL/dRe + i dL/dIm`.")
    notes.append(f"`tensorplay ops {op.bare_name}` prints the formula of its gradient.")
    return "\n".join(notes)
