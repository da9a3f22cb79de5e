"""The loop nests of a whole program: a formula for each kernel that its fusion groups need."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tensorplay.compiler.fusion.blocks import FusedBlock
from tensorplay.compiler.fusion.grouping import FusionGroup
from tensorplay.compiler.loop_ir.builder import BoundFormula
from tensorplay.compiler.loop_ir.lowering import lower_copies, lower_group
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.compiler.traits import CALLS, SCATTERS, traits_of
from tensorplay.registry.ops import MAX_OPERANDS


@dataclass(frozen=True, eq=False)
class LoopNest:
    """A formula in its place in a program."""

    bound: BoundFormula
    written: Sequence[Value]
    # All that it computes, starting with the value that sets its loops.
    computed: Sequence[Value]

    @property
    def device(self) -> str:
        """Where it runs."""
        return self.computed[0].device


@dataclass(frozen=True, eq=False)
class LoopNests:
    """The nests of each fusion group that is not a call, and of each block's final copies."""

    of: dict[FusionGroup | FusedBlock, list[LoopNest]] = field(default_factory=dict)
    # What can fail a run, with the number from 1 that it then leaves in the failure record.
    checks: dict[Value, int] = field(default_factory=dict)

    def __iter__(self) -> Iterator[LoopNest]:
        return (nest for nests in self.of.values() for nest in nests)


def to_loop_nests(top: FusedBlock) -> LoopNests:
    """The nests of a block and of all the bodies inside it."""
    nests = LoopNests()
    for fused in top.with_bodies():
        for group in (*fused.groups, *fused.commit):
            if traits_of(group.anchor.op).can_fail:
                nests.checks[group.anchor] = len(nests.checks) + 1
            if group.anchor.op not in CALLS:
                nests.of[group] = _of_group(fused, group, nests.checks.get(group.anchor, 0))
        nests.of[fused] = list(_of_copies(fused.copies))
    return nests


def _of_group(fused: FusedBlock, group: FusionGroup, check: int) -> list[LoopNest]:
    anchor, written = group.anchor, fused.written(group)
    if 0 in anchor.shape or fused.is_in_place_copy(group):
        return []
    formulas = lower_group(group, written, check)
    if anchor.op in SCATTERS and fused.overwrites.get(anchor) is anchor.inputs[0]:
        del formulas[0]  # The operand is in place already.
    return [LoopNest(bound, written, [anchor, *group.computed]) for bound in formulas]


def _of_copies(pairs: Sequence[tuple[Value, Value]]) -> Iterator[LoopNest]:
    """Copy each (value, state), with a few of one shape in each kernel."""
    by_shape = defaultdict(list)
    for value, state in pairs:
        if 0 not in state.shape:
            by_shape[state.shape, state.device].append((value, state))
    for alike in by_shape.values():
        for start in range(0, len(alike), MAX_OPERANDS):
            some = alike[start : start + MAX_OPERANDS]
            values = [value for value, _ in some]
            yield LoopNest(lower_copies(some), values, values)
