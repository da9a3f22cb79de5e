"""Storing only what a loop's gradient reads of a large carry, and not the carry of every trip.

The backward body is first built on whole carries. The small tensors that it computes from them are
its residuals, and so are the products of a large weight. A second forward scan stacks those, and
the compiler lets it replace the first.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

from tensorplay.autograd.patches import in_loop
from tensorplay.graph.node import Subgraph
from tensorplay.graph.scope import changed_scope
from tensorplay.graph.shapes import is_known
from tensorplay.graph.subgraphs import call, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import post_order, with_bodies
from tensorplay.registry import ops
from tensorplay.registry.attributes import DIMENSION_SIZE
from tensorplay.registry.needs import Needs
from tensorplay.registry.ops.indexing import is_small_part, is_updatable, nominal_size
from tensorplay.registry.table import op_of
from tensorplay.registry.views import Cond, Scan, build_cond

# A smaller weight stays in the cache, and its product is quick to compute again.
_SMALLEST_WEIGHT = 2**14
# A trip's products may take this many times the memory of its carries and rows.
_MOST_STORED = 4
# The guess at an unknown size, which in a product is usually that of a batch.
_BATCH = 16


def scan_with_residuals(
    scan: Scan, traced: Subgraph, initial: Sequence[Tensor], sequences: Sequence[Tensor]
) -> tuple[Subgraph, Sequence[Tensor]]:
    """A scan's backward body and its sequences, changed to read residuals.

    The sequences start with the scan's history and its own. The results of `traced` end with the
    scan's next carries and rows.
    """
    body, forward = _split(traced, len(scan.carries) + len(scan.own_stacks))
    known = body.parameters[len(initial) :][: len(scan.body.parameters)]
    tables = [x for x, carry in zip(known, scan.carries, strict=False) if is_updatable(carry.next)]
    residuals = _residuals(body, tables, [*known, *body.captures])
    if scan.bound is None:
        residuals = list(dict.fromkeys([*residuals, *_thin_products(body, known)]))
    if not residuals:
        return body, sequences

    def storing(*parameters: Tensor) -> list[Tensor]:
        return _part_of(body, [*forward, *residuals], dict(zip(known, parameters, strict=True)))

    def reading(*parameters: Tensor) -> list[Tensor]:
        given = dict(zip([*body.parameters, *residuals], parameters, strict=True))
        return _part_of(body, body.results, given)

    starts, sources = [c.initial for c in scan.carries], [s.source for s in scan.sequences]
    again = scan.with_body(_copied(storing, known), starts, sources)
    stacks = [stack.output for stack in again.own_stacks[len(scan.own_stacks) :]]
    return _copied(reading, [*body.parameters, *residuals]), [*sequences, *stacks]


def branches_with_residuals(cond: Cond, traced: Sequence[Subgraph]) -> Sequence[Subgraph]:
    """A cond's backward branches, changed to get residuals from a second forward cond.

    The loop around it can then store those. The results of `traced` end with the cond's own.
    """
    count, tables = len(cond.node.outputs), list(filter(is_updatable, cond.captures))
    bodies, forwards = zip(*(_split(each, count) for each in traced), strict=True)
    own = [_residuals(body, tables, cond.captures) if in_loop.get() else [] for body in bodies]
    residuals = [x for part in own for x in part]
    # The branch that is not taken gives zeros, whose shape it must know.
    if not (residuals and all(is_known(x.shape) for x in residuals)):
        return bodies

    def storing(side: int) -> list[Tensor]:
        built = _part_of(bodies[side], [*forwards[side], *own[side]], {})
        found = dict(zip(own[side], built[count:], strict=True))
        return [
            *built[:count],
            *(found[x] if x in found else ops.filled_like(x, 0) for x in residuals),
        ]

    outputs = build_cond(cond.predicate, *(_copied(partial(storing, side)) for side in (0, 1)))
    given = dict(zip(residuals, outputs[count:], strict=True))
    return [_copied(partial(_part_of, body, body.results, given)) for body in bodies]


def _split(body: Subgraph, count: int) -> tuple[Subgraph, Sequence[Tensor]]:
    """The body without its last `count` results, and those."""
    kept = len(body.results) - count
    return replace(body, results=body.results[:kept]), body.results[kept:]


def _copied(build: Callable[..., Sequence[Tensor]], like: Sequence[Tensor] = ()) -> Subgraph:
    """A body of copies, which stay attributed to the nodes that their models differentiate."""
    with changed_scope(gradient_of=None, prefix=""):
        return trace(build, [x.spec for x in like])


def _residuals(body: Subgraph, tables: Sequence[Tensor], known: Sequence[Tensor]) -> list[Tensor]:
    """Tensors of the body that follow from those `known`, and spare it reading some `tables`."""
    tables = [table for table in tables if is_small_part((), table.shape)]
    if not tables or any(op_of(node).ordered for node in with_bodies(body.nodes)):
        return []
    while tables:
        parts = _small_parts(body, tables, known)
        read = _read(body, parts)
        if read.isdisjoint(tables):
            found = [x for x in parts if x in read]
            return found if 2 * _size(found) <= _size(tables) else []
        tables = [x for x in tables if x not in read]
    return []


def _thin_products(body: Subgraph, parameters: Sequence[Tensor]) -> list[Tensor]:
    """The forward products that the body reads, and that are much smaller than their weights.

    Computing one again would read a whole weight, as each trip of a recurrent layer does.
    """
    if any(op_of(node).ordered for node in with_bodies(body.nodes)):
        return []
    fixed, known, own = set(body.captures), {*body.captures, *parameters}, set(body.parameters)
    found: list[Tensor] = []
    for node in body.nodes:
        if not (known.issuperset(node.inputs) and own.isdisjoint(node.outputs)):
            continue
        known.update(node.outputs)
        if fixed.issuperset(node.inputs):
            fixed.update(node.outputs)
        elif node.op == "matmul":
            weight = _size(x for x in node.inputs if x in fixed and is_known(x.shape))
            if weight >= max(_SMALLEST_WEIGHT, 4 * nominal_size(node.outputs[0].shape, _BATCH)):
                found += node.outputs
    read = _read(body, found) if found else set()
    found = [x for x in found if x in read]
    return found if _size(found, _BATCH) <= _MOST_STORED * _size(parameters, _BATCH) else []


def _part_of(
    body: Subgraph, results: Sequence[Tensor], given: dict[Tensor, Tensor]
) -> list[Tensor]:
    """Build some of a body's tensors in the current graph, with stand-ins for some others."""
    outer = {x: x for x in body.captures} | given
    part = replace(body, parameters=(), captures=tuple(outer), results=tuple(results))
    return call(part, [], outer)


def _size(tensors: Iterable[Tensor], *guess: int) -> int:
    return sum(nominal_size(x.shape, *guess) for x in tensors)


def _small_parts(
    body: Subgraph, tables: Sequence[Tensor], given: Sequence[Tensor]
) -> dict[Tensor, None]:
    """The first small tensors on each way from a table, among those that need no gradient."""
    known, table_of = set(given), {table: table for table in tables}
    parameters, parts = set(body.parameters), dict[Tensor, None]()
    for node in body.nodes:
        if not (known.issuperset(node.inputs) and parameters.isdisjoint(node.outputs)):
            continue
        known.update(node.outputs)
        table = next((table_of[x] for x in node.inputs if x in table_of), None)
        if table is None or node.op == DIMENSION_SIZE:
            continue
        for y in node.outputs:
            if is_small_part(y.shape, table.shape):
                parts[y] = None
            else:
                table_of[y] = table
    return parts


def _read(body: Subgraph, given: Collection[Tensor]) -> set[Tensor]:
    """The tensors whose values the body's results need, if those `given` are at hand."""
    needs, ends = Needs(), {*given, *body.captures}
    return set(post_order(body.results, lambda x: () if x in ends else needs(x)))
