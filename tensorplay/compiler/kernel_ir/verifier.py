"""The invariants of the kernel IR: single assignment, scopes, types and lanes, and barriers."""

import weakref
from collections.abc import Iterable, Sequence
from functools import partial

from tensorplay.compiler.invariants import VerificationError
from tensorplay.compiler.kernel_ir.builder import COMPARISONS
from tensorplay.compiler.kernel_ir.instructions import (
    Barrier,
    Compute,
    Kernel,
    Load,
    Loop,
    Prefetch,
    Register,
    Statement,
    Store,
)
from tensorplay.compiler.kernel_ir.intervals import is_int64_scalar
from tensorplay.graph.dtypes import BOOL

_error = partial(VerificationError, "kernels")

# For each lane-wise op whose operands all have one type: their number, and the kinds of that type.
_UNIFORM = {
    **dict.fromkeys(("add", "subtract", "multiply", "divide"), (2, "fiu")),
    **dict.fromkeys(("modulo", "shift_left", "shift_right"), (2, "iu")),
    **dict.fromkeys(("and", "or", "xor"), (2, "biu")),
    **dict.fromkeys(COMPARISONS, (2, "bfiu")),
    "negative": (1, "f"),
    "fma": (3, "f"),
}

# Kernels never change, and equal formulas share one, so each is verified once.
_verified: weakref.WeakSet[Kernel] = weakref.WeakSet()


def verify_kernel(kernel: Kernel) -> None:
    """Check one kernel."""
    if kernel in _verified:
        return
    for extent, block in (*kernel.grid, (kernel.cost, 1)):
        if block < 1 or any(not 0 <= atom < len(kernel.sizes) for atom in extent.atoms):
            raise _error("the grid or the cost", "has an empty block, or an atom that is no size")
    if any(length < 1 for length, _ in kernel.arrays):
        raise _error("an array", "is empty, which OpenCL C does not allow")
    scope = _Scope(kernel)
    for register in (*kernel.sizes, kernel.task, *([kernel.item] if kernel.item else [])):
        if not is_int64_scalar(register):
            raise _error(_named(register), "is an argument, but no int64 scalar")
        scope.define(register)
    scope.verify(kernel.body)
    if kernel.work_group > 1 and kernel.item:
        _verify_barriers(kernel.body, {kernel.item.number}, None)
    for variant in kernel.variants:
        if (variant.buffers, len(variant.sizes)) != (kernel.buffers, len(kernel.sizes)):
            raise _error("a variant", "takes other arguments than its kernel")
        verify_kernel(variant)
    _verified.add(kernel)


def _named(register: Register) -> str:
    return f"r{register.number}"


def _is_index(register: Register) -> bool:
    """Schedules write indices as int64, and narrowing gives them fewer bits."""
    return register.dtype.kind == "i" and register.lanes == 1


