"""Packing a product's weights once, for all the runs that find them unchanged.

A tiled product reads its right operand in panels: a few columns, all the way down. Copying those
out of a matrix in every run is much of the time of a network on a small input. So where a run only
reads the weights, a "keep" lays them out as (panels, depth, width). The runtime computes that again
only after their variable has been assigned.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from tensorplay.compiler.frontend.program import Program, user_node
from tensorplay.compiler.frontend.symbols import nominal_count
from tensorplay.compiler.target import Target
from tensorplay.compiler.tensor_ir.emitter import Emitter
from tensorplay.compiler.tensor_ir.values import Value, static_count
from tensorplay.compiler.traits import VIEWS

# Smaller weights stay in the cache, where products read them well enough as they are.
_SMALLEST_BYTES = 128 * 1024
# A packed copy is memory beside the variable's own, so one plan's copies have this limit.
_MOST_BYTES = 2**30
# A matrix and its transpose may both be kept. Broadcasts and overlapping slices would be far more.
_MOST_COPIES = 2
# With the three views that packing adds, these are few enough to be computed inside the "keep".
_MOST_VIEWS = 5


@dataclass
class WeightPacker:
    """Chooses the weights of one program that are packed."""

    program: Program
    target_of: Callable[[str], Target]
    _kept: dict[Value, Value] = field(default_factory=dict)
    # How much is kept of each variable and constant.
    _bytes: Counter[Value] = field(default_factory=Counter)

    def packed(self, emit: Emitter, weights: Value) -> Value:
        """The same right operand, as a view of a packed copy if it qualifies for one."""
        if weights not in self._kept:
            size, source = _static_bytes(weights), self._unchanged_source(weights)
            if source is None or not _SMALLEST_BYTES <= size <= self._room_for(source):
                return weights
            target, columns = self.target_of(emit.device), nominal_count(weights.shape[-1:])
            width = target.has_vectors and target.panel_width(columns, weights.dtype.itemsize)
            # A GPU has no panels. Tiles compute the last panel's padding too, so it must be small.
            if not width or 2 * (-columns % width) > columns:
                return weights
            self._kept[weights] = _in_panels(emit, weights, width)
            self._bytes[source] += size
        return self._kept[weights]

    def _room_for(self, source: Value) -> int:
        own = _MOST_COPIES * _static_bytes(source) - self._bytes[source]
        return min(own, _MOST_BYTES - self._bytes.total())

    def _unchanged_source(self, value: Value) -> Value | None:
        """The constant that it is a view of, or the variable if the run does not assign that."""
        for _ in range(_MOST_VIEWS):
            if value.op not in VIEWS or value.after or static_count(value.shape) is None:
                break
            if any(isinstance(start, str) for start in value.attrs.get("starts", ())):
                return None
            (value,) = value.inputs
        if value.op == "state" and value.node is not None:
            return None if user_node(value.node).outputs[0] in self.program.assignments else value
        return value if value.op == "constant" else None


def _static_bytes(value: Value) -> int:
    return (static_count(value.shape) or 0) * value.dtype.itemsize


def _in_panels(emit: Emitter, weights: Value, width: int) -> Value:
    *batch, depth, columns = weights.shape
    assert isinstance(columns, int)
    count, rank = -(-columns // width), len(weights.shape)
    whole = (*batch, depth, count * width)
    corner = {"starts": (0,) * rank, "steps": (1,) * rank}
    swap = (*range(rank - 2), rank - 1, rank - 2, rank)
    padded = emit.view("pad", weights, whole, **corner)
    split = emit.view("reshape", padded, (*batch, depth, count, width))
    panels = emit.view("permute_dims", split, (*batch, count, depth, width), axes=swap)
    kept = emit.make("keep", [panels], panels.shape, panels.dtype)
    joined = emit.view("reshape", emit.view("permute_dims", kept, split.shape, axes=swap), whole)
    return emit.view("slice", joined, weights.shape, **corner)
