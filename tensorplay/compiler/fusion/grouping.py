"""Producer-consumer fusion: a value is either stored, or inlined into the kernels that read it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorplay.compiler.frontend.symbols import Space, nominal_count, squeezed
from tensorplay.compiler.tensor_ir.values import Block, Value
from tensorplay.compiler.tensor_ir.view_sinking import is_epilogue
from tensorplay.compiler.traits import (
    ALWAYS_STORED,
    CALLS,
    CONTRACTIONS,
    GENERATED,
    REDUCTIONS,
    SCATTERS,
    STORED_SOURCES,
    VIEWS,
    Pattern,
    traits_of,
)

# Caps on a group as it takes in its producers. They keep compile time linear in the graph, the
# depth of an expression bounded, and a kernel's arguments within OpenCL's 1024 bytes.
_MAX_INLINED = 64
_MAX_READS = 20
# The most operations that are rematerialised in every reader to avoid storing a value.
_MAX_REMATERIALISED = 8
# The same for the views around a sliding window.
_MAX_VIEWS = 24
# The same for a broadcast of stored values, and the fewest elements at which that pays.
_MAX_BROADCAST = 4
_SMALLEST_BROADCAST = 2**15
# Padding is thin if it leaves images at most this many times as large.
_THIN_PADDING = 1.2


@dataclass(eq=False)
class FusionGroup:
    """Values that one kernel computes, or a call and its outputs."""

    # The value that sets the group's loops: a reduction or the like if there is one.
    anchor: Value
    members: list[Value]
    # The access patterns of each value that it loads. An iteration space stands for an aligned
    # access, where its nth point loads the value's nth element. None stands for any other.
    reads: dict[Value, set[Space | None]] = field(default_factory=dict)
    # How many operations it has.
    weight: int = 1
    # Its members, and the values that are inlined into them alone.
    computed: list[Value] = field(default_factory=list)
    # Values that it waits for without reading them.
    after: set[Value] = field(default_factory=set)


class _Use(NamedTuple):
    group: FusionGroup
    # The iteration space of an aligned access, or a number that identifies any other pattern.
    access: Space | int
    # Whether an element may be read many times.
    repeats: bool


def roots_of(block: Block) -> list[Value]:
    """What the block must compute, in the order that needs least memory.

    The in-place additions of `accumulate_n` come first, in the order in which their terms were
    built. So each term is computed just before it is added, and is freed at once, even if it goes
    into several sums.
    """
    steps = [value for value in block.live_values() if value.op == "accumulate"]
    return [*sorted(steps, key=_term_age), *block.roots()]


def _term_age(step: Value) -> int:
    # The graph's term, and not the value, which may have been simplified to a much older one.
    assert step.node is not None
    return step.node.inputs[-1].node.serial


def live_out_values(block: Block, values: Iterable[Value]) -> set[Value]:
    """The values that must be in memory: results, the operands of calls, and those waited for."""
    return set(block.roots()).union(
        *(v.prerequisites if v.op in CALLS else v.after for v in values)
    )


def form_groups(values: Sequence[Value], live_out: set[Value]) -> list[FusionGroup]:
    """A group for each value that must be stored, in the topological order of `values`."""
    rematerialised = _rematerialised(values, live_out)
    uses: dict[Value, dict[_Use, None]] = defaultdict(dict)
    pending_reads: dict[FusionGroup, set[Value]] = defaultdict(set)
    accesses: dict[Hashable, int] = {}
    outputs: dict[Value, list[Value]] = defaultdict(list)
    groups = []
    for value in reversed(values):
        own = list(uses.pop(value, ()))
        if value not in rematerialised and not _can_inline(value, own, live_out, pending_reads):
            for use in own:
                aligned = None if isinstance(use.access, int) else use.access
                use.group.reads.setdefault(value, set()).add(aligned)
            if value.op == "output":
                outputs[value.inputs[0]].append(value)
            if value.op == "output" or value.op in STORED_SOURCES:
                continue
            groups.append(FusionGroup(value, [value, *outputs.pop(value, ())]))
            own = [_Use(groups[-1], iteration_space(value), False)]
        for use in own:
            use.group.weight += value.op not in GENERATED
            use.group.after.update(value.after)
            if value not in rematerialised:
                use.group.computed.append(value)
            pending_reads[use.group].discard(value)
            for position, operand in enumerate(value.inputs):
                uses[operand][_use_of_operand(use, value, position, accesses)] = None
                if operand.op not in GENERATED:
                    pending_reads[use.group].add(operand)
    return groups[::-1]


def iteration_space(value: Value) -> Space:
    """What a value's kernel loops over: a reduction's operand, or else the value itself."""
    return squeezed((value.inputs[0] if value.op in REDUCTIONS else value).shape)


def _rematerialised(values: Sequence[Value], live_out: set[Value]) -> set[Value]:
    """What every reader computes again: views, and cheap functions of small values or of none."""
    windowed = _read_through_windows(values)
    readers = Counter(x for value in values for x in value.inputs)
    thin_padding = _thin_padding(values, readers)
    cost: dict[Value, int] = {}
    generated: set[Value] = set()
    broadcasts: set[Value] = set()
    for value in values:
        is_generated = all(operand in generated for operand in value.inputs) and (
            value.op in GENERATED or value.op in VIEWS or traits_of(value.op).is_cheap
        )
        total = (value.op not in GENERATED) + sum(cost.get(x, 0) for x in value.inputs)
        # Padding is tested once as it is stored, and not for every tap of every window.
        is_view = value.op in VIEWS and not (value.op == "pad" and value in windowed)
        is_view |= traits_of(value.op).widens or value in thin_padding
        limit = _MAX_VIEWS if value in windowed else _MAX_REMATERIALISED
        if (is_generated or is_view) and total <= limit and value not in live_out:
            cost[value] = total
            if is_generated:
                generated.add(value)
        if (
            total <= _MAX_BROADCAST
            and value not in live_out
            and _is_cheap_broadcast(value, broadcasts, generated)
        ):
            cost[value] = total
            broadcasts.add(value)
        if total == 1 and value not in live_out and _is_scaled_copy(value, readers):
            cost[value] = total
    return set(cost)


def _is_scaled_copy(value: Value, readers: Counter[Value]) -> bool:
    """Whether it is a constant times a large value that others read too, and so is stored."""
    varying = [x for x in value.inputs if x.op != "fill"]
    is_scaled = value.op in ("negative", "multiply") and len(varying) == 1
    return (
        is_scaled and readers[varying[0]] > 1 and nominal_count(value.shape) >= _SMALLEST_BROADCAST
    )


def _is_cheap_broadcast(value: Value, broadcasts: set[Value], generated: set[Value]) -> bool:
    """Whether it is a large and cheap function of much smaller values, which broadcast."""
    count = nominal_count(value.shape)
    return (
        (traits_of(value.op).is_cheap or value.op == "broadcast_to")
        and count >= _SMALLEST_BROADCAST
        and all(
            x in broadcasts or x in generated or 4 * nominal_count(x.shape) <= count
            for x in value.inputs
        )
    )


def _read_through_windows(values: Sequence[Value]) -> set[Value]:
    """The views that lead to or from a sliding window, which would take many times the memory."""
    found = {value for value in values if value.op == "skew_slice"}
    for value in values:
        if value.op in VIEWS and value.inputs[0] in found:
            found.add(value)
    before = {value for value in values if value.op == "skew_slice"}
    for value in reversed(values):
        if value in before and value.op != "pad":
            before.update(x for x in value.inputs if x.op in VIEWS)
    return found | before


def _thin_padding(values: Sequence[Value], readers: Counter[Value]) -> set[Value]:
    """The pads under a stencil's windows that would be copies of stored images, and little more.

    Few windows meet such a border, so testing for it is quicker than the copy.
    """
    found = set()
    # A depthwise convolution multiplies its windows, and a maximum selects what lies inside them.
    for factor in (
        x for value in values if value.op in ("multiply", "where") for x in value.inputs
    ):
        views = _views_down_to_pad(factor)
        if factor.op not in VIEWS or views[-1].op != "pad":
            continue
        pad, (image,) = views[-1], views[-1].inputs
        source = image.inputs[0] if image.op == "reshape" else image
        if (
            any(view.op == "skew_slice" for view in views)
            and (source.op in ALWAYS_STORED or is_epilogue(source) or readers[source] > 1)
            and squeezed(pad.shape)[-1:] == squeezed(image.shape)[-1:]
            and nominal_count(pad.shape) <= _THIN_PADDING * nominal_count(image.shape)
        ):
            found.add(pad)
    return found


def _views_down_to_pad(value: Value) -> list[Value]:
    chain = [value]
    while chain[-1].op in VIEWS and chain[-1].op != "pad" and len(chain) <= _MAX_VIEWS:
        chain.append(chain[-1].inputs[0])
    return chain


def _can_inline(
    value: Value,
    uses: list[_Use],
    live_out: set[Value],
    pending_reads: dict[FusionGroup, set[Value]],
) -> bool:
    if value.op in ALWAYS_STORED or value in live_out or len(uses) != 1:
        return False
    ((group, _, repeats),) = uses
    reads = len(pending_reads[group]) + len(value.inputs)
    return not repeats and group.weight < _MAX_INLINED and reads <= _MAX_READS


def _use_of_operand(use: _Use, reader: Value, position: int, accesses: dict[Hashable, int]) -> _Use:
    """The use of one of `reader`'s inputs that follows from a use of `reader`."""
    op, operand = reader.op, reader.inputs[position]
    if op == "reshape" or op in REDUCTIONS or (op in SCATTERS and position == 0):
        return use
    traits = traits_of(op)
    is_pointwise = not (traits.permutes or (traits.pattern is Pattern.GATHER and position == 0))
    if is_pointwise and len(squeezed(operand.shape)) == len(squeezed(reader.shape)):
        return use
    access = accesses.setdefault((use.access, reader, position), len(accesses))
    space = reader.inputs[1].shape if op in SCATTERS else reader.shape
    # A pad or a concatenation computes its operand, masked, at the other positions too.
    allowance = 2 if traits.pads else 1
    repeats = op in CONTRACTIONS or nominal_count(space) > allowance * nominal_count(operand.shape)
    return _Use(use.group, access, use.repeats or repeats)
