"""A function that is traced once, with the tensors that it closes over made explicit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tensorplay.autograd.cotangent import Cotangent, or_zeros, values_of
from tensorplay.autograd.forward import push_forward
from tensorplay.autograd.sweep import copies_of, sweep
from tensorplay.graph.node import Subgraph
from tensorplay.graph.subgraphs import Rebuild, call, call_in_place, copy_node, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import with_bodies
from tensorplay.registry import ops
from tensorplay.registry.aggregations import find_aggregation
from tensorplay.registry.table import op_of

Function = Callable[..., Tensor]


@dataclass(frozen=True)
class Closure:
    """A body with one result, and a value for each of its captures. A call builds it again."""

    body: Subgraph
    captures: Sequence[Tensor]
    rebuild: Rebuild = copy_node

    def __call__(self, *arguments: Tensor) -> Tensor:
        outer = dict(zip(self.body.captures, self.captures, strict=True))
        return call(self.body, arguments, outer, self.rebuild)[0]

    @property
    def quiet(self) -> "Closure":
        """The same function for a derivative, where `debug_print` prints nothing."""
        return replace(self, rebuild=ops.recomputed)

    def over(self, captures: Sequence[Tensor]) -> "Closure":
        """The quiet function, closed over other tensors."""
        return replace(self.quiet, captures=captures)


def closure_of(function: Function, *like: Tensor) -> Closure:
    """`function` of arguments like these."""
    return hoisted(trace(lambda *arguments: [function(*arguments)], [x.spec for x in like]))


def hoisted(body: Subgraph) -> Closure:
    """The body, less what it computes from its captures alone, which is built here and now.

    So that is computed once for a whole solve, and need have a gradient only if one is asked for.
    An op with a side effect stays.
    """
    varying, outer = set(body.parameters), set(body.captures)
    for node in body.nodes:
        has_effect = any(op_of(each).ordered for each in with_bodies([node]))
        if has_effect or not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
        elif not outer.isdisjoint(node.inputs):
            outer.update(node.outputs)
    read = [x for node in body.nodes if node.outputs[0] in varying for x in node.inputs]
    captures = tuple(dict.fromkeys(x for x in (*read, *body.results) if x in outer))
    values = call_in_place(replace(body, parameters=(), results=captures))
    return Closure(replace(body, captures=captures), values)


def pushed(
    function: Function, point: Sequence[Tensor], tangents: Sequence[Tensor | None]
) -> tuple[Tensor, Tensor]:
    """The function's value at a point, and its Jacobian there times the tangents."""
    xs = copies_of(point)
    y = function(*xs)
    seeds = [(x, Cotangent(t)) for x, t in zip(xs, tangents, strict=True) if t is not None]
    return y, or_zeros(values_of(push_forward(seeds, [y])), [y])[0]


def pulled(function: Function, point: Sequence[Tensor], weights: Tensor) -> list[Tensor | None]:
    """The transposed Jacobian at a point times `weights`: a term or None for each argument."""
    xs = copies_of(point)
    seeds = [(function(*xs), Cotangent(weights))]
    return values_of(sweep(seeds, xs, find_aggregation("add_n"), set(xs)))


def linearised(function: Function, x: Tensor) -> Closure:
    """The product with the function's Jacobian at x."""
    return closure_of(lambda v: pushed(function, [x], [v])[1], x)


def transposed(function: Function, x: Tensor) -> Closure:
    """The product with the transpose of the function's square Jacobian at x."""
    return closure_of(lambda u: or_zeros(pulled(function, [x], u), [x])[0], x)
