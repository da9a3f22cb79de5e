"""The tensor IR as text. Values are `%0`, `%1` and so on, in this stage and the next two."""

from collections.abc import Iterator

from tensorplay.compiler.frontend.program import user_node
from tensorplay.compiler.notation import Names, call_text, commented, indented, listing, type_text
from tensorplay.compiler.tensor_ir.values import Block, Loop, Value
from tensorplay.compiler.traits import CALLS, STORED_SOURCES


def format_block(top: Block) -> str:
    """A line for each value, with the bodies of loops inside it."""
    return listing(_block(top, Names("%"), is_body=False))


def value_names(top: Block) -> Names:
    """The name that `format_block` gives each value."""
    names = Names("%")
    for _ in _block(top, names, is_body=False):
        pass
    return names


def _declared(value: Value, names: Names) -> str:
    if value.op in CALLS or value.op == "check":
        return names[value]
    return f"{names[value]}: {type_text(value.dtype, value.shape)}"


def _block(block: Block, names: Names, is_body: bool) -> Iterator[str]:
    values = sorted(block.live_values(), key=lambda value: value.serial)
    is_split = len({value.device for value in values}) > 1
    for value in values:
        if is_body and value.op in ("state", "capture"):  # The loop declares these.
            continue
        attrs = {k: v for k, v in value.attrs.items() if k not in ("loop", "kernels", "state")}
        operands = [*value.inputs, *([value.attrs["state"]] if "state" in value.attrs else [])]
        line = f"{_declared(value, names)} = "
        line += call_text(value.op, [names[x] for x in operands], attrs)
        line += f" after {names.listed(value.after)}" * bool(value.after)
        line += f" on {value.device}" * is_split
        # Other values can stand for several nodes, after CSE.
        is_named = value.op in CALLS or value.op in STORED_SOURCES or value.op == "check"
        yield commented(line, repr(user_node(value.node).name) if is_named and value.node else "")
        if value.op == "loop":
            yield from indented(_loop(value.attrs["loop"], names))
    if block.effects:
        yield f"effects {names.listed(dict.fromkeys(block.effects))}"
    for state, new in block.assignments.items():
        yield f"assign {names[state]} = {names[new]}"
    if block.outputs:
        yield f"return {names.listed(block.outputs)}"


def _loop(loop: Loop, names: Names) -> Iterator[str]:
    for state, start in loop.states.items():
        yield f"state {_declared(state, names)}" + ("" if start is None else f" = {names[start]}")
    for inner, outer in loop.captures.items():
        yield f"capture {_declared(inner, names)} = {names[outer]}"
    for body, trips in loop.bodies:
        yield f"repeat {names[trips] if isinstance(trips, Value) else trips} times:"
        yield from indented(_block(body, names, is_body=True))
