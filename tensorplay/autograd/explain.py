"""Why a gradient is None, in prose."""

from collections.abc import Collection, Iterator, Sequence

from tensorplay.autograd.cotangent import Cotangent, uniform_gradient
from tensorplay.autograd.paths import depending_on, is_blocked, operands
from tensorplay.autograd.sweep import pull_back
from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.errors import GradientNotRegisteredError, TensorPlayError
from tensorplay.graph.graph import root_of
from tensorplay.graph.modes import grad_enabled, setting
from tensorplay.graph.node import Node
from tensorplay.graph.scope import changed_scope
from tensorplay.graph.source import definition_of
from tensorplay.graph.subgraphs import trace
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors, post_order, with_bodies
from tensorplay.registry import ops
from tensorplay.registry.aggregations import find_aggregation
from tensorplay.registry.needs import Needs
from tensorplay.registry.op import Kind, NoGradient
from tensorplay.registry.request import Request
from tensorplay.registry.table import effective_gradient, op_of
from tensorplay.registry.views import is_loop, loop_view

_MOST_REASONS = 8


def explanation(ys: Sequence[Tensor], x: Tensor, stops: Collection[Tensor] = ()) -> str:
    """Whether `x` has a gradient from `ys`, and what cuts each path that is cut."""
    names = ", ".join(repr(y.name) for y in ys[:3]) + ", ..." * (len(ys) > 3)
    has_none = f"{_located(x)} has no gradient from {names}, so the result is None"
    if not is_inexact(x.dtype):
        return (
            f"{has_none}: it has the type {x.dtype}, and an integer or a boolean carries no "
            "gradient. Make it floating point, or convert it with tp.astype and differentiate "
            "with respect to the result."
        )
    needed = set(post_order(ys, Needs()))
    if x not in needed and not any(is_computed_from(y, x) for y in ys):
        return f"{has_none}: there is no path between them. {_hint(ys, x)}"
    walk = _Walk(x, needed, stops)
    for node in ancestors(ys, since=x.node.serial):
        walk.visit(node)
    if walk.failures:
        return _listed(f"The gradient of {names} in {_located(x)} raises an error:", walk.failures)
    if walk.reached.isdisjoint(ys):
        return _listed(f"{has_none}. Every path between them is cut:", walk.cuts)
    has_one = f"{_located(x)} has a gradient from {names}."
    if walk.cuts:
        return _listed(f"{has_one} Some paths add nothing to it:", walk.cuts)
    return f"{has_one} No path between them is cut."


def is_computed_from(y: Tensor, x: Tensor) -> bool:
    """Whether any path leads from the value of `x` to `y`, differentiable or not."""
    needs = Needs()

    def sources(tensor: Tensor) -> list[Tensor]:
        node = tensor.node
        if node.serial <= x.node.serial:
            return []
        return [*needs(tensor), *(operands(node) if node.op == ops.CUSTOM_GRADIENT else ())]

    return x in set(post_order([y], sources))


def why_blocked(node: Node) -> str:
    """Why nothing passes through a node that is blocked, or that has no floating output."""
    where, gradient = f"{node.name!r} (built at {node.source})", effective_gradient(op_of(node))
    if node.no_grad:
        return f"{where} was built under no_grad; build it outside, or under enable_grad"
    if node.op == "stop_gradient":
        return f"{where} is a stop_gradient"
    dtype = node.outputs[0].dtype
    of_type = f"has the type {dtype}, and an integer or a boolean carries no gradient"
    if not isinstance(gradient, NoGradient):
        return f"{where}, a {node.op}, {of_type}"
    text = f"{where} is a {node.op}, which is non-differentiable: {gradient.reason}"
    return text + "; tp.registry.override_gradient can give it a rule" * is_inexact(dtype)


def rule_location(node: Node) -> str:
    """The file and line of the rule that is in force for the node."""
    if node.op == ops.CUSTOM_GRADIENT:
        return str(node.attrs["defined_at"])
    return str(definition_of(effective_gradient(op_of(node))) or op_of(node).source)


