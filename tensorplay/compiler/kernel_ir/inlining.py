"""Copying one kernel's statements into another that is being built."""

from collections.abc import Iterable, Sequence

from tensorplay.compiler.kernel_ir.builder import Builder, Number
from tensorplay.compiler.kernel_ir.instructions import (
    Compute,
    Kernel,
    Load,
    Loop,
    Register,
    Statement,
    Store,
)
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial, polynomial


def inline(code: Builder, kernel: Kernel, buffers: Sequence[int], sizes: Sequence[Number]) -> None:
    """Run all the kernel's tasks in turn. `buffers` are those of `code` for its own and its arrays.

    The kernel must have no work-groups, and a number of tasks that its sizes do not change.
    """

    def run(task: Polynomial, _: Sequence[Number]) -> None:
        known = dict(zip(kernel.sizes, sizes, strict=True)) | {kernel.task: code.evaluate(task)}
        _Copy(code, buffers, known).statements(kernel.body)

    code.loop(ZERO, polynomial(kernel.task_count([1] * len(sizes))), 1, (), run)


class _Copy:
    def __init__(
        self, code: Builder, buffers: Sequence[int], known: dict[Register, Number]
    ) -> None:
        self._code, self._buffers, self._known = code, buffers, known

    def statements(self, statements: Iterable[Statement]) -> None:
        code, known = self._code, self._known
        for statement in statements:
            match statement:
                case Compute(result, op, operands, detail):
                    numbers = (known[operand] for operand in operands)
                    known[result] = code.emit(op, *result[1:], *numbers, detail=detail)
                case Load(result, buffer, position, mask):
                    new = known[result] = code.register(*result[1:])
                    place = self._buffers[buffer], known[position].register
                    code.body.append(Load(new.register, *place, self._mask(mask)))
                case Store(buffer, position, value, mask):
                    place = self._buffers[buffer], known[position].register
                    code.body.append(Store(*place, known[value].register, self._mask(mask)))
                case Loop():
                    self._loop(statement)

    def _mask(self, mask: Register | None) -> Register | None:
        return None if mask is None else self._known[mask].register

    def _loop(self, loop: Loop) -> None:
        known, registers = self._known, [carried.register for carried in loop.carried]

        def body(counter: Polynomial, state: Sequence[Number]) -> list[Number]:
            known[loop.counter] = self._code.evaluate(counter)
            known.update(zip(registers, state, strict=True))
            self.statements(loop.body)
            return [known[carried.following] for carried in loop.carried]

        bounds = known[loop.start].index, known[loop.stop].index
        initial = [known[carried.initial] for carried in loop.carried]
        length = loop.usual_trips and loop.usual_trips * loop.step
        goes_on = None if loop.goes_on is None else registers.index(loop.goes_on)
        last = self._code.loop(*bounds, loop.step, initial, body, length, goes_on)
        known.update(zip(registers, last, strict=True))
