"""How the elementwise families declare an op in a line or two."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tensorplay.graph.node import Node
from tensorplay.graph.shapes import TensorSpec, broadcast_shapes, spec_among
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.descriptions import types_of
from tensorplay.registry.op import Draw, GradientRule, Kind, NoGradient, Sample, sample
from tensorplay.registry.promotion import like_ufunc, ufunc_signature

# `(g, *inputs, y)` to the gradient of the only input, or to a list with one for each.
Derivative: TypeAlias = Callable[..., Any]
Interval: TypeAlias = tuple[float, float]

ANYWHERE: Interval = (-3, 3)
POSITIVE: Interval = (0.3, 3)
WITHIN_ONE: Interval = (-0.9, 0.9)

PIECEWISE_CONSTANT = NoGradient("piecewise constant")
TIES = "ties share the gradient equally"
ON_A_CUT = "on a branch cut, the slope on the side that the value is from"
OUTSIDE_DOMAIN = "NaN for a real number outside its domain"
DISCRETE = NoGradient("the result is boolean or integer")

# Wide enough for whole vectors and a remainder; then scalar, empty, and broadcast both ways.
_SAMPLE_SHAPES = (
    [(2, 19), (2, 19), (2, 19)],
    [(), (), ()],
    [(0, 3), (3,), ()],
    [(3, 1), (2, 1, 4), (4,)],
)


def from_ufunc(
    name: str,
    ufunc: np.ufunc,
    derivative: Derivative | NoGradient,
    doc: str,
    *,
    domain: Interval = ANYWHERE,
    compute: Callable[..., Any] | None = None,
    expand: Callable[..., Any] | None = None,
    kinks: str | None = None,
) -> Builder:
    """An op with the values and the type promotion of `ufunc`."""

    def infer(*specs: TensorSpec) -> TensorSpec:
        dtype = ufunc_signature(ufunc, tuple([spec.dtype for spec in specs]))[-1]
        return spec_among(specs, broadcast_shapes(*[spec.shape for spec in specs]), dtype)

    return built_in(
        name,
        Kind.ELEMENTWISE,
        operands=operands_of(ufunc.nin),
        compute=compute or ufunc,
        infer=infer,
        expand=expand,
        promote=like_ufunc(ufunc),
        gradient=derivative if isinstance(derivative, NoGradient) else rule(derivative),
        samples=samples_of(ufunc.nin, domain),
        doc=doc,
        types=types_of(ufunc),
        kinks=kinks,
    )


def operands_of(arity: int) -> str:
    """The names of the operands of an elementwise op that takes one or two."""
    return "x" if arity == 1 else "a b"


def rule(derivative: Derivative) -> GradientRule:
    """The gradient rule that a derivative stands for."""

    def gradient(node: Node, grad: Tensor) -> list[Tensor | None]:
        terms = derivative(grad, *node.inputs, node.outputs[0])
        return terms if isinstance(terms, list) else [terms]

    # Messages then point at the formula, and not at this adapter.
    gradient.__wrapped__ = derivative  # type: ignore[attr-defined]
    return gradient


def samples_of(arity: int, domain: Interval = ANYWHERE) -> Callable[[Draw], list[Sample]]:
    """Samples for an elementwise op of `arity` inputs."""
    low, high = domain
    return lambda draw: [
        sample(*(draw(*shape, low=low, high=high) for shape in shapes[:arity]))
        for shapes in _SAMPLE_SHAPES
    ]
