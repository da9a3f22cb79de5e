"""The invariants of a program, and of its symbolic sizes."""

from collections.abc import Iterable, Sequence
from functools import partial

from tensorplay.compiler.frontend.program import Program, is_live
from tensorplay.compiler.frontend.sized_program import SizedProgram
from tensorplay.compiler.frontend.symbols import symbol_values
from tensorplay.compiler.invariants import VerificationError
from tensorplay.graph.node import PLACEHOLDER, Node
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import with_bodies
from tensorplay.registry import ops
from tensorplay.registry.needs import value_inputs
from tensorplay.registry.table import op_of

_error = partial(VerificationError, "program")


def verify_program(program: Program) -> None:
    """Check definitions and scopes, inlining, liveness, and the nodes' numbers."""
    roots = [*program.fetches, *program.groups, *program.assignments.values()]
    _verify_scope(program.nodes, (), [*program.feeds, *roots])
    nodes, feeds = list(with_bodies(program.nodes)), set(program.feeds)
    if list(program.numbered) != nodes or program.numbers != {n: i for i, n in enumerate(nodes)}:
        raise _error("the numbering", "does not list every node once, in order")
    for tensor in roots:
        if tensor not in program.live:
            raise _error(tensor.node, "is fetched or assigned, but is not live")
    for variable, new in program.assignments.items():
        if new.node.op != ops.ASSIGN or new.dtype != variable.dtype:
            raise _error(new.node, f"is no assignment to {variable.name!r}")
    for node in nodes:
        if op_of(node).is_composite and is_live(node, program) and node not in program.fallbacks:
            raise _error(node, "is a composite that was not inlined")
        if node.subgraphs or not is_live(node, program):
            continue
        if node.op == PLACEHOLDER and node.outputs[0] not in feeds:
            raise _error(node, "is live, but is not fed")
        if not program.live.issuperset(value_inputs(node)):
            raise _error(node, "is live, but reads a tensor that is not")


def _verify_scope(
    nodes: Sequence[Node], captures: Iterable[Tensor], results: Sequence[Tensor]
) -> None:
    defined = set(captures)
    for node in nodes:
        if not defined.issuperset(node.inputs):
            raise _error(node, "reads a tensor that is not defined before it in its scope")
        if not defined.isdisjoint(node.outputs):
            raise _error(node, "is defined twice")
        inputs = set(node.inputs) if node.subgraphs else set()
        for body in node.subgraphs:
            if not inputs.issuperset(body.captures):
                raise _error(node, "has a body whose captures are not among its inputs")
            _verify_scope(body.nodes, body.captures, [*body.parameters, *body.results])
        defined.update(node.outputs)
    for tensor in results:
        if tensor not in defined:
            raise _error(tensor.node, "is an argument or a result, but is not in scope")


def verify_symbols(sized: SizedProgram) -> None:
    """Check that each symbolic shape, given the symbols' values, is the shape in this run."""
    program, sizes, symbols = sized
    error = partial(VerificationError, "symbols")
    values = symbol_values(symbols.definitions, program, sizes)
    for node in program.numbered:
        for tensor in node.outputs:
            symbolic, real = symbols.shape(tensor), sizes.shape(tensor)
            if any(not isinstance(size, int) and size not in values for size in symbolic):
                raise error(node, f"has the shape {symbolic}, with a symbol that is not defined")
            if tuple(values[size] if isinstance(size, str) else size for size in symbolic) != real:
                raise error(node, f"has the shape {symbolic}, which is not {real} in this run")
            if any(isinstance(size, str) and values[size] < 2 for size in symbolic):
                raise error(node, f"has the shape {symbolic}, where a symbol stands for 0 or 1")
