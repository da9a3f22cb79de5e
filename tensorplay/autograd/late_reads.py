"""A custom gradient is traced late, so it would silently read whatever a name has come to mean.

Two checks catch that. One compares what the gradient can reach with what it could when the function
returned. The other needs no search: the gradient reads a later call's tensor in place of its own.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tensorplay.autograd.reach import Certainty, Change, Plain, Reach, as_plain
from tensorplay.autograd.value_numbering import ValueNumbering
from tensorplay.graph.errors import StateError
from tensorplay.graph.node import Node, Subgraph
from tensorplay.graph.source import user_source
from tensorplay.graph.subgraphs import Substitution
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops

_SIZES = frozenset({"shape", "size", "ndim"})


@dataclass(frozen=True, eq=False)
class Call:
    """One call of a function that has a custom gradient."""

    name: str
    # Where its gradient is written, which is the same for every call.
    where: str
    arguments: Sequence[Tensor]
    nodes: Sequence[Node]
    reach: Reach

    @cached_property
    def by_origin(self) -> Mapping[Hashable, Sequence[Tensor]]:
        """The call's own tensors by what makes them, the latest first."""
        found: dict[Hashable, list[Tensor]] = defaultdict(list)
        for node in reversed(self.nodes):
            for y in node.outputs:
                found[_origin(y)].append(y)
        return {**found, **{position: [x] for position, x in enumerate(self.arguments)}}

    @cached_property
    def roles(self) -> Mapping[Tensor, tuple[Hashable, int]]:
        """Where each of those is in `by_origin`."""
        return {y: (key, i) for key, ys in self.by_origin.items() for i, y in enumerate(ys)}


def traced_as_called(call: Call, trace: Callable[[], Subgraph]) -> tuple[Subgraph, Substitution]:
    """The gradient's body, and what it should have read for tensors that have the same value."""
    # Compare before tracing, since a gradient may clear what it has read.
    changes = call.reach.changes()
    body = trace()
    read, meant = set(body.captures), Substitution()
    for change in changes:
        if isinstance(change.new, Tensor) and _is_misread(call, change, read):
            what = f"{change.path!r}, which has been assigned since {call.name} was called"
            meant[change.new] = _stand_in(call, change.new, change.old, what)
    for x in body.captures:
        own = None if x in meant else _counterpart(call, x)
        if own is not None and own not in read:
            what = (
                f"{x.name!r} (built at {x.node.source}) of a later call in place of its own, "
                f"through something that has been assigned since {call.name} was called"
            )
            meant[x] = _stand_in(call, x, own, what)
    _warn_of_constants(call, [change for change in changes if _is_constant(call, change, read)])
    return body, meant


def _is_misread(call: Call, change: Change, read: Collection[Tensor]) -> bool:
    """Whether the gradient seems to have taken a tensor from the changed place."""
    _, place, certainty, old, new = change
    if not (isinstance(new, Tensor) and new in read):
        return False
    if isinstance(old, Plain):
        return _later_call(call, new) is not None
    if certainty is Certainty.UNNAMED or place.key in call.reach.assigned:
        return new not in call.reach.tensors
    # The call's own tensor has only moved to another position, as in a queue.
    if place.kind == "item" and new in call.roles:
        return False
    return old not in read or not call.reach.tensors.get(new)


def _stand_in(call: Call, x: Tensor, old: Tensor | Plain, what: str) -> Tensor:
    if isinstance(old, Tensor) and ValueNumbering().are_alike(x, old):
        return old if old.graph is x.graph or old in call.roles else x
    raise StateError(
        f"the gradient of {call.name} is traced now, and reads {what}; "
        f"keep the tensor in a local variable of {call.name}"
    )


def _origin(x: Tensor) -> Hashable:
    return x.node.source, x.node.op, x.position


def _counterpart(call: Call, x: Tensor) -> Tensor | None:
    """What `call` has where a later call has x."""
    may_be_argument = x.node.op == "identity"
    later = _later_call(call, x) if may_be_argument or _origin(x) in call.by_origin else None
    if later is None:
        return None
    origin, position = later.roles[x]
    own = call.by_origin.get(origin)
    return own[min(position, len(own) - 1)] if own else None


def _later_call(call: Call, x: Tensor) -> Call | None:
    """The call of the same function that made x, if that came after `call`."""
    last = call.nodes[-1] if call.nodes else call.arguments[-1].node if call.arguments else None
    if last is not None and x.node.serial <= last.serial:
        return None
    for node in reversed(x.graph.nodes):
        if node.serial <= x.node.serial:
            break
        other = node.op == ops.CUSTOM_GRADIENT and getattr(node.attrs["backward"], "call", None)
        if isinstance(other, Call) and other.where == call.where and x in other.roles:
            return other
    return None


def _is_constant(call: Call, change: Change, read: Collection[Tensor]) -> bool:
    """Whether the change is in something that leaves no trace in the body when it is read."""
    _, place, certainty, old, new = change
    if certainty is not Certainty.NAMED or place.key in call.reach.assigned:
        return False
    if isinstance(old, Plain):
        return old != as_plain(None)  # What was None has only been given its first value.
    if isinstance(new, Tensor):
        return new.shape != old.shape and not _SIZES.isdisjoint(call.reach.attributes)
    return old not in read


def _warn_of_constants(call: Call, changes: Sequence[Change]) -> None:
    if not changes:
        return
    # Ignore what the gradient itself changes, such as a count of its calls.
    after = {change.path: change.new for change in call.reach.changes()}
    paths = [each.path for each in changes if _is_same(after.get(each.path), each.new)]
    if paths:
        warnings.warn_explicit(
            f"the gradient of {call.name} is traced now, and names "
            f"{', '.join(map(repr, dict.fromkeys(paths)))}, which has changed since {call.name} "
            f"was called; it takes the present value, so keep the one that it needs in a local "
            f"variable of {call.name}",
            UserWarning,
            *user_source(),
        )


def _is_same(first: Tensor | Plain | None, second: Tensor | Plain | None) -> bool:
    are_plain = isinstance(first, Plain) and isinstance(second, Plain)
    return bool(first == second) if are_plain else first is second
