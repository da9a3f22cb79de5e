"""Ops between the ranks of an MPI job. Gradients are those of the sum of all ranks' losses."""

from collections.abc import Callable
from typing import Any

from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import ArgumentTypeError
from tensorplay.graph.shapes import TensorSpec
from tensorplay.registry import mpi
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import GradientRule, Kind, sample
from tensorplay.registry.parameters import COUNT


def _summable(x: TensorSpec, **_: Any) -> TensorSpec:
    if x.dtype.kind == "b":
        raise ArgumentTypeError("booleans cannot be summed over ranks; convert with tp.astype")
    return x


def _collective(
    name: str,
    compute: Callable[..., Array],
    infer: Callable[..., Any],
    gradient: GradientRule,
    **attrs: Any,
) -> Builder:
    return built_in(
        name,
        Kind.OPAQUE,
        attrs=dict.fromkeys(attrs, COUNT),
        compute=compute,
        infer=infer,
        gradient=gradient,
        samples=lambda draw: [sample(draw(*shape), **attrs) for shape in [(2, 3), (), (0, 3)]],
        ordered=True,
        on_host=True,
    )


all_reduce: Builder = _collective(
    "all_reduce", mpi.summed, _summable, lambda node, grad: [all_reduce(grad)]
)
broadcast: Builder = _collective(
    "broadcast",
    mpi.from_root,
    lambda x, root: x,
    lambda node, grad: [reduce_to_root(grad, **node.attrs)],
    root=0,
)
# The sum on `root`, and zeros on the other ranks.
reduce_to_root: Builder = _collective(
    "reduce_to_root",
    mpi.summed,
    _summable,
    lambda node, grad: [broadcast(grad, **node.attrs)],
    root=0,
)
