"""The kernel IR as text. Registers are `r0`, `r1` and so on, and literals are written inline.

A type such as `float32x8` is a vector. Buffers are `b0`, `b1`, and a task's arrays follow them.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tensorplay.compiler.kernel_ir.instructions import (
    Compute,
    Kernel,
    Load,
    Loop,
    Prefetch,
    Register,
    Statement,
    Store,
)
from tensorplay.compiler.notation import Names, call_text, indented, listing

_DETAILS = {"call": "function", "extract": "lane", "shuffle": "lanes"}


def format_kernel(name: str, kernel: Kernel) -> str:
    """The kernel's signature, its grid of tasks, and the body of one task."""
    known = {size: f"s{position}" for position, size in enumerate(kernel.sizes)}
    arguments = [*(f"b{i}: {x.name}*" for i, x in enumerate(kernel.buffers)), *known.values()]
    known |= {kernel.task: "task"} | ({kernel.item: "item"} if kernel.item else {})
    counts = [
        extent.text("s{}".format) if block == 1 else f"ceil(({extent.text('s{}'.format)})/{block})"
        for extent, block in kernel.grid
    ]
    lines = [f"tasks {' x '.join(counts) or 1}"]
    lines[0] += f", of {kernel.work_group} work-items" * (kernel.work_group > 1)
    for number, (length, dtype) in enumerate(kernel.arrays, start=len(kernel.buffers)):
        lines.append(f"array b{number}: {dtype.name}[{length}]")
    lines += _Printer(known).statements(kernel.body)
    return listing([f"{name}({', '.join(arguments)}):", *indented(lines)])


class _Printer:
    def __init__(self, known: dict[Register, str]) -> None:
        self._known, self._others = known, Names("r")

    def statements(self, statements: Sequence[Statement]) -> Iterator[str]:
        name = self._name
        for each in statements:
            if isinstance(each, Compute) and each.op == "literal":
                self._known[each.result] = str(np.frombuffer(each.detail, each.result.dtype)[0])
            elif isinstance(each, Compute):
                attrs = {_DETAILS[each.op]: each.detail} if each.op in _DETAILS else {}
                call = call_text(each.op, map(name, each.operands), attrs)
                yield f"{self._declared(each.result)} = {call}"
            elif isinstance(each, Load):
                yield f"{self._declared(each.result)} = {self._element(each)}{self._guard(each)}"
            elif isinstance(each, Store):
                yield f"{self._element(each)} = {name(each.value)}{self._guard(each)}"
            elif isinstance(each, Prefetch):
                yield f"prefetch {self._element(each)}"
            elif isinstance(each, Loop):
                yield from self._loop(each)
            else:
                yield "barrier"

    def _loop(self, loop: Loop) -> Iterator[str]:
        name = self._name
        for register, initial, _ in loop.carried:
            yield f"carry {self._declared(register)} = {name(initial)}"
        bounds = f"{name(loop.start)}, {name(loop.stop)}" + f", {loop.step}" * (loop.step != 1)
        condition = f" while {name(loop.goes_on)}" if loop.goes_on else ""
        yield f"for {name(loop.counter)} in range({bounds}){condition}:"
        yield from indented(self.statements(loop.body))
        for register, _, following in loop.carried:
            yield f"  next {name(register)} = {name(following)}"

    def _name(self, register: Register) -> str:
        return self._known.get(register) or self._others[register]

    def _declared(self, register: Register) -> str:
        lanes = f"x{register.lanes}" * (register.lanes > 1)
        return f"{self._name(register)}: {register.dtype.name}{lanes}"

    def _element(self, access: Load | Store | Prefetch) -> str:
        return f"b{access.buffer}[{self._name(access.position)}]"

    def _guard(self, access: Load | Store) -> str:
        return "" if access.mask is None else f" if {self._name(access.mask)}"
