"""Packing: copying part of a product's operand into a contiguous array.

The operand's fused producers (the prologue) are computed on the way, and strides are resolved.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorplay.compiler.codegen.writer import Evaluation, KernelWriter, Point, State
from tensorplay.compiler.kernel_ir.builder import LANE, Number
from tensorplay.compiler.loop_ir.formula import Axis, Formula
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial, atom

# Shorter runs of contiguous elements are gathered as quickly as they are copied.
_SHORTEST_SEGMENT = 3


class Span(NamedTuple):
    """Part of an axis as it lies in a packed array, which holds zeros or copies up to `padded`.

    It starts at a multiple of `block`, and is no longer.
    """

    axis: Axis
    block: int
    start: Polynomial
    stop: Polynomial
    padded: Polynomial | None
    stride: int


@dataclass(frozen=True)
class Packer:
    """Evaluates a term into an array."""

    writer: KernelWriter
    term: int
    array: int

    def lines(self, point: Point, outer: Span, inner: Span, lanes: int) -> None:
        """Pack a line at a time, with vectors along `inner`."""
        writer, code = self.writer, self.writer.code
        _, segment = writer.formula.segments(inner.axis, self.term)

        def line(position: Polynomial, _: State) -> None:
            origin = (position - outer.start) * outer.stride - inner.start * inner.stride

            def store(at: Point, _: State) -> None:
                index = origin + at.coordinates[inner.axis.term] * inner.stride
                code.store(self.array, index, self._value(at), lanes)

            source = self._on_line(point, outer, position)
            if segment >= _SHORTEST_SEGMENT and inner.stride == 1:
                self._segments(source, origin, inner, lanes)
            else:
                bounds = (inner.start, inner.stop)
                writer.walk(source, inner.axis, bounds, lanes, store, (), inner.padded)

        code.loop(outer.start, outer.padded or outer.stop, 1, (), line)

    def squares(self, point: Point, outer: Span, inner: Span, lanes: int) -> None:
        """Pack by loading vectors along `inner`, and transposing them in registers."""
        code = self.writer.code

        def band(first: Polynomial, _: State) -> None:
            def square(at: Point, _: State) -> None:
                loaded = [self._value(self._on_line(at, outer, first + i)) for i in range(lanes)]
                line = at.coordinates[inner.axis.term] - atom(LANE) - inner.start
                for i, vector in enumerate(transposed_square([x.splat(lanes) for x in loaded])):
                    index = (line + i) * inner.stride + first - outer.start + atom(LANE)
                    code.store(self.array, index, vector, lanes)

            self.writer.walk(point, inner.axis, (inner.start, inner.stop), lanes, square)

        code.loop(outer.start, outer.padded or outer.stop, lanes, (), band)

    def strips(self, point: Point, outer: Span, inner: Span, width: int, pitch: int) -> None:
        """Pack each `width` elements of `inner` as a strip. Strips are `pitch` elements apart.

        A store runs on into the strip's next line, which is written later.
        """
        code, extent = self.writer.code, self.writer.extent(inner.axis)
        lanes = 1 << (width - 1).bit_length()
        count = code.quotient(inner.stop - inner.start + (width - 1), width)
        # The strips whose vectors end inside the axis need no mask.
        reach = extent - inner.start + width
        whole = code.smaller(count, code.quotient(reach - code.smaller(reach, ZERO + lanes), width))

        def line(position: Polynomial, _: State) -> None:
            def store(strip: Polynomial, is_partial: bool) -> None:
                first, source = inner.start + strip * width, point.at(outer.axis, position)
                inside = code.first_lanes(extent - first, lanes) if is_partial else None
                at = Point(source.at(inner.axis, first + atom(LANE)).coordinates, lanes, inside)
                index = strip * pitch + (position - outer.start) * width + atom(LANE)
                code.store(self.array, index, self._value(at), lanes)

            code.loop(ZERO, whole, 1, (), lambda strip, _: store(strip, False))
            code.loop(whole, count, 1, (), lambda strip, _: store(strip, True))

        code.loop(outer.start, outer.stop, 1, (), line)

    def _value(self, point: Point) -> Number:
        value = Evaluation(self.writer, point).value(self.term)
        return point.active.select(value, 0) if point.active else value

    def _on_line(self, point: Point, span: Span, position: Polynomial) -> Point:
        """Lines past the end repeat the last one. What is computed from them is never stored."""
        if span.padded not in (None, span.stop):
            position = self.writer.code.smaller(position, span.stop - 1)
        return point.at(span.axis, position)

    def _segments(self, point: Point, origin: Polynomial, span: Span, lanes: int) -> None:
        """One line of an operand whose axis was merged from several, as a convolution's are.

        Within a segment the outer coordinates are the same in all lanes, so loads are contiguous.
        """
        writer, code, axis = self.writer, self.writer.code, span.axis
        quotients, length = writer.formula.segments(axis, self.term)
        # Part of a segment is one too, and pieces that tile the span need no masks.
        piece = math.gcd(length, span.block, axis.extent.constant or 1)
        is_aligned = piece % lanes == 0
        length = piece if is_aligned else length

        def segment(first: Polynomial, _: State) -> None:
            shared = Evaluation(writer, point.at(axis, first))
            known = [(number, shared.value(number)) for number in quotients]

            def store(at: Point, _: State) -> None:
                value = Evaluation(writer, at, known).value(self.term)
                code.store(self.array, origin + at.coordinates[axis.term], value, lanes, at.active)

            if is_aligned:
                writer.walk(point, axis, (first, first + length), lanes, store)
            else:
                start = first + span.start - code.smaller(first, span.start)
                stop = code.smaller(first + length, span.stop)
                writer.walk(point, axis, (start, stop), lanes, store, (), stop)

        start = span.start if is_aligned else code.quotient(span.start, length) * length
        code.loop(start, span.stop, length, (), segment)
        if span.padded is not None:
            zero = code.literal(0, writer.formula.terms[self.term].dtype)
            code.loop(
                span.stop, span.padded, 1, (), lambda i, _: code.store(self.array, origin + i, zero)
            )


def is_plain_along(formula: Formula, term: int, axis: Axis) -> bool:
    """Whether vectors of a term along an axis come from whole loads."""
    quotients, _ = formula.segments(axis, term)
    return formula.contiguous_loads(axis, [term]) > 0 and not quotients


def transposed_square(vectors: Sequence[Number]) -> list[Number]:
    """A square of lanes, by swapping the corners of ever smaller squares within it."""
    square, side = list(vectors), len(vectors)
    step = side // 2
    while step:
        low = [lane - step + side if lane & step else lane for lane in range(side)]
        for i in (i for i in range(side) if not i & step):
            a, b = square[i], square[i + step]
            square[i], square[i + step] = a.shuffle(b, low), a.shuffle(b, (n + step for n in low))
        step //= 2
    return square
