"""What passes into a body and out of it, in the words of the loop or the branch."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.apply import CONSTANT
from tensorplay.registry.views import Carry, Loop, WhileLoop, is_loop, loop_view


class Parameter(NamedTuple):
    """A parameter of a loop's body."""

    # Its role: "trip", "condition", "carry" or "row", with a number if there are several.
    name: str
    # The first value of a carry, or the sequence that a row is of.
    source: Tensor
    # What a carry is on the next trip.
    next: Tensor | None


def parameters_of(node: Node) -> dict[Tensor, Parameter]:
    """The parameters of the node's body. Only loops have any."""
    if not is_loop(node):
        return {}
    loop = loop_view(node)
    names = _numbered([_role(loop, carry) for carry in loop.carries])
    rows = _numbered(["row"] * len(loop.sequences))
    return {
        carry.parameter: Parameter(name, carry.initial, carry.next)
        for carry, name in zip(loop.carries, names, strict=True)
    } | {
        sequence.parameter: Parameter(name, sequence.source, None)
        for sequence, name in zip(loop.sequences, rows, strict=True)
    }


def results_of(node: Node) -> Iterator[tuple[Tensor, Tensor]]:
    """Each result of the node's bodies and the output that it becomes, without a scan's history."""
    if is_loop(node):
        loop = loop_view(node)
        yield from ((carry.next, carry.output) for carry in loop.carries)
        yield from ((stack.row, stack.output) for stack in loop.own_stacks)
    else:
        for body in node.subgraphs:
            yield from zip(body.results, node.outputs, strict=True)


def _role(loop: Loop, carry: Carry) -> str:
    if isinstance(loop, WhileLoop) and carry is loop.condition:
        return "condition"
    return "trip" if carry is loop.carries[0] and _counts(carry) else "carry"


def _counts(carry: Carry) -> bool:
    """Whether it is an integer that each trip adds a constant to. A backward scan has none."""
    step = carry.next.node
    return (
        carry.parameter.dtype.kind == "i"
        and step.op == "add"
        and step.inputs[0] is carry.parameter
        and step.inputs[1].node.op == CONSTANT
    )


def _numbered(roles: Sequence[str]) -> list[str]:
    numbers = {role: iter(range(1, len(roles) + 1)) for role in roles}
    several = {role for role in numbers if roles.count(role) > 1}
    return [f"{role}_{next(numbers[role])}" if role in several else role for role in roles]
