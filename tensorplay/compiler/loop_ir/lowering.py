"""A fusion group as a formula. Each value is a function of its index; views rewrite the index."""

from collections.abc import Callable, Sequence

from tensorplay.compiler.frontend.symbols import Space, nominal_count, squeezed
from tensorplay.compiler.fusion.grouping import FusionGroup
from tensorplay.compiler.loop_ir.builder import BoundFormula, FormulaBuilder, Index, with_unit_axes
from tensorplay.compiler.loop_ir.formula import Write
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial, atom, polynomial
from tensorplay.compiler.loop_ir.scatters import scatter_formulas
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.compiler.traits import (
    CONTRACTIONS,
    CUMULATIVES,
    REDUCTIONS,
    SCATTERS,
    traits_of,
)
from tensorplay.graph.dtypes import BOOL, INT64
from tensorplay.registry.ops import MAX_DETAILS

# Stands for the session's failure record among a formula's buffers.
FAILURE = Value("failure", (), (1 + MAX_DETAILS,), INT64, {}, None, -1)
# A shorter row would not fill a vector.
_SHORTEST_ROW = 16


def lower_group(
    group: FusionGroup, written: Sequence[Value], check_number: int
) -> list[BoundFormula]:
    """The formulas of a fusion group's kernels. A scatter's first one copies its operand."""
    anchor = group.anchor
    if anchor.op in SCATTERS:
        copy = _FormulaLowering(group).copy([(anchor.inputs[0], anchor)])
        return [copy, *scatter_formulas(anchor, lambda: _FormulaLowering(group))]
    if anchor.op == "check":
        return [_FormulaLowering(group).check(check_number)]
    if _is_lone_reshape(group):
        return [_FormulaLowering(group).reshape()]
    return [_FormulaLowering(group).members(written)]


def _is_lone_reshape(group: FusionGroup) -> bool:
    """Whether it only reshapes a value whose own rows are long enough to loop over."""
    if group.anchor.op != "reshape" or len(group.members) > 1:
        return False
    return nominal_count(group.anchor.inputs[0].shape[-1:]) >= _SHORTEST_ROW


def lower_copies(pairs: Sequence[tuple[Value, Value]]) -> BoundFormula:
    """The formula that copies each (source, destination) of stored values, all of one shape."""
    return _FormulaLowering(
        FusionGroup(pairs[0][1], [], {source: set() for source, _ in pairs})
    ).copy(pairs)


