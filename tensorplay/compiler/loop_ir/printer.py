"""The loop IR as text. Axes are `i0`, `i1`, and other terms `t0`, `t1` and so on."""

from collections.abc import Iterator

import numpy as np

from tensorplay.compiler.fusion.blocks import FusedBlock
from tensorplay.compiler.loop_ir.formula import Access
from tensorplay.compiler.loop_ir.nests import LoopNest, LoopNests
from tensorplay.compiler.notation import Names, indented, listing
from tensorplay.compiler.tensor_ir.printer import value_names

# These are written where they are used.
_INLINE = ("axis", "size", "literal", "index")


def format_nests(nests: LoopNests) -> str:
    """Each nest's axes, terms and stores. Buffers have their values' names in the tensor IR."""
    top = next(key for key in nests.of if isinstance(key, FusedBlock))
    names = value_names(top.block)
    return listing(line for nest in nests for line in _nest(nest, names))


def _nest(nest: LoopNest, names: Names) -> Iterator[str]:
    (formula, values, symbols), temporaries = nest.bound, Names("t")

    def text(number: int, is_factor: bool = False) -> str:
        op, dtype, _, detail = formula.terms[number]
        if op == "axis":
            return f"i{detail}"
        if op == "size":
            return str(symbols[detail])
        if op == "literal":
            return str(np.frombuffer(detail, dtype)[0])
        if op == "index":
            return f"({detail.text(factor)})" if is_factor else str(detail.text(factor))
        return temporaries[number]

    def factor(number: int) -> str:
        return text(number, is_factor=True)

    def element(access: Access) -> str:
        value = values[access.buffer]
        name = value.op if value.op == "failure" else names[value]
        return f"{name}[{access.address.text(factor)}]"

    def guard(access: Access) -> str:
        return "" if access.mask is None else f" if {text(access.mask)}"

    lines = []
    for number in formula.needed():
        op, dtype, operands, detail = formula.terms[number]
        if op == "load":
            lines.append(f"{text(number)}: {dtype.name} = {element(detail)}{guard(detail)}")
        elif op not in _INLINE:
            lines.append(f"{text(number)}: {dtype.name} = {op}({', '.join(map(text, operands))})")
    for access, value, is_final in formula.writes:
        lines.append(f"{'finally ' * is_final}{element(access)} = {text(value)}{guard(access)}")
    axes = (
        f"{'serial' if axis.is_serial else 'parallel'} {text(axis.term)} < "
        + axis.extent.text(factor)
        for axis in formula.axes
    )
    yield f"nest {names[nest.computed[0]]} ({', '.join(axes)}):"
    yield from indented(lines)
