"""The body of a kernel as OpenCL C 1.2."""

import itertools

import numpy as np

from tensorplay.backends.opencl import language
from tensorplay.backends.opencl.language import Operand, mask_type, type_name
from tensorplay.compiler.kernel_ir.instructions import (
    NEVER_WRAPS,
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
from tensorplay.graph.dtypes import BOOL, DType

_BYTE = np.dtype("uint8")
_WRAPPING = {"add": "+", "subtract": "-", "multiply": "*", "shift_left": "<<"}
_PLAIN = {"divide": "/", "modulo": "%", "and": "&", "or": "|", "xor": "^", "shift_right": ">>"}
_COMPARISONS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="}


def render_body(kernel: Kernel, has_scratch: bool, unaligned: set[str]) -> list[str]:
    """Lines that run the tasks from `first` to `end`, or a work-group's one task.

    They read `memory0`, `offset0`, `size0` and so on. With `has_scratch`, one more buffer holds the
    kernel's arrays. Each vector type whose `unaligned_` wrapper they use is added to `unaligned`.
    """
    return _Body(kernel, has_scratch, unaligned).render()


def _stored_type(dtype: DType, lanes: int = 1) -> str:
    return type_name(_BYTE if dtype == BOOL else dtype, lanes)


class _Body:
    def __init__(self, kernel: Kernel, has_scratch: bool, unaligned: set[str]) -> None:
        self._kernel, self._has_scratch, self._unaligned = kernel, has_scratch, unaligned
        self._lines: list[str] = []
        self._literals = {size.number: f"size{i}" for i, size in enumerate(kernel.sizes)}
        self._numbers = itertools.count()
        self._depth = 1

    def render(self) -> list[str]:
        kernel = self._kernel
        for i in range(len(kernel.buffers)):
            self._declare_global(i, f"memory{i} + offset{i}")
        self._declare_arrays()
        if kernel.work_group > 1:
            self._one_task_for_each_group()
        else:
            self._some_tasks_for_each_item()
        return self._lines

    def _is_global(self, buffer: int) -> bool:
        is_array = buffer >= len(self._kernel.buffers)
        return not is_array or (self._has_scratch and self._kernel.is_in_scratch(buffer))

    def _space_of_arrays(self) -> str:
        return "__local " * (self._kernel.work_group > 1)

    def _declare_global(self, buffer: int, address: str) -> None:
        pointer = f"__global {_stored_type(self._kernel.element_type(buffer))} *"
        self._line(f"{pointer}b{buffer} = ({pointer})({address});")

    def _declare_arrays(self) -> None:
        kernel, first = self._kernel, len(self._kernel.buffers)
        for i, (length, dtype) in enumerate(kernel.arrays):
            if self._is_global(first + i):
                start = kernel.scratch_offsets[i]
                self._declare_global(first + i, f"memory{first} + offset{first} + {start}")
            else:
                array = f"{self._space_of_arrays()}{_stored_type(dtype)} b{first + i}"
                is_small = not kernel.is_in_scratch(first + i) and kernel.work_group == 1
                self._line(f"{array}[{length}]{' __attribute__((aligned(64)))' * (not is_small)};")

    def _one_task_for_each_group(self) -> None:
        assert self._kernel.item is not None
        self._define(self._kernel.task, "skipped + get_group_id(0)")
        self._define(self._kernel.item, "get_local_id(0)")
        for statement in self._kernel.body:
            self._statement(statement)

    def _some_tasks_for_each_item(self) -> None:
        first, end = (Register(number, self._kernel.task.dtype) for number in (-1, -2))
        self._literals |= {first.number: "first", end.number: "end"}
        self._loop(Loop(self._kernel.task, first, end, 1, (), tuple(self._kernel.body)))

    def _line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def _name(self, register: Register) -> str:
        return self._literals.get(register.number) or f"r{register.number}"

    def _define(self, register: Register, expression: str, suffix: str = "") -> None:
        kind = type_name(register.dtype, register.lanes)
        self._line(f"{kind} {self._name(register)}{suffix} = {expression};")

    def _operand(self, register: Register) -> Operand:
        return Operand(self._name(register), register.dtype, register.lanes)

    def _temporary(self, expression: str, dtype: DType, lanes: int) -> Operand:
        name = f"t{next(self._numbers)}"
        self._line(f"{type_name(dtype, lanes)} {name} = {expression};")
        return Operand(name, dtype, lanes)

    def _joined(self, pieces: list[str], dtype: DType, lanes: int) -> str:
        if len(pieces) == 1:
            return pieces[0]
        vector = Operand(f"t{next(self._numbers)}", dtype, lanes)
        self._line(language.assembled(vector, pieces))
        return vector.name

    def _converted(self, x: Operand, dtype: DType, saturates: bool = False) -> str:
        return self._joined(language.convert(x, dtype, saturates), dtype, x.lanes)

    def _statement(self, statement: Statement) -> None:
        if isinstance(statement, Loop):
            self._loop(statement)
        elif isinstance(statement, Barrier):
            if self._kernel.work_group > 1:
                self._line("barrier(CLK_LOCAL_MEM_FENCE);")
        elif isinstance(statement, Prefetch):
            pass  # OpenCL's own `prefetch` must stay inside its buffer.
        elif isinstance(statement, Store):
            self._store(statement)
        elif isinstance(statement, Load):
            self._define(statement.result, self._load(statement))
        elif statement.op == "fma" and statement.result.lanes > 1:
            self._multiply_add(statement.result, *map(self._name, statement.operands))
        elif statement.op == "literal":
            self._literals[statement.result.number] = language.literal(
                statement.result.dtype, statement.detail
            )
        else:
            self._define(statement.result, self._compute(statement))

    def _multiply_add(self, result: Register, a: str, b: str, c: str) -> None:
        """Not `fma`, which a CPU's driver may compute in software, at a tenth of the speed."""
        name = self._name(result)
        contracted = f'_Pragma("OPENCL FP_CONTRACT ON") {name} = {a} * {b} + {c};'
        self._line(f"{type_name(result.dtype, result.lanes)} {name}; {{ {contracted} }}")

    def _loop(self, loop: Loop) -> None:
        for carried in loop.carried:
            self._define(carried.register, self._name(carried.initial))
        counter, start, stop = map(self._name, (loop.counter, loop.start, loop.stop))
        test = f"{counter} < {stop}" + (f" && {self._name(loop.goes_on)}" if loop.goes_on else "")
        kind = type_name(loop.counter.dtype)
        self._line(f"for ({kind} {counter} = {start}; {test}; {counter} += {loop.step}) {{")
        self._depth += 1
        for statement in loop.body:
            self._statement(statement)
        for carried in loop.carried:
            self._define(carried.register, self._name(carried.following), suffix="_next")
        for carried in loop.carried:
            self._line(f"{self._name(carried.register)} = {self._name(carried.register)}_next;")
        self._depth -= 1
        self._line("}")

    def _elements(self, access: Load | Store, pointer: str, lanes: int) -> str:
        """What an access reads or writes, as something that can be assigned to."""
        if lanes == 1:
            return f"*({pointer})"
        kind = _stored_type(self._kernel.element_type(access.buffer), lanes)
        space = "__global " if self._is_global(access.buffer) else self._space_of_arrays()
        if access.is_aligned:
            return f"*({space}{kind} *)({pointer})"
        # Not `vload`, which a CPU's driver may split into its lanes.
        self._unaligned.add(kind)
        return f"(({space}unaligned_{kind} *)({pointer}))->value"

    def _load(self, load: Load) -> str:
        dtype, lanes = load.result.dtype, load.result.lanes
        pointer = f"b{load.buffer} + {self._name(load.position)}"
        value = self._elements(load, pointer, lanes)
        if load.mask is not None:
            mask, scalar = self._name(load.mask), _stored_type(dtype)
            each = (f"({scalar})({mask}.s{i:x} ? ({pointer})[{i}] : 0)" for i in range(lanes))
            by_lane = f"({_stored_type(dtype, lanes)})({', '.join(each)})"
            value = f"({language.all_lanes(self._operand(load.mask))} ? {value} : {by_lane})"
        if dtype == BOOL:
            return f"{self._converted(self._temporary(value, _BYTE, lanes), BOOL)} != 0"
        return value

    def _store(self, store: Store) -> None:
        lanes, value = store.value.lanes, self._name(store.value)
        pointer = f"b{store.buffer} + {self._name(store.position)}"
        if store.value.dtype == BOOL:
            value = self._temporary(self._convert(store.value, _BYTE), _BYTE, lanes).name
        whole = f"{self._elements(store, pointer, lanes)} = {value};"
        if store.mask is None:
            self._line(whole)
        elif lanes == 1:
            self._line(f"if ({self._name(store.mask)}) {whole}")
        else:
            for i in range(lanes):
                self._line(
                    f"if ({self._name(store.mask)}.s{i:x}) ({pointer})[{i}] = {value}.s{i:x};"
                )

    def _compute(self, compute: Compute) -> str:
        result, op, operands, detail = compute
        kind, names = type_name(result.dtype, result.lanes), list(map(self._name, operands))
        if detail == NEVER_WRAPS:
            # The driver may then move a constant term into the instruction that loads or stores.
            return f"{names[0]} {_WRAPPING[op]} {names[1]}"
        if op in _WRAPPING:
            return _wrapping(_WRAPPING[op], result, *names)
        if op in _PLAIN:
            return f"{names[0]} {_PLAIN[op]} {names[1]}"
        if op in _COMPARISONS:
            return self._compare(_COMPARISONS[op], *operands)
        match op:
            case "negative":
                return f"-{names[0]}"
            case "select":
                return self._select(*operands)
            case "bitcast":
                return f"as_{kind}({names[0]})"
            case "convert":
                return self._convert(operands[0], result.dtype)
            case "fma":
                return f"fma({', '.join(names)})"
            case "call":
                pieces = language.call(detail, *map(self._operand, operands))
                return self._joined(pieces, result.dtype, result.lanes)
            case "splat":
                return f"({kind})({'-' * (result.dtype == BOOL)}{names[0]})"
            case "vector":
                return f"{'-' * (result.dtype == BOOL)}(({kind})({', '.join(names)}))"
            case "extract":
                return f"{names[0]}.s{detail:x}{' & 1' * (result.dtype == BOOL)}"
            case "shuffle":
                lanes = operands[0].lanes
                picked = (f"{names[i // lanes]}.s{i % lanes:x}" for i in detail)
                return f"({kind})({', '.join(picked)})"
            case "any":
                return language.any_lane(self._operand(operands[0]))
        raise AssertionError(f"unknown instruction {op}")

    def _compare(self, symbol: str, a: Register, b: Register) -> str:
        test = f"{self._name(a)} {symbol} {self._name(b)}"
        if a.lanes == 1 or mask_type(a.dtype) == mask_type(BOOL):
            return test
        return self._converted(self._temporary(test, mask_type(a.dtype), a.lanes), BOOL)

    def _select(self, condition: Register, a: Register, b: Register) -> str:
        mask = self._name(condition)
        if a.lanes > 1 and mask_type(a.dtype) != mask_type(BOOL):
            mask = self._converted(self._operand(condition), mask_type(a.dtype))
        return f"{mask} ? {self._name(a)} : {self._name(b)}"

    def _convert(self, x: Register, dtype: DType) -> str:
        name = self._name(x)
        if x.dtype == BOOL:
            return self._converted(self._temporary(f"{name} & 1", BOOL, x.lanes), dtype)
        if x.dtype.kind == "f" and dtype.kind != "f":
            # Saturation should turn NaN into 0 by itself, but not every implementation's does.
            number = f"{name} != {name} ? ({type_name(x.dtype, x.lanes)})0 : {name}"
            return self._converted(self._temporary(number, x.dtype, x.lanes), dtype, True)
        return self._converted(self._operand(x), dtype)


def _wrapping(symbol: str, result: Register, a: str, b: str) -> str:
    """Arithmetic in which integers wrap: C leaves the overflow of signed ones undefined."""
    dtype, lanes = result.dtype, result.lanes
    if dtype.kind == "f":
        return f"{a} {symbol} {b}"
    if lanes == 1:
        unsigned = "ulong" if dtype.itemsize == 8 else "uint"
        return f"({unsigned}){a} {symbol} ({unsigned}){b}"
    unsigned = type_name(np.dtype(f"u{dtype.itemsize}"), lanes)
    return f"as_{type_name(dtype, lanes)}(as_{unsigned}({a}) {symbol} as_{unsigned}({b}))"
