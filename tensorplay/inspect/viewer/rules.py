"""Each node's gradient rule, printed from what the rule builds for its attributes and shapes."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from tensorplay.autograd.gradients import gradients
from tensorplay.autograd.traced import scratch
from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.fingerprints import fingerprint
from tensorplay.graph.node import Node, Subgraph
from tensorplay.graph.subgraphs import copy_node, replay
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors, with_bodies
from tensorplay.inspect.catalogue import input_names, rule_terms, unavailable
from tensorplay.inspect.formulas import call_text, formula_in_parts
from tensorplay.inspect.viewer.bodies import parameters_of
from tensorplay.inspect.viewer.labels import dimension_name, short_name
from tensorplay.registry import ops
from tensorplay.registry.attributes import split_inputs
from tensorplay.registry.op import Kind, NoGradient
from tensorplay.registry.table import effective_gradient, op_of
from tensorplay.registry.views import is_loop, loop_view

# A rule takes about a millisecond to build, and a page should not take minutes.
_MOST_RULES = 3000
_LARGEST_BODY = 200
_MOST_INPUTS = 32

_TOO_MANY = f"(no formula: a page has at most {_MOST_RULES:,} different rules)"
_FROM_THE_BODY = "It follows from the rules of the nodes in the body."
_FOR_EACH_TRIP = "For each trip, from the last to the first:"


def rules_of(nodes: Sequence[Node]) -> tuple[list[list[str]], dict[Node, int]]:
    """The distinct rules as lines of text, and the number of each node's."""
    known: dict[Hashable, int] = {}
    texts: list[list[str]] = []
    numbers = {}
    for node in sorted(nodes, key=lambda node: node.gradient_of is not None):
        key = _key(node)
        if key not in known and len(texts) <= _MOST_RULES:
            known[key] = len(texts)
            texts.append(_rule(node) if len(texts) < _MOST_RULES else [_TOO_MANY])
        numbers[node] = known.get(key, _MOST_RULES)
    return texts, numbers


def _key(node: Node) -> Hashable:
    """Equal for nodes whose rules read the same."""
    op = op_of(node)
    if node.subgraphs:
        return node
    if not node.inputs or isinstance(effective_gradient(op), NoGradient):
        return op
    specs = [x.dtype if op.kind is Kind.ELEMENTWISE else x.spec for x in node.inputs]
    return op, fingerprint(node.attrs), *specs, *map(_size_name, split_inputs(node)[1])


def _rule(node: Node) -> list[str]:
    op = op_of(node)
    if isinstance(gradient := effective_gradient(op), NoGradient):
        return [f"none: {gradient.reason}"]
    if gradient is None and not op.is_composite:
        return ["none: no rule is registered"]
    if not any(is_inexact(y.dtype) for y in node.outputs):
        return ["none: its result is not floating"]
    inside = list(with_bodies([node]))
    # Tracing a custom gradient runs the user's code, which looking at a graph should not do.
    if node.op == ops.CUSTOM_GRADIENT:
        return [f"The custom gradient of {node.attrs['function']}."]
    if len(inside) > _LARGEST_BODY or any(each.op == ops.CUSTOM_GRADIENT for each in inside):
        return [_FROM_THE_BODY]
    with scratch():
        try:
            return list(_of_bodies(node) if node.subgraphs else _of_op(node))
        except Exception as error:
            return [unavailable(error)]


def _of_op(model: Node) -> Iterator[str]:
    node = copy_node(model, list(map(_symbol, model.inputs)))[0].node
    names = input_names(op_of(node), node)
    sizes = dict(zip(split_inputs(node)[1], map(_size_name, split_inputs(model)[1]), strict=True))
    yield f"y = {call_text(node, names | sizes)}"
    terms, known = rule_terms(node, names | sizes)
    for x, name in list(names.items())[:_MOST_INPUTS]:
        yield _line(f"for {name}: ", terms[x], known) if x in terms else f"for {name}: None"
    if len(names) > _MOST_INPUTS:
        yield f"… and {len(names) - _MOST_INPUTS:,} more inputs"


def _of_bodies(node: Node) -> Iterator[str]:
    if is_loop(node):
        loop, names = loop_view(node), {x: p.name for x, p in parameters_of(node).items()}
        results = {f"next_{names[carry.parameter]}": carry.next for carry in loop.carries}
        yield _FOR_EACH_TRIP
        yield from _of_body(loop.body, names, results | _outputs([s.row for s in loop.own_stacks]))
        return
    headings = ["If true:", "If false:"] if node.op == ops.COND else ["The body runs again:"]
    for heading, body in zip(headings, node.subgraphs, strict=True):
        yield heading
        yield from _of_body(body, {}, _outputs(body.results))


def _outputs(results: Sequence[Tensor]) -> dict[str, Tensor]:
    return {f"y{number}" if len(results) > 1 else "y": y for number, y in enumerate(results)}


def _of_body(body: Subgraph, roles: dict[Tensor, str], results: dict[str, Tensor]) -> Iterator[str]:
    """The floating results of one run of a body, and what their gradients give each input."""
    copies = {x: _symbol(x) for x in (*body.parameters, *body.captures)}
    xs = {x: copy for x, copy in copies.items() if is_inexact(x.dtype)}
    names = {copies[x]: name for x, name in (_capture_names(body) | roles).items()}
    nodes = ancestors(body.results, cut=copies)
    replay(nodes, copies, copy_node)
    ys = {name: copies[y] for name, y in results.items() if is_inexact(y.dtype)}
    # What is read twice is written once, under the name that it has in the picture.
    reads = Counter(x for node in nodes for x in node.inputs)
    shared = [(y.name, copies[y]) for node in nodes for y in node.outputs if reads[y] > 1]
    for name, y in sorted([*ys.items(), *shared], key=lambda each: each[1].node.serial):
        yield _line(f"{name} = ", y, names)
        names.setdefault(y, name)
    seeds = {_symbol(y): f"g_{name}" for name, y in ys.items()}
    terms = gradients(list(ys.values()), list(xs.values()), grad_ys=list(seeds))
    for (x, copy), term in zip(xs.items(), terms, strict=True):
        if term is not None:
            is_summed = bool(roles) and x not in roles
            yield _line(
                f"for {names[copy]}{', summed over trips' * is_summed}: ", term, names | seeds
            )


def _capture_names(body: Subgraph) -> dict[Tensor, str]:
    """Short names, unless two would be the same."""
    short = {x: short_name(x.node) + f":{x.position}" * bool(x.position) for x in body.captures}
    return short if len(set(short.values())) == len(short) else {x: x.name for x in short}


def _line(start: str, result: Tensor, names: dict[Tensor, str]) -> str:
    text, parts = formula_in_parts(result, names)
    return "\n".join([start + text + ", where" * bool(parts), *parts])


def _symbol(like: Tensor) -> Tensor:
    return ops.placeholder(shape=like.shape, dtype=like.dtype)


def _size_name(size: Tensor) -> str:
    return dimension_name(size.node) or short_name(size.node)
