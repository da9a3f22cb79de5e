"""The schedule for a map whose last axis has two elements, as the parts of complex numbers do.

That axis is unrolled, and vectors run along the one before it. The two results are interleaved in
registers, so that every store is a whole vector.
"""

from tensorplay.compiler.codegen.writer import Evaluation, KernelWriter, Point, State, lanes_for
from tensorplay.compiler.kernel_ir.builder import LANE, Number
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.loop_ir.formula import Formula, nominal
from tensorplay.compiler.loop_ir.polynomial import ONE, Polynomial, atom, polynomial
from tensorplay.compiler.target import Target

_FEWEST_PAIRS = 16
_VECTORS_PER_TASK = 64


def is_map_of_pairs(formula: Formula) -> bool:
    """Whether it stores long rows of pairs, and nothing else."""
    if len(formula.axes) < 2 or any(axis.is_serial for axis in formula.axes):
        return False
    row, pair = formula.axes[-2:]
    accesses = (write.access for write in formula.writes)
    return (
        pair.extent.constant == 2
        and nominal(row.extent) >= _FEWEST_PAIRS
        and all(
            mask is None and (at.stride(row.term), at.stride(pair.term)) == (polynomial(2), ONE)
            for _, at, mask in accesses
        )
    )


def map_of_pairs(formula: Formula, target: Target) -> Kernel:
    """The kernel."""
    writer, (*outer, row, pair) = KernelWriter(formula, target), formula.axes
    code, lanes = writer.code, lanes_for(formula, row.extent, target, registers=1)
    *ranges, along = writer.distribute([*((a, 1) for a in outer), (row, lanes * _VECTORS_PER_TASK)])

    def visit(point: Point, _: State) -> None:
        loads: dict[object, Number] = {}
        parts = [Evaluation(writer, point.at(pair, polynomial(k)), loads=loads) for k in (0, 1)]
        values = [
            [part.value(write.value).splat(lanes) for part in parts] for write in formula.writes
        ]
        for write, both in zip(formula.writes, values, strict=True):
            store(write.access.buffer, parts[0].index(write.access.address), both, point.active)

    def store(buffer: int, at: Polynomial, both: list[Number], active: Number | None) -> None:
        for half in (0, 1):
            picked = [(half * lanes + i) // 2 + i % 2 * lanes for i in range(lanes)]
            mask = active and active.shuffle(active, picked)
            start = at - atom(LANE) + half * lanes
            code.store(buffer, start, both[0].shuffle(both[1], picked), lanes, mask)

    corner = Point({axis.term: start for axis, (start, _) in zip(outer, ranges, strict=True)})
    writer.walk(corner, row, along, lanes, visit)
    return writer.finish(len(formula.needed()))