class _FormulaLowering:
    def __init__(self, group: FusionGroup) -> None:
        self.terms = FormulaBuilder()
        self._group = group
        self._members: dict[Value, int] = {}
        self._known: dict[tuple[Value, Polynomial, int | None], int] = {}

    def at(self, value: Value, index: Index, mask: int | None = None) -> int:
        """The term for one element of `value`. Where the mask is false the index may be invalid."""
        if value in self._members:
            return self._members[value]
        if value in self._group.reads:
            return self.terms.load(value, index, mask)
        key = (value, self.terms.flat(index, value.shape), mask)
        if key not in self._known:
            self._known[key] = self._compute(value, index, mask)
        return self._known[key]

    def broadcast_at(self, value: Value, index: Index, mask: int | None = None) -> int:
        """`at`, for an index into a shape that `value` broadcasts to."""
        pairs = zip(index[len(index) - len(value.shape) :], value.shape, strict=True)
        return self.at(value, tuple(ZERO if extent == 1 else i for i, extent in pairs), mask)

    def copy(self, pairs: Sequence[tuple[Value, Value]]) -> BoundFormula:
        index = self.terms.loop_over(pairs[0][1].shape)
        return self.terms.finish(
            Write(self.terms.access(destination, index), self.at(source, index))
            for source, destination in pairs
        )

    def reshape(self) -> BoundFormula:
        """The operand's indices need no division, and its elements are stored in the same order."""
        terms, anchor = self.terms, self._group.anchor
        (x,) = anchor.inputs
        index = terms.loop_over(x.shape)
        place = terms.access(anchor, terms.reshaped(index, x.shape, anchor.shape))
        return terms.finish([Write(place, self.at(x, index))])

    def members(self, written: Sequence[Value]) -> BoundFormula:
        terms, anchor = self.terms, self._group.anchor
        space, serial = _loops(anchor)
        point = terms.loop_over(space, serial)
        every = [atom(axis.term) for axis in terms.axes]
        parallel = [atom(axis.term) for axis in terms.axes if not axis.is_serial]
        writes = []
        for member in self._group.members:
            is_final = len(squeezed(member.shape)) < len(every)
            index = with_unit_axes(parallel if is_final else every, member.shape)
            if member.op in CONTRACTIONS:
                term = self._product(member, point)
            elif member.op in REDUCTIONS:
                (x,) = member.inputs
                term = terms.add(member.op, x.dtype, self.at(x, with_unit_axes(every, x.shape)))
            else:
                term = self._compute(member, index, None)
            self._members[member] = term
            if member in written:
                writes.append(Write(terms.access(member, index), term, is_final))
        return terms.finish(writes)

    def place(self, position: Index) -> Index:
        """The row that a scatter's indices give at `position`."""
        anchor = self._group.anchor
        return self._indirect(anchor.shape, anchor.inputs[2:], position, None)

    def check(self, number: int) -> BoundFormula:
        terms = self.terms
        failed, *details = (self.at(value, ()) for value in self._group.anchor.inputs)
        is_first = terms.add("equal", BOOL, terms.load(FAILURE, (ZERO,)), terms.literal(0))
        mask = terms.both(failed, is_first)
        return terms.finish(
            Write(terms.access(FAILURE, (polynomial(position),), mask), term)
            for position, term in enumerate([terms.literal(number), *details])
        )

    def _product(self, value: Value, point: Index) -> int:
        (a, b), (*batch, row, column, depth) = value.inputs, point
        left = self.broadcast_at(a, (*batch, row, depth))
        right = self.broadcast_at(b, (*batch, depth, column))
        return self.terms.add(value.op, value.dtype, left, right)

    def _indirect(
        self, shape: Space, indices: Sequence[Value], point: Index, mask: int | None
    ) -> Index:
        """The coordinates that `indices` hold at `point`, clamped into `shape`."""
        terms, result = self.terms, []
        for value, extent in zip(indices, shape, strict=False):
            low = terms.add(
                "maximum", INT64, self.broadcast_at(value, point, mask), terms.literal(0)
            )
            clamped = terms.add("minimum", INT64, low, terms.index(terms.extent(extent) - 1))
            result.append(ZERO if extent == 1 else atom(clamped))
        return tuple(result)

    def _compute(self, value: Value, index: Index, mask: int | None) -> int:
        terms, op = self.terms, value.op
        if op == "fill":
            return terms.literal(value.attrs["value"], value.dtype)
        if op == "size":
            return terms.index(terms.extent(value.attrs["symbol"]))
        if op == "iota":
            return terms.index(terms.flat(index, value.shape))
        if op in _REINDEXING:
            return self.at(value.inputs[0], _REINDEXING[op](terms, value, index), mask)
        if op == "pad":
            return self._pad(value, index, mask)
        if op == "skew_pad":
            return self._skew_pad(value, index, mask)
        if op == "concat":
            return self._concat(value, index, mask)
        if op == "gather":
            x, *indices = value.inputs
            rank = len(index) - len(x.shape) + len(indices)
            return self.at(
                x, self._indirect(x.shape, indices, index[:rank], mask) + index[rank:], mask
            )
        result, *others = operands = [self.broadcast_at(x, index, mask) for x in value.inputs]
        if op in ("copy", "keep", "broadcast_to"):
            return result
        if not traits_of(op).is_variadic:
            return terms.add(op, value.dtype, *operands)
        for other in others:
            result = terms.add("add", value.dtype, result, other)
        return result

    def _pad(self, value: Value, index: Index, mask: int | None) -> int:
        terms, (x,) = self.terms, value.inputs
        inside, source = None, []
        for axis, (start, step) in enumerate(
            zip(value.attrs["starts"], value.attrs["steps"], strict=True)
        ):
            offset = index[axis] - terms.extent(start)
            position = terms.quotient(offset, polynomial(step))
            source.append(ZERO if x.shape[axis] == 1 else position)
            if x.shape[axis] == value.shape[axis]:
                continue
            inside = terms.both(inside, terms.is_less(position, terms.extent(x.shape[axis])))
            if start != 0:
                inside = terms.both(inside, terms.is_less(polynomial(-1), offset))
            if step != 1:
                inside = terms.both(inside, terms.is_less(offset, position * step + 1))
        term = self.at(x, tuple(source), terms.both(mask, inside))
        if inside is None:
            return term
        return terms.add("where", x.dtype, inside, term, terms.literal(0, x.dtype))

    def _skew_pad(self, value: Value, index: Index, mask: int | None) -> int:
        terms, (x,), axis, step = self.terms, value.inputs, value.attrs["axis"], value.attrs["step"]
        offset = index[axis] - index[axis + 1] * value.attrs["dilation"]
        position = terms.quotient(offset, polynomial(step))
        inside = terms.both(
            terms.is_less(polynomial(-1), offset),
            terms.is_less(position, terms.extent(x.shape[axis])),
        )
        inside = terms.both(
            inside, terms.is_less(offset, position * step + 1) if step != 1 else None
        )
        source = (*index[:axis], position, *index[axis + 1 :])
        term = self.broadcast_at(x, source, terms.both(mask, inside))
        assert inside is not None
        return terms.add("where", x.dtype, inside, term, terms.literal(0, x.dtype))

    def _concat(self, value: Value, index: Index, mask: int | None) -> int:
        terms, axis = self.terms, value.attrs["axis"]
        offset, result = index[axis], None
        for position, part in enumerate(value.inputs):
            extent = terms.extent(part.shape[axis])
            reached = terms.is_less(polynomial(-1), offset) if position else None
            is_last = position == len(value.inputs) - 1
            inside = terms.both(reached, None if is_last else terms.is_less(offset, extent))
            source = (*index[:axis], offset, *index[axis + 1 :])
            term = self.broadcast_at(part, source, terms.both(mask, inside))
            if reached is not None and result is not None:
                term = terms.add("where", value.dtype, reached, term, result)
            offset, result = offset - extent, term
        assert result is not None
        return result


