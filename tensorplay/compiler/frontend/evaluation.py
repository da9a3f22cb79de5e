"""Computing one node with NumPy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorplay.compiler.frontend.program import at_node
from tensorplay.graph.dtypes import Array, frozen_copy
from tensorplay.graph.errors import ArgumentTypeError, ShapeError, adopt
from tensorplay.graph.node import Node
from tensorplay.registry.apply import CONSTANT
from tensorplay.registry.misuse import advise_keywords
from tensorplay.registry.table import op_of


def compute_node(
    node: Node,
    inputs: Sequence[Array],
    attrs: Mapping[str, Any],
    shapes: Sequence[tuple[int, ...]],
) -> list[Array]:
    """The node's outputs, checked against the `shapes` that its type rule gave."""
    op = op_of(node)
    compute = op.compute
    assert compute is not None
    try:
        # A user's function gets copies, since `ufunc.at` writes even to a read-only array.
        # Infinities and NaN are values like any other, as they are in a kernel.
        with np.errstate(all="ignore"):
            returned = compute(*(inputs if op.primitive else map(frozen_copy, inputs)), **attrs)
        return _checked(node, returned, shapes)
    except Exception as error:
        adopted = at_node(adopt(error, compute_failed(node)), node)
        numbers = (i for i, x in enumerate(node.inputs) if x.node.op == CONSTANT and x.ndim == 0)
        advise_keywords(adopted, op, numbers)
        raise adopted from (error.__cause__ if adopted is error else error)


def compute_failed(node: Node) -> str:
    """How the message of an error in computing a node starts, on every device."""
    return f"the compute function of {node.op!r} failed"


def _checked(node: Node, returned: Any, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    is_several = isinstance(returned, tuple) or (isinstance(returned, list) and len(shapes) > 1)
    arrays = [np.asarray(item) for item in (returned if is_several else [returned])]
    if len(arrays) != len(shapes):
        raise ShapeError(f"compute returned {len(arrays)} arrays, not {len(shapes)}")
    for array, shape, output in zip(arrays, shapes, node.outputs, strict=True):
        if array.shape != shape or array.dtype != output.dtype:
            kind = ShapeError if array.shape != shape else ArgumentTypeError
            raise kind(
                f"compute returned {array.dtype}{array.shape}, but the type rule promised "
                f"{output.dtype}{shape}; correct compute, or declare the op with infer="
            )
    return arrays
