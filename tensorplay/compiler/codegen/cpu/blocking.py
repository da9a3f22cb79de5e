"""Tiling a matrix product, so that its pieces fit a processor's registers and caches.

A block is the part of the result that one task computes. A tile is the part of a block that is held
in registers, and a panel is a range of the block's columns. A slab is a range of the
contracted axis.
"""

import math
from typing import NamedTuple

from tensorplay.compiler.codegen.writer import is_multiple
from tensorplay.compiler.loop_ir.formula import Axis, Formula, nominal
from tensorplay.compiler.target import Target

# A panel of the right operand stays in the first-level cache, and the other arrays in the second.
_SLAB_DEPTH, _PANEL_BYTES = 256, 16 * 1024
# A block's rows, and the bytes in each. A shallow product spends much of its time on the result and
# on its epilogue, and long rows let the processor prefetch those.
_DEEP_BLOCK = (144, 512)
_SHALLOW_BLOCK = (72, 2048)
# With every side this long, operands come from memory, and a larger block packs them less often.
_HUGE_SIDE, _HUGE_BLOCK, _HUGE_SLAB_BYTES = 1024, (288, 1024), 1024
# Up to this many bytes of multiply-adds, a second task costs more than it saves.
_SMALLEST_SHARED = 2**21
_LARGEST_CACHED = 2**20


class Blocking(NamedTuple):
    """Lengths in elements. A block is whole panels across, and a panel whole tiles."""

    lanes: int
    tile_rows: int
    tile_columns: int
    panel_columns: int
    block_rows: int
    block_columns: int
    slab: int


def blocking_for(
    formula: Formula, target: Target, run: int, packs_left: bool, has_panels: bool
) -> Blocking:
    """The pieces of a formula whose last axes are a product's rows, columns and contracted axis.

    If the rows come in runs of some length, a tile stays within one where that costs little.
    `has_panels` says that the right operand lies in panels already.
    """
    *batch, rows, columns, depth = formula.axes
    itemsize = formula.terms[formula.product()].dtype.itemsize
    lanes = target.vector_bytes // itemsize
    if has_panels:
        tile_columns = target.panel_width(nominal(columns.extent), itemsize)
        # A lower tile loads more for its arithmetic, which costs about as much as a third of a row.
        count, most = nominal(rows.extent), 3 * target.vector_registers // 4 * lanes // tile_columns
        tile_rows = min(range(most, 1, -1), key=lambda n: -(-count // n) * (n + 1 / 3))
    else:
        tile_rows, tile_columns = _tile(formula, target, lanes, run)

    tallest, widest = _SHALLOW_BLOCK if nominal(depth.extent) < 2 * _SLAB_DEPTH else _DEEP_BLOCK
    deepest, sides = _SLAB_DEPTH, [axis.extent.constant or 0 for axis in (rows, columns, depth)]
    if min(sides) >= _HUGE_SIDE:
        (tallest, widest), deepest = _HUGE_BLOCK, _HUGE_SLAB_BYTES // itemsize
    widest //= itemsize
    if has_panels and not packs_left:  # A task then reads its weights from first to last.
        widest = tile_columns
        # Windows overlap, so a lower block of them is as quick, and shares out more evenly.
        tallest = min(tallest, _SHALLOW_BLOCK[0]) if run else tallest
    slab = _even_block(depth, deepest, lanes)
    is_small = 0 < math.prod(sides) * itemsize <= _SMALLEST_SHARED
    shares_columns = not (batch or is_small) and nominal(rows.extent) <= tallest
    if shares_columns:
        # One block of rows would leave a narrow result with a single task.
        widest = min(widest, max(nominal(columns.extent) // 2, 2 * tile_columns))
    block_rows = _even_block(rows, tallest, tile_rows, in_pairs=True)
    block_columns = _even_block(columns, widest, tile_columns, in_pairs=shares_columns)

    tiles = block_columns // tile_columns
    fitting = max(_PANEL_BYTES // (slab * tile_columns * itemsize), 1)
    panel_columns = tile_columns * max(n for n in range(1, fitting + 1) if tiles % n == 0)
    return Blocking(lanes, tile_rows, tile_columns, panel_columns, block_rows, block_columns, slab)


def _tile(formula: Formula, target: Target, lanes: int, run: int) -> tuple[int, int]:
    """A tile's rows and columns, where the right operand's layout does not set them."""
    *_, rows, columns, _ = formula.axes
    height = _even_block(rows, 3 * target.vector_registers // 8, 1)
    # One register is left for each vector of the right operand, and two for the left.
    heights = range(2 * height // 3 + 1, target.vector_registers // 2 - 1)
    height = max((n for n in heights if run and run % n == 0), default=height)
    # A result of one low strip has registers to spare for wider tiles.
    is_low = 4 * nominal(rows.extent) <= 3 * target.vector_registers // 4
    if is_low and has_cached_right(formula) and is_multiple(columns.extent, 4 * lanes):
        return height, 4 * lanes
    return height, _even_block(columns, 2 * lanes, lanes)


def has_cached_right(formula: Formula) -> bool:
    """Whether the right operand is so small that it is likely to be in the cache."""
    *_, columns, depth = formula.axes
    itemsize = formula.terms[formula.product()].dtype.itemsize
    return nominal(columns.extent * depth.extent) * itemsize <= _LARGEST_CACHED


def depth_parts(formula: Formula, target: Target) -> int:
    """Among how many tasks to share a deep product whose result has too few blocks."""
    extents = [axis.extent.constant for axis in formula.axes]
    if None in extents:
        return 1
    *batch, rows, columns, depth = (nominal(axis.extent) for axis in formula.axes)
    tallest, widest = _DEEP_BLOCK
    row_bytes = columns * formula.terms[formula.product()].dtype.itemsize
    blocks = math.prod(batch) * -(-rows // tallest) * -(-row_bytes // widest)
    if not 0 < blocks <= 2:
        return 1
    count = min(target.parallel_tasks // (4 * blocks), depth // (2 * _SLAB_DEPTH))
    return max(count // 2 * 2, 1)


def _even_block(axis: Axis, largest: int, unit: int, in_pairs: bool = False) -> int:
    """A block length of whole units, near `largest`, that leaves no sliver at the axis's end.

    `in_pairs` makes the number of blocks even, so that the last does not leave a thread alone.
    """
    extent = axis.extent.constant
    if extent is None:
        return largest // unit * unit
    count = -(-extent // largest)
    count += count % 2 if in_pairs and count > 1 else 0
    share = -(-extent // count)
    return -(-share // unit) * unit