def _loops(anchor: Value) -> tuple[Space, Sequence[int]]:
    """The space of a fusion group's kernel, and which of its axes are serial."""
    if anchor.op in REDUCTIONS:
        return anchor.inputs[0].shape, anchor.attrs["axis"]
    if anchor.op in CUMULATIVES:
        return anchor.shape, [anchor.attrs["axis"]]
    if anchor.op in CONTRACTIONS:
        return (*anchor.shape, anchor.inputs[0].shape[-1]), [len(anchor.shape)]
    return anchor.shape, []


def _permuted(terms: FormulaBuilder, value: Value, index: Index) -> Index:
    axes = value.attrs["axes"]
    return tuple(index[axes.index(axis)] for axis in range(len(axes)))


def _flipped(terms: FormulaBuilder, value: Value, index: Index) -> Index:
    return tuple(
        terms.extent(extent) - 1 - index[axis] if axis in value.attrs["axis"] else index[axis]
        for axis, extent in enumerate(value.shape)
    )


def _sliced(terms: FormulaBuilder, value: Value, index: Index) -> Index:
    entries = zip(index, value.attrs["starts"], value.attrs["steps"], strict=True)
    return tuple(terms.extent(start) + coordinate * step for coordinate, start, step in entries)


def _skewed(terms: FormulaBuilder, value: Value, index: Index) -> Index:
    axis = value.attrs["axis"]
    position = index[axis] * value.attrs["step"] + index[axis + 1] * value.attrs["dilation"]
    return (*index[:axis], position, *index[axis + 1 :])


_REINDEXING: dict[str, Callable[[FormulaBuilder, Value, Index], Index]] = {
    "reshape": lambda terms, value, index: terms.reshaped(
        index, value.shape, value.inputs[0].shape
    ),
    "permute_dims": _permuted,
    "flip": _flipped,
    "slice": _sliced,
    "skew_slice": _skewed,
}
