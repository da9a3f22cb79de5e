"""The shapes of a copy whose inputs tell other sizes than the original's did.

Equal names stand for equal sizes, and builders leave out checks and sums where they see them. So a
copy must not go on saying "batch" of a size that now comes from another tensor.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tensorplay.compiler.frontend.sizes import parameter_shapes
from tensorplay.graph.errors import TensorPlayError, locate
from tensorplay.graph.node import Node, Subgraph, describe
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.apply import infer_outputs
from tensorplay.registry.attributes import (
    DIMENSION_SIZE,
    Size,
    fill_dynamic_sizes,
    split_dynamic_sizes,
    split_inputs,
)
from tensorplay.registry.table import op_of


class Parts(NamedTuple):
    """What a new node is made of, besides its bodies and their captures."""

    inputs: Sequence[Tensor]
    attrs: Mapping[str, object]
    specs: Sequence[TensorSpec]


def may_change_shapes(new: Tensor, old: Tensor) -> bool:
    """Whether the readers of `old` may have other shapes with `new`. An integer may be a size."""
    return new.shape != old.shape or (old.ndim == 0 and old.dtype.kind in "iu")


def inferred_again(node: Node, inputs: Sequence[Tensor], bodies: Sequence[Subgraph]) -> Parts:
    """The parts of a node like `node` on other inputs, as its builder would have found them."""
    op, count = op_of(node), len(split_inputs(node)[0])
    attrs, sizes = split_dynamic_sizes(op, fill_dynamic_sizes(node, map(_known, inputs[count:])))
    results = {"results": [y.spec for body in bodies for y in body.results]} if bodies else {}
    try:
        specs = infer_outputs(op, [x.spec for x in inputs[:count]], attrs | results)
    except TensorPlayError as error:
        locate(error, f"the edited copy of {describe(node)}", node.source, final=True)
        raise
    return Parts([*inputs[:count], *sizes], attrs, specs if isinstance(specs, tuple) else [specs])


def parameter_specs(node: Node, inputs: Sequence[Tensor]) -> list[TensorSpec]:
    """Those of the body of a node like `node` on other inputs."""
    shapes = parameter_shapes(node, [x.shape for x in inputs])
    pairs = zip(shapes, node.subgraphs[0].parameters, strict=True)
    return [TensorSpec(shape, x.dtype) for shape, x in pairs]


def _known(size: Tensor) -> Size:
    """The size as an int, if it is a dimension that the edit has made known."""
    if size.node.op != DIMENSION_SIZE:
        return size
    dimension = size.node.inputs[0].shape[size.node.attrs["axis"]]
    return dimension if isinstance(dimension, int) else size