class _Scope:
    """The registers that a statement may read."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._assigned: set[int] = set()
        # In the order of their definitions, so that a loop's own can be dropped at its end.
        self._visible: dict[int, Register] = {}

    def define(self, register: Register) -> None:
        if register.number in self._assigned:
            raise _error(_named(register), "is assigned twice")
        self._assigned.add(register.number)
        self._visible[register.number] = register

    def verify(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Compute):
                self._use(statement.operands)
                if not _is_well_typed(statement):
                    raise _error(_named(statement.result), f"is no well-typed {statement.op!r}")
                self.define(statement.result)
            elif isinstance(statement, Load):
                self._access(statement, statement.result)
                self.define(statement.result)
            elif isinstance(statement, Store):
                self._use([statement.value])
                self._access(statement, statement.value)
            elif isinstance(statement, Prefetch):
                self._use([statement.position])
            elif isinstance(statement, Loop):
                self._loop(statement)

    def _use(self, registers: Iterable[Register]) -> None:
        for register in registers:
            if self._visible.get(register.number) != register:
                raise _error(_named(register), "is read where it is not defined with that type")

    def _access(self, access: Load | Store, value: Register) -> None:
        kernel, mask = self._kernel, access.mask
        self._use([access.position] if mask is None else [access.position, mask])
        if not 0 <= access.buffer < len(kernel.buffers) + len(kernel.arrays):
            raise _error(f"buffer {access.buffer}", "does not exist")
        if kernel.element_type(access.buffer) != value.dtype or not _is_index(access.position):
            raise _error(_named(value), "is loaded or stored with a wrong type or position")
        if mask is not None and (mask.dtype, mask.lanes) != (BOOL, value.lanes):
            raise _error(_named(mask), "is a mask, but has no bool for each lane")

    def _loop(self, loop: Loop) -> None:
        self._use([loop.start, loop.stop, *(each.initial for each in loop.carried)])
        is_uniform = loop.counter[1:] == loop.start[1:] == loop.stop[1:]
        if loop.step < 1 or not (is_uniform and _is_index(loop.counter)):
            raise _error(f"the loop of {_named(loop.counter)}", "has no rising range of indices")
        for register, initial, following in loop.carried:
            if not register[1:] == initial[1:] == following[1:]:
                raise _error(_named(register), "is carried, but changes its type or lanes")
            self.define(register)
        flags = [each.register for each in loop.carried if each.register[1:] == (BOOL, 1)]
        if loop.goes_on is not None and loop.goes_on not in flags:
            raise _error(_named(loop.goes_on), "ends a loop, but is no bool that the loop carries")
        outer_count = len(self._visible)
        self.define(loop.counter)
        self.verify(loop.body)
        self._use(each.following for each in loop.carried)
        while len(self._visible) > outer_count:
            self._visible.popitem()


def _is_well_typed(compute: Compute) -> bool:
    (_, dtype, lanes), op, operands, detail = compute
    types = [operand[1:] for operand in operands]
    if op == "literal":
        is_bytes = isinstance(detail, bytes) and len(detail) == dtype.itemsize
        return is_bytes and lanes == 1 and not types
    if not types:
        return False
    first = operands[0]
    if op in _UNIFORM:
        count, kinds = _UNIFORM[op]
        gives = BOOL if op in COMPARISONS else first.dtype
        is_uniform = types == [(first.dtype, lanes)] * count
        return is_uniform and dtype == gives and first.dtype.kind in kinds
    match op:
        case "select":
            return types == [(BOOL, lanes), (dtype, lanes), (dtype, lanes)]
        case "call":
            is_named = isinstance(detail, str)
            return is_named and dtype.kind == "f" and set(types) == {(dtype, lanes)}
        case "convert":
            return types == [(first.dtype, lanes)]
        case "bitcast":
            return types == [(first.dtype, lanes)] and first.dtype.itemsize == dtype.itemsize
        case "splat":
            return types == [(dtype, 1)] and lanes > 1
        case "vector":
            return types == [(dtype, 1)] * lanes
        case "extract":
            return types == [(dtype, first.lanes)] and lanes == 1 and 0 <= detail < first.lanes
        case "any":
            return types == [(BOOL, first.lanes)] and (dtype, lanes) == (BOOL, 1)
        case "shuffle":
            is_inside = all(0 <= lane < 2 * first.lanes for lane in detail)
            return types == [(dtype, first.lanes)] * 2 and len(detail) == lanes and is_inside
    return False


def _verify_barriers(
    statements: Sequence[Statement], divergent: set[int], inside: Loop | None
) -> None:
    """A barrier would hang in a loop whose trips differ between the items of a work-group.

    `divergent` has the registers that depend on the item, and `inside` is such a loop, if any.
    """

    def differs(*registers: Register) -> bool:
        return any(register.number in divergent for register in registers)

    for each in statements:
        if isinstance(each, Barrier) and inside is not None:
            raise _error(f"the loop of {_named(inside.counter)}", "diverges, and has a barrier")
        if isinstance(each, Compute | Load):
            if differs(*(each.operands if isinstance(each, Compute) else [each.position])):
                divergent.add(each.result.number)
        elif isinstance(each, Loop):
            diverges = differs(each.start, each.stop) or each.goes_on is not None
            divergent.update(carried.register.number for carried in each.carried)
            divergent.update([each.counter.number] * diverges)
            _verify_barriers(each.body, divergent, each if diverges else inside)
