"""Fusion groups as text, in the order in which they run."""

from collections.abc import Iterator

from tensorplay.compiler.fusion.blocks import FusedBlock
from tensorplay.compiler.fusion.grouping import FusionGroup
from tensorplay.compiler.notation import Names, indented, listing
from tensorplay.compiler.tensor_ir.printer import value_names
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.compiler.traits import CALLS


def format_fusion(top: FusedBlock) -> str:
    """What each group loads, computes and stores, by the values' names in the tensor IR."""
    return listing(_block(top, value_names(top.block)))


def _block(fused: FusedBlock, names: Names) -> Iterator[str]:
    for group in fused.groups:
        yield from _group(group, fused, names)
    if fused.commit or fused.copies:
        yield "commit:"
    for group in fused.commit:
        yield from indented(_group(group, fused, names))
    for new, state in fused.copies:
        yield f"  copy {names[new]} to {names[state]}"


def _group(group: FusionGroup, fused: FusedBlock, names: Names) -> Iterator[str]:
    def ordered(values: set[Value]) -> list[Value]:
        return sorted(values, key=lambda value: (len(names[value]), names[value]))

    def stored(value: Value) -> str:
        old = fused.overwrites.get(value)
        return names[value] if old is None else f"{names[value]} over {names[old]}"

    anchor, is_call = group.anchor, group.anchor.op in CALLS
    written = {value for value in fused.written(group) if not (is_call and value is anchor)}
    parts = {
        "loads": names.listed(ordered(set(group.reads))),
        "computes": "" if is_call else names.listed(ordered({*group.computed, *group.members})),
        "stores": ", ".join(map(stored, ordered(written))),
    }
    summary = "; ".join(f"{verb} {text}" for verb, text in parts.items() if text)
    yield f"{anchor.op} {names[anchor]}: {summary}"
    for body, _ in anchor.attrs["loop"].bodies if anchor.op == "loop" else ():
        yield "  body:"
        yield from indented(indented(_block(fused.bodies[body], names)))
