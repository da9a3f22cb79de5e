"""The body of a kernel as OpenCL C 1.2.

A boolean is an int: 0 or 1 as a scalar, and 0 or -1 in each lane of a vector, as OpenCL's own
comparisons give.
"""

import math

import numpy as np

from tensorplay.compiler.kernels.ir import (
    Barrier,
    Compute,
    Kernel,
    Load,
    Loop,
    Register,
    Statement,
    Store,
)
from tensorplay.graph.dtypes import BOOL, FLOAT32, DType

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_WRAPPING = {"add": "+", "subtract": "-", "multiply": "*", "shift_left": "<<"}
_PLAIN = {"divide": "/", "modulo": "%", "and": "&", "or": "|", "xor": "^", "shift_right": ">>"}
_COMPARISONS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="}


def render_body(kernel: Kernel, unaligned: set[str]) -> list[str]:
    """Lines that run the tasks from `first` to `end`, or a work-group's one task.

    They read `memory0`, `offset0`, `size0` and so on. Each vector type whose `unaligned_` wrapper
    they use is added to `unaligned`.
    """
    return _Body(kernel, unaligned).render()


def _type(dtype: DType, lanes: int = 1) -> str:
    if dtype.kind == "f":
        scalar = "float" if dtype == FLOAT32 else "double"
    else:
        scalar = "int" if dtype == BOOL else "u" * (dtype.kind == "u") + _INTEGERS[dtype.itemsize]
    return scalar if lanes == 1 else f"{scalar}{lanes}"


def _stored_type(dtype: DType, lanes: int = 1) -> str:
    return _type(np.dtype("uint8") if dtype == BOOL else dtype, lanes)


def _literal(dtype: DType, data: bytes) -> str:
    value = np.frombuffer(data, dtype)[0].item()
    if dtype.kind == "f" and math.isfinite(value):
        return f"({value.hex()}{'f' * (dtype == FLOAT32)})"
    if dtype.kind != "f" and 0 <= value < 2**31:
        return f"(({_type(dtype)}){int(value)})"
    bits = np.dtype(f"u{dtype.itemsize}")
    return f"as_{_type(dtype)}(({_type(bits)}){np.frombuffer(data, bits)[0]:#x}UL)"


