"""The invariants of fusion, found by playing the groups in order and tracking what is in memory."""

from collections import Counter
from functools import partial

from tensorplay.compiler.frontend.symbols import squeezed
from tensorplay.compiler.fusion.blocks import FusedBlock
from tensorplay.compiler.fusion.grouping import FusionGroup
from tensorplay.compiler.fusion.in_place import start_of
from tensorplay.compiler.invariants import VerificationError
from tensorplay.compiler.tensor_ir.values import Value, static_count
from tensorplay.compiler.traits import ALWAYS_STORED, CALLS, STORED_SOURCES, traits_of

_error = partial(VerificationError, "fusion")


def verify_fusion(top: FusedBlock) -> None:
    """Check that each value is written once before it is read, and not overwritten too early."""
    for fused in top.with_bodies():
        memory = _Memory(fused, is_body=fused is not top)
        for group in fused.groups:
            memory.run(group, is_commit=False)
        for group in fused.commit:
            memory.run(group, is_commit=True)
        for value in (*fused.block.outputs, *(new for new, _ in fused.copies)):
            memory.read(value, "the end of the block")
        for value in fused.stored.union(fused.block.effects):
            if value not in memory.computed and value.op not in STORED_SOURCES:
                raise _error(value, "is stored, but no group computes it")
        _verify_states(fused)


def _verify_states(fused: FusedBlock) -> None:
    overwritten = set(fused.overwrites.values())
    starts = {start: value for value in fused.stored if (start := start_of(value))}
    following = {old: new for new, old in fused.overwrites.items()} | starts

    def last_in_buffer(value: Value) -> Value:
        while value in following:
            value = following[value]
        return value

    in_place = [(last_in_buffer(old), old) for old in overwritten if old.op == "state"]
    counts = Counter([*in_place, *fused.copies])
    counts.subtract((new, state) for state, new in fused.block.assignments.items())
    for (new, state), surplus in counts.items():
        if surplus:
            raise _error(state, f"gets {new} more or less often than the block assigns it")


class _Memory:
    """The values of one block that have been computed so far, and those that are gone again."""

    def __init__(self, fused: FusedBlock, is_body: bool) -> None:
        self._fused, self._is_body = fused, is_body
        self.computed: set[Value] = set()
        self._overwritten: set[Value] = set()

    def read(self, value: Value, reader: object) -> None:
        if value not in self._fused.stored and value.op not in STORED_SOURCES:
            raise _error(reader, f"reads {value}, which is not stored")
        if value not in self.computed and value.op not in STORED_SOURCES:
            raise _error(reader, f"reads {value} before it is written")
        if value in self._overwritten:
            raise _error(reader, f"reads {value} after it is overwritten")

    def run(self, group: FusionGroup, is_commit: bool) -> None:
        anchor = group.anchor
        if anchor not in group.members or any(x.device != anchor.device for x in group.members):
            raise _error(anchor, "anchors a group that lacks it, or that spans devices")
        if is_commit and (anchor.op in CALLS or traits_of(anchor.op).can_fail):
            raise _error(anchor, "is in the commit, but can fail")
        bodies = anchor.attrs["loop"].bodies if anchor.op == "loop" else ()
        if any(body not in self._fused.bodies for body, _ in bodies):
            raise _error(anchor, "has a body that was not fused")
        for value in group.reads:
            self.read(value, anchor)
        self._compute(group)
        for new in group.members:
            if new in self._fused.overwrites:
                self._overwrite(group, self._fused.overwrites[new], new, is_commit)

    def _compute(self, group: FusionGroup) -> None:
        """Follow each member back through the values that are inlined in it, to those it loads."""
        known, members = set(group.reads), set(group.members)
        for member in group.members:
            if member in self.computed:
                raise _error(member, "is computed by two groups")
            pending = [member]
            while pending:
                value = pending.pop()
                if any(_is_late(x, self.computed) and x not in members for x in value.after):
                    raise _error(value, "runs before a value that it must wait for")
                fresh = [operand for operand in value.inputs if operand not in known]
                for operand in fresh:
                    is_stored = operand.op in ALWAYS_STORED or operand in self._fused.stored
                    if is_stored or operand in members:
                        raise _error(member, f"needs {operand}, which its group does not load")
                known.update(fresh)
                pending += fresh
            known.add(member)
            self.computed.add(member)

    def _overwrite(self, group: FusionGroup, old: Value, new: Value, is_commit: bool) -> None:
        if old.op in STORED_SOURCES and not ((is_commit or self._is_body) and old.op == "state"):
            raise _error(new, f"overwrites {old}; only the commit may, or a body, and only a state")
        self.read(old, new)
        counts = {static_count(old.shape), static_count(new.shape)} - {None}
        if old.dtype != new.dtype or len(counts) > 1:
            raise _error(new, f"overwrites {old}, which has another type or size")
        if not group.reads.get(old, set()) <= {squeezed(new.shape)}:
            raise _error(new, f"overwrites {old}, which its group reads at other positions")
        self._overwritten.add(old)


def _is_late(value: Value, computed: set[Value]) -> bool:
    return value not in computed and value.op not in STORED_SOURCES
