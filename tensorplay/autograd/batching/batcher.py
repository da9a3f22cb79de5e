"""Batching any node: by its rule, through its bodies or its expansion, or else row by row."""

from collections.abc import Callable, Sequence

from tensorplay.autograd.batching.bodies import batch_bodies, row_by_row
from tensorplay.autograd.batching.lanes import in_lanes
from tensorplay.autograd.batching.rows import Rows, is_batched, with_rows
from tensorplay.autograd.batching.rules import rule_for
from tensorplay.autograd.cotangent import Cotangent, or_zeros, values_of
from tensorplay.autograd.custom import custom_node, in_current_scope
from tensorplay.autograd.sweep import copies_of, sweep
from tensorplay.graph.building import current_graph
from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.errors import ShapeError, TensorPlayError, locate
from tensorplay.graph.node import Node, describe
from tensorplay.graph.scope import beside, changed_scope
from tensorplay.graph.source import definition_of
from tensorplay.graph.subgraphs import call, call_in_place, copy_node, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.aggregations import find_aggregation
from tensorplay.registry.attributes import Size, split_inputs
from tensorplay.registry.backwards import owner_of
from tensorplay.registry.declare import expand_node
from tensorplay.registry.op import BUILT_IN, NoGradient
from tensorplay.registry.ops.calls import gradient_specs
from tensorplay.registry.table import op_of, registered_gradient


class Batcher:
    """Rebuilds nodes for `size` rows at once."""

    def __init__(self, size: Size) -> None:
        self._size = size
        # The new node that best stands for each old one, for gradient nodes to point at.
        self._counterparts: dict[Node | None, Node] = {}

    def __call__(self, node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
        folder, slash, _ = node.name.rpartition("/")
        forward = self._counterparts.get(node.gradient_of, node.gradient_of)
        graph, start = current_graph(), len(current_graph())
        try:
            scope = changed_scope(prefix=folder + slash, model=node, gradient_of=forward)
            with scope, beside(node.device):
                outputs = self._batch(node, inputs)
        except TensorPlayError as error:
            locate(error, f"the vmap of {describe(node)}", node.source, final=True)
            raise
        alike = (new for new in graph._nodes_from(start) if new.op == node.op)
        self._counterparts[node] = next(alike, outputs[0].node)
        return outputs

    def _batch(self, node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
        if not any(map(is_batched, inputs, node.inputs)):
            return copy_node(node, inputs)
        rows, op = Rows(node, inputs, self._size, self), op_of(node)
        if any(rows.outer[size].ndim for size in split_inputs(node)[1]):
            raise ShapeError(
                "a size cannot differ from row to row; index with `start + tp.arange(n)`, or "
                "select with tp.where"
            )
        if node.op == ops.CUSTOM_GRADIENT:
            return _custom(rows)
        rule = batch_bodies if node.subgraphs else rule_for(op)
        if rule is None and op.is_composite:
            rule = _composite
        return (rule and rule(rows)) or in_lanes(rows, Batcher) or row_by_row(rows)


def _composite(rows: Rows) -> Sequence[Tensor]:
    """The expansion, batched, with the gradient that the op has."""
    node, gradient = rows.node, registered_gradient(op_of(rows.node))
    body = trace(lambda *inputs: expand_node(node, inputs), [x.spec for x in node.inputs])
    values = call(body, rows.inputs, {}, rows.rebuild)
    if gradient is None:
        return values
    if isinstance(gradient, NoGradient):
        return [ops.stop_gradient(value) for value in values]
    backward = in_current_scope()(lambda: _own_backward(node))
    inputs = ops.CustomInputs(_with_rows(values, rows), rows.inputs, [], [])
    return _with_batched_backward(inputs, backward, node.op, str(definition_of(gradient)))


def _own_backward(node: Node) -> ops.Backward:
    """A node's gradient, in the form of a custom one."""
    count = len(node.outputs)
    positions = [i for i, x in enumerate(node.inputs) if is_inexact(x.dtype)]

    def terms(*parameters: Tensor) -> list[Tensor]:
        inputs = copies_of(parameters[count : count + len(node.inputs)])
        ys = [y for y in copy_node(node, inputs) if is_inexact(y.dtype)]
        seeds = zip(ys, map(Cotangent, parameters[count + len(inputs) :]), strict=True)
        xs = [inputs[position] for position in positions]
        return or_zeros(values_of(sweep(seeds, xs, find_aggregation("add_n"))), xs)

    specs = [x.spec for x in (*node.outputs, *node.inputs)]
    body = trace(terms, specs + gradient_specs(node.outputs))
    return ops.Backward(body, tuple(count + position for position in positions))


def _custom(rows: Rows) -> Sequence[Tensor]:
    attrs = rows.node.attrs
    values, *others = ([rows.outer[x] for x in part] for part in ops.custom_inputs(rows.node))
    inputs = ops.CustomInputs(_with_rows(values, rows), *others)
    return _with_batched_backward(inputs, attrs["backward"], attrs["function"], attrs["defined_at"])


def _with_rows(values: Sequence[Tensor], rows: Rows) -> list[Tensor]:
    return [with_rows(*pair, rows.size) for pair in zip(values, rows.node.outputs, strict=True)]


def _with_batched_backward(
    inputs: ops.CustomInputs, of_one_row: Callable[[], ops.Backward], function: str, defined_at: str
) -> Sequence[Tensor]:
    """Each term has rows. For an input that all rows share, the sweep sums them."""
    specs = [x.spec for part in inputs for x in part]
    specs += gradient_specs(inputs.values)

    @in_current_scope()
    def backward() -> ops.Backward:
        body, positions = of_one_row()

        def terms(*parameters: Tensor) -> list[Tensor]:
            size = ops.size_of(parameters[0], 0)
            results = call_in_place(body, parameters, Batcher(size))
            return [with_rows(*pair, size) for pair in zip(results, body.results, strict=True)]

        return ops.Backward(trace(terms, specs), positions)

    if defined_at != BUILT_IN:
        vars(backward).update(owner=owner_of(of_one_row))
        return custom_node(inputs, backward, function, defined_at)
    # The library's rules refer to each other in a cycle. Batched, they must too, or no file could
    # hold every order.
    known = vars(of_one_row).setdefault("batched", {})
    return custom_node(inputs, known.setdefault(tuple(specs), backward), function, defined_at)