class _Walk:
    """Follows a gradient's paths forwards, asking each node's real rule whether it passes."""

    def __init__(self, x: Tensor, needed: set[Tensor], stops: Collection[Tensor]) -> None:
        self.reached = {x}
        self.cuts: list[str] = []
        self.failures: list[str] = []
        self._needed, self._stops = needed, stops
        # The inside of a function with a custom gradient, where nothing is differentiated.
        self._hidden: set[Tensor] = set()
        for node in {y.node for y in needed if y.node.op == ops.CUSTOM_GRADIENT}:
            self._hidden |= set(node.inputs) - set(operands(node))

    def visit(self, node: Node) -> None:
        if self.reached.isdisjoint(operands(node)) or op_of(node).kind is Kind.SOURCE:
            return
        is_custom = not self._hidden.isdisjoint(node.outputs)
        wanted = [y for y in node.outputs if y in self._needed or is_custom]
        passing = [y for y in wanted if y not in self._stops and self._passes(y, is_custom)]
        self.reached.update(passing)
        if is_custom:
            return
        if inner := list(self._inner_cuts(node)):
            self.cuts += inner
        elif wanted and not passing:
            self.cuts.append(self._reason(node))

    def _passes(self, y: Tensor, is_hidden: bool) -> bool:
        node = y.node
        if is_blocked(node) or not is_inexact(y.dtype):
            return False
        if is_hidden:
            return True
        used, wanted = [z is y for z in node.outputs], [x in self.reached for x in node.inputs]

        def terms() -> list[Tensor]:
            seeds = [Cotangent(uniform_gradient(y, 1)) if is_used else None for is_used in used]
            found = pull_back(node, seeds, Request(used, wanted, find_aggregation("add_n")))
            return [term.value for term in found if term is not None]

        try:
            with changed_scope(graph=node.graph), setting(grad_enabled, True):
                return bool(trace(terms, []).results)
        except GradientNotRegisteredError as error:
            self.failures.append(f"at {node.name!r} (built at {node.source}), {error.args[0]}")
        except TensorPlayError as error:
            self.failures.append(
                f"the rule for {node.name!r} (built at {node.source}) raises: {error.args[0]}"
            )
        return True

    def _inner_cuts(self, node: Node) -> Iterator[str]:
        if is_blocked(node) or not node.subgraphs:
            return
        inner = list(with_bodies([node]))
        varying: set[Tensor] = {x for x in node.inputs if x in self.reached}
        count = 0
        while len(varying) > count:
            count = len(varying)
            varying = depending_on(varying, inner) | set(_varying_parameters(inner, varying))
        for other in inner[:-1]:
            is_needed = not self._needed.isdisjoint(other.outputs)
            is_cut = varying.isdisjoint(other.outputs) and not varying.isdisjoint(operands(other))
            if is_needed and is_cut and op_of(other).kind is not Kind.SOURCE:
                yield f"inside the {node.op} {node.name!r}, {why_blocked(other)}"

    def _reason(self, node: Node) -> str:
        where = f"{node.name!r} (built at {node.source})"
        if any(y in self._stops for y in node.outputs):
            return f"{where} is among the stop_gradients"
        if is_blocked(node) or not any(is_inexact(y.dtype) for y in node.outputs):
            return why_blocked(node)
        if callable(effective_gradient(op_of(node))) and not node.subgraphs:
            return (
                f"the gradient rule of {where}, at {rule_location(node)}, gives None for that input"
            )
        return f"{where} is a {node.op} whose result does not depend differentiably on that input"


def _varying_parameters(nodes: Sequence[Node], varying: set[Tensor]) -> Iterator[Tensor]:
    for loop in map(loop_view, filter(is_loop, nodes)):
        yield from (c.parameter for c in loop.carries if c.initial in varying or c.next in varying)
        yield from (sequence.parameter for sequence in loop.sequences if sequence.source in varying)


def _hint(ys: Sequence[Tensor], x: Tensor) -> str:
    if any(root_of(y.graph) is not root_of(x.graph) for y in ys):
        return "They belong to different graphs."
    if any(is_computed_from(x, y) for y in ys):
        return f"It is {x.name!r} that is computed from the other; swap the arguments."
    behind = {tensor for node in ancestors(ys) for tensor in node.inputs}
    if x in behind:
        return f"Only the shape of {x.name!r} is used, or it is used where no result depends on it."
    source = x
    while source not in behind and source.node.inputs:
        source = source.node.inputs[0]
    if source in behind and source is not x:
        return (
            f"Both are computed from {_located(source)}. Differentiate with respect to that, and "
            f"take the part that you need; or compute from {x.name!r} itself."
        )
    return f"Nothing that is differentiated is computed from {x.name!r}."


def _located(x: Tensor) -> str:
    return f"{x.name!r} (built at {x.node.source})"


def _listed(heading: str, reasons: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(reasons))
    lines = [f"- {reason[0].upper()}{reason[1:]}." for reason in distinct[:_MOST_REASONS]]
    rest = len(distinct) - _MOST_REASONS
    return "\n".join([heading, *lines, *[f"- And {rest} more."] * (rest > 0)])