class _Body:
    def __init__(self, kernel: Kernel, unaligned: set[str]) -> None:
        self._kernel, self._unaligned = kernel, unaligned
        self._lines: list[str] = []
        self._literals = {size.number: f"size{i}" for i, size in enumerate(kernel.sizes)}
        self._depth = 1

    def render(self) -> list[str]:
        kernel = self._kernel
        for i, dtype in enumerate(kernel.buffers):
            pointer = f"__global {_stored_type(dtype)} *"
            self._line(f"{pointer}b{i} = ({pointer})(memory{i} + offset{i});")
        space = "__local " * (kernel.group > 1)
        for i, (length, dtype) in enumerate(kernel.arrays, start=len(kernel.buffers)):
            self._line(f"{space}{_stored_type(dtype)} b{i}[{length}] __attribute__((aligned(64)));")
        if kernel.group > 1:
            self._one_task_for_each_group()
        else:
            self._some_tasks_for_each_item()
        return self._lines

    def _one_task_for_each_group(self) -> None:
        assert self._kernel.item is not None
        self._define(self._kernel.task, "get_group_id(0)")
        self._define(self._kernel.item, "get_local_id(0)")
        for statement in self._kernel.body:
            self._statement(statement)

    def _some_tasks_for_each_item(self) -> None:
        first, end = (Register(number, self._kernel.task.dtype) for number in (-1, -2))
        self._literals |= {first.number: "first", end.number: "end"}
        self._loop(Loop(self._kernel.task, first, end, 1, (), self._kernel.body))

    def _line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def _name(self, register: Register) -> str:
        return self._literals.get(register.number) or f"r{register.number}"

    def _define(self, register: Register, expression: str, suffix: str = "") -> None:
        kind = _type(register.dtype, register.lanes)
        self._line(f"{kind} {self._name(register)}{suffix} = {expression};")

    def _statement(self, statement: Statement) -> None:
        if isinstance(statement, Loop):
            self._loop(statement)
        elif isinstance(statement, Barrier):
            if self._kernel.group > 1:
                self._line("barrier(CLK_LOCAL_MEM_FENCE);")
        elif isinstance(statement, Store):
            self._store(statement)
        elif isinstance(statement, Load):
            self._define(statement.result, self._load(statement))
        elif statement.op == "fma" and statement.result.lanes > 1:
            self._multiply_add(statement.result, *map(self._name, statement.operands))
        elif statement.op == "literal":
            self._literals[statement.result.number] = _literal(
                statement.result.dtype, statement.detail
            )
        else:
            self._define(statement.result, self._compute(statement))

    def _multiply_add(self, result: Register, a: str, b: str, c: str) -> None:
        """Not `fma`, which a CPU's driver may compute in software, at a tenth of the speed."""
        name = self._name(result)
        contracted = f'_Pragma("OPENCL FP_CONTRACT ON") {name} = {a} * {b} + {c};'
        self._line(f"{_type(result.dtype, result.lanes)} {name}; {{ {contracted} }}")

    def _loop(self, loop: Loop) -> None:
        for carried in loop.carried:
            self._define(carried.register, self._name(carried.initial))
        counter, start, stop = map(self._name, (loop.counter, loop.start, loop.stop))
        self._line(
            f"for (long {counter} = {start}; {counter} < {stop}; {counter} += {loop.step}) {{"
        )
        self._depth += 1
        for statement in loop.body:
            self._statement(statement)
        for carried in loop.carried:
            self._define(carried.register, self._name(carried.following), suffix="_next")
        for carried in loop.carried:
            self._line(f"{self._name(carried.register)} = {self._name(carried.register)}_next;")
        self._depth -= 1
        self._line("}")

    def _vector_at(self, buffer: int, pointer: str, lanes: int) -> str:
        """A vector that need not be aligned. A CPU's driver may split `vload` into its lanes."""
        space = "__global " * (buffer < len(self._kernel.buffers))
        kind = _stored_type(self._kernel.element_type(buffer), lanes)
        self._unaligned.add(kind)
        return f"(({space}unaligned_{kind} *)({pointer}))->value"

    def _load(self, load: Load) -> str:
        dtype, lanes = load.result.dtype, load.result.lanes
        pointer = f"b{load.buffer} + {self._name(load.position)}"
        value = f"*({pointer})" if lanes == 1 else self._vector_at(load.buffer, pointer, lanes)
        if load.mask is not None:
            mask, scalar = self._name(load.mask), _stored_type(dtype)
            each = (f"({scalar})({mask}.s{i:x} ? ({pointer})[{i}] : 0)" for i in range(lanes))
            value = f"(all({mask}) ? {value} : ({_stored_type(dtype, lanes)})({', '.join(each)}))"
        return f"convert_{_type(BOOL, lanes)}({value}) != 0" if dtype == BOOL else value

    def _store(self, store: Store) -> None:
        lanes, value = store.value.lanes, self._name(store.value)
        pointer = f"b{store.buffer} + {self._name(store.position)}"
        if store.value.dtype == BOOL:
            value = f"convert_{_stored_type(BOOL, lanes)}({value} & 1)"
        whole = (
            f"*({pointer}) = {value};"
            if lanes == 1
            else f"{self._vector_at(store.buffer, pointer, lanes)} = {value};"
        )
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
        kind, names = _type(result.dtype, result.lanes), list(map(self._name, operands))
        if op in _WRAPPING:
            return _wrapping(_WRAPPING[op], result, *names)
        if op in _PLAIN:
            return f"{names[0]} {_PLAIN[op]} {names[1]}"
        if op in _COMPARISONS:
            test = f"{names[0]} {_COMPARISONS[op]} {names[1]}"
            is_int = result.lanes == 1 or operands[0].dtype.itemsize == 4
            return test if is_int else f"convert_{kind}({test})"
        match op:
            case "negative":
                return f"-{names[0]}"
            case "select":
                return _select(result, *names)
            case "bitcast":
                return f"as_{kind}({names[0]})"
            case "convert":
                return _convert(operands[0], result, names[0])
            case "fma":
                return f"fma({', '.join(names)})"
            case "call":
                return _call(detail, result.dtype, result.lanes, names)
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
                return f"any({names[0]})"
        raise AssertionError(f"unknown instruction {op}")


def _wrapping(symbol: str, result: Register, a: str, b: str) -> str:
    """Arithmetic in which integers wrap: C leaves the overflow of signed ones undefined."""
    dtype, lanes = result.dtype, result.lanes
    if dtype.kind == "f":
        return f"{a} {symbol} {b}"
    if lanes == 1:
        unsigned = "ulong" if dtype.itemsize == 8 else "uint"
        return f"({unsigned}){a} {symbol} ({unsigned}){b}"
    unsigned = _type(np.dtype(f"u{dtype.itemsize}"), lanes)
    return f"as_{_type(dtype, lanes)}(as_{unsigned}({a}) {symbol} as_{unsigned}({b}))"


def _call(function: str, dtype: DType, lanes: int, names: list[str]) -> str:
    """A library function, in halves: with 64-byte vectors PoCL 3.1's pow and fmod mix up lanes."""
    if lanes * dtype.itemsize < 64:
        return f"{function}({', '.join(names)})"
    low, high = (
        _call(function, dtype, lanes // 2, [f"{name}.{half}" for name in names])
        for half in ("lo", "hi")
    )
    return f"({_type(dtype, lanes)})({low}, {high})"


def _select(result: Register, condition: str, a: str, b: str) -> str:
    if result.lanes == 1:
        return f"{condition} ? {a} : {b}"
    width = 4 if result.dtype == BOOL else result.dtype.itemsize
    mask = condition if width == 4 else f"convert_{_INTEGERS[width]}{result.lanes}({condition})"
    return f"{mask} ? {a} : {b}"


def _convert(x: Register, result: Register, name: str) -> str:
    kind = _type(result.dtype, result.lanes)
    if x.dtype == BOOL:
        return f"convert_{kind}({name} & 1)"
    if x.dtype.kind == "f" and result.dtype.kind != "f":
        # Saturation should turn NaN into 0 by itself, but not every implementation's does.
        zero = f"({_type(x.dtype, x.lanes)})0"
        return f"convert_{kind}_sat(isnan({name}) ? {zero} : {name})"
    return f"convert_{kind}({name})"
