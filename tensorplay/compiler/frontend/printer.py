"""A program and its symbolic sizes as text. Tensors are `$0`, `$1` and so on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tensorplay.compiler.frontend.program import Program, is_live, user_node
from tensorplay.compiler.frontend.sized_program import SizedProgram
from tensorplay.compiler.frontend.symbols import symbol_values
from tensorplay.compiler.notation import Names, call_text, commented, indented, listing, type_text
from tensorplay.graph.node import PARAMETER, VARIABLE, Node
from tensorplay.graph.shapes import is_known
from tensorplay.graph.subgraphs import explicit_inputs
from tensorplay.graph.tensor import Tensor


def format_program(program: Program) -> str:
    """A line for each node, with the name of the user's node that it comes from."""
    names = Names("$")
    lines = list(_nodes(program.nodes, program, names))
    lines += (f"assign {x.name!r} = {names[new]}" for x, new in program.assignments.items())
    if program.fetches:
        lines.append(f"return {names.listed(program.fetches)}")
    return listing(lines)


def format_symbols(sized: SizedProgram) -> str:
    """Each symbol's definition, and then the tensors of each type that has a dynamic size."""
    program, sizes, symbols = sized
    names = Names("$")
    for _ in _nodes(program.nodes, program, names):  # This numbers the tensors as there.
        pass
    by_type: dict[str, list[Tensor]] = defaultdict(list)
    for tensor in (y for node in program.numbered for y in node.outputs if not is_known(y.shape)):
        by_type[type_text(tensor.dtype, symbols.shape(tensor))].append(tensor)
    lines, values = [], symbol_values(symbols.definitions, program, sizes)
    for symbol, (number, output, axis) in symbols.definitions.items():
        name = names[program.numbered[number].outputs[output]]
        meaning = f"the value of {name}" if axis is None else f"axis {axis} of {name}"
        lines.append(commented(f"{symbol} = {meaning}", f"{values[symbol]} in this run"))
    lines += (f"{text}: {names.listed(tensors)}" for text, tensors in by_type.items())
    return listing(lines or ["# every size is static"])


def _declared(tensors: Sequence[Tensor], names: Names) -> str:
    return ", ".join(f"{names[x]}: {type_text(x.dtype, x.shape)}" for x in tensors)


def _nodes(nodes: Sequence[Node], program: Program, names: Names) -> Iterator[str]:
    for node in nodes:
        if node.op == PARAMETER:
            continue
        # A variable's attributes describe its first value, and not what the run does.
        attrs = {} if node.op == VARIABLE else node.attrs
        call = call_text(node.op, [names[x] for x in explicit_inputs(node)], attrs)
        fallback = program.fallbacks.get(node)
        yield commented(
            f"{_declared(node.outputs, names)} = {call}",
            repr(user_node(node).name),
            "" if is_live(node, program) else "not live",
            f"falls back to {names.listed(fallback.outputs)}" if fallback else "",
        )
        for body in node.subgraphs:
            yield f"  body({_declared(body.parameters, names)}):"
            yield from indented(indented(_nodes(body.nodes, program, names)))
            yield f"    return {names.listed(body.results)}"
