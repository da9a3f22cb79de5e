"""Lowering a condition that must hold everywhere, or else the run fails."""

from collections.abc import Sequence

from tensorplay.compiler.tensor_ir.blocks import BlockBuilder
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.graph.dtypes import BOOL, INT64, extremes
from tensorplay.graph.fingerprints import fingerprint
from tensorplay.graph.node import Node


def lower_check(build: BlockBuilder, node: Node, holds: Value, details: Sequence[Value]) -> None:
    """Add a check. `details` fill in its message, each by its largest value where it fails."""
    key = (holds, tuple(details), fingerprint(node.attrs))
    if key in build.known or 0 in holds.shape or (holds.op == "fill" and holds.attrs["value"]):
        return
    emit, everything = build.emit, range(len(holds.shape))
    failed = emit.reduce("max", emit.map("bitwise_invert", holds), everything, ())
    lowest = emit.fill(extremes(INT64)[0], INT64)
    worst = [
        emit.reduce("max", emit.map("where", holds, lowest, detail), everything, ())
        if detail.shape
        else detail
        for detail in details
    ]
    check = emit.distinct("check", [failed, *worst], (), BOOL, build.latest_effect)
    build.known[key] = [check]
    build.in_order(check)
