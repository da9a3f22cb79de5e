"""Kernel IR as LLVM IR.

A kernel becomes `void name(ptr arguments, ptr scratch, i64 first_task, i64 end_task)`. The
arguments are the addresses of its buffers, and then its sizes. Small arrays are on the stack. The
others, which can pass a thread's whole stack, lie in `scratch`, which is the thread's own.
"""

import itertools
import struct
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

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
from tensorplay.graph.dtypes import BOOL, FLOAT32, DType

# The instruction for floats, for signed integers, and for unsigned ones and booleans.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "sdiv", "udiv"),
    "modulo": ("", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
}
_COLUMN = {"f": 0, "i": 1, "u": 2, "b": 2}
# The functions that processors have instructions for.
_INTRINSICS = frozenset({"sqrt", "fabs", "floor", "ceil", "trunc", "rint", "copysign"})
# The largest branch weight: LLVM is told that a loop goes on at most this many times for each exit.
_MOST_ODDS = 256
_BYTE = np.dtype("uint8")


def render_module(kernels: Mapping[str, Kernel], at_both_ends: Sequence[str] = ()) -> str:
    """A module with a function for each kernel, which starts and ends with the given lines."""
    support: dict[str, str] = {}
    functions = [_Function(k, support).render(name, at_both_ends) for name, k in kernels.items()]
    return "\n".join([*functions, *support.values()])


def _type(dtype: DType, lanes: int = 1) -> str:
    floats = {2: "half", 4: "float", 8: "double"}
    scalar = floats[dtype.itemsize] if dtype.kind == "f" else f"i{_width(dtype)}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def _width(dtype: DType) -> int:
    return 1 if dtype == BOOL else 8 * dtype.itemsize


def _suffix(dtype: DType, lanes: int) -> str:
    """The type as the name of an intrinsic spells it."""
    scalar = f"{'f' if dtype.kind == 'f' else 'i'}{_width(dtype)}"
    return scalar if lanes == 1 else f"v{lanes}{scalar}"


def _literal(dtype: DType, data: bytes) -> str:
    value = np.frombuffer(data, dtype)[0].item()
    return f"0x{struct.pack('>d', value).hex()}" if dtype.kind == "f" else str(int(value))


def _repeated(number: int, dtype: DType, lanes: int) -> str:
    lane = f"{_type(dtype)} {_literal(dtype, dtype.type(number).tobytes())}"
    return f"<{', '.join([lane] * lanes)}>"


def _shuffle(vector: str, lanes: Iterable[int], other: str | None = None) -> str:
    mask = [f"i32 {lane}" for lane in lanes]
    return f"shufflevector {vector}, {other or vector}, <{len(mask)} x i32> <{', '.join(mask)}>"


class _Function:
    def __init__(self, kernel: Kernel, support: dict[str, str]) -> None:
        self._kernel, self._support = kernel, support
        self._lines: list[str] = []
        # Registers that are constants are written out where they are used.
        self._constants: dict[int, str] = {}
        # The registers whose values LLVM can work out as it compiles.
        self._foldable: set[int] = set()
        # For a constant mask whose first lanes are true and the rest false, how many are true.
        self._prefixes: dict[Register | None, int] = {}
        self._numbers = itertools.count()
        self._block = "entry"

    def render(self, name: str, at_both_ends: Sequence[str]) -> str:
        kernel = self._kernel
        for position, offset in enumerate(kernel.scratch_offsets[:-1], start=len(kernel.buffers)):
            length, dtype = kernel.arrays[position - len(kernel.buffers)]
            place = f"getelementptr i8, ptr %scratch, i64 {offset}"
            if not kernel.is_in_scratch(position):
                place = f"alloca [{length} x {_type(_BYTE if dtype == BOOL else dtype)}]"
            self._lines.append(f"%b{position} = {place}")
        arguments = [f"%b{position} = load ptr" for position in range(len(kernel.buffers))]
        arguments += [f"{self._name(size)} = load i64" for size in kernel.sizes]
        for position, load in enumerate(arguments):
            slot = self._temporary(f"getelementptr i64, ptr %arguments, i64 {position}")
            self._lines.append(f"{load}, ptr {slot}")
        first, end = (Register(number, kernel.task.dtype) for number in (-1, -2))
        self._constants |= {first.number: "%first", end.number: "%end"}
        self._loop(Loop(kernel.task, first, end, 1, (), tuple(kernel.body)))
        parameters = "ptr %arguments, ptr noalias align 64 %scratch, i64 %first, i64 %end"
        header = f"define void @{name}({parameters}) nounwind {{\nentry:"
        return "\n  ".join([header, *at_both_ends, *self._lines, *at_both_ends, "ret void\n}"])

    def _name(self, register: Register) -> str:
        return self._constants.get(register.number) or f"%r{register.number}"

    def _typed(self, register: Register) -> str:
        return f"{_type(register.dtype, register.lanes)} {self._name(register)}"

    def _temporary(self, expression: str) -> str:
        name = f"%t{next(self._numbers)}"
        self._lines.append(f"{name} = {expression}")
        return name

    def _call(self, name: str, result: str, arguments: Sequence[tuple[str, str]]) -> str:
        declaration = f"declare {result} @{name}({', '.join(kind for kind, _ in arguments)})"
        self._support.setdefault(name, declaration)
        return f"call {result} @{name}({', '.join(' '.join(pair) for pair in arguments)})"

    def _pairs(self, *registers: Register) -> list[tuple[str, str]]:
        return [(_type(x.dtype, x.lanes), self._name(x)) for x in registers]

    def _statement(self, statement: Statement) -> None:
        assert not isinstance(statement, Barrier)
        if isinstance(statement, Compute) and all(
            x.number in self._foldable for x in statement.operands
        ):
            self._foldable.add(statement.result.number)
        if isinstance(statement, Loop):
            self._loop(statement)
        elif isinstance(statement, Store):
            self._store(statement)
        elif isinstance(statement, Prefetch):
            # For reading, into the second-level cache, as data.
            flags = [("i32", "0"), ("i32", "2"), ("i32", "1")]
            arguments = [("ptr", self._address(*statement)[0]), *flags]
            self._lines.append(self._call("llvm.prefetch.p0", "void", arguments))
        elif isinstance(statement, Load):
            self._lines.append(f"{self._name(statement.result)} = {self._load(statement)}")
        elif (constant := self._constant(statement)) is not None:
            self._constants[statement.result.number] = constant
        else:
            self._lines.append(f"{self._name(statement.result)} = {self._compute(statement)}")

    def _loop(self, loop: Loop) -> None:
        label, entry, counter = f"loop{next(self._numbers)}", self._block, self._name(loop.counter)
        self._lines += [f"br label %{label}", f"{label}:"]
        phis = len(self._lines)
        self._lines.append("")
        goes_on = self._temporary(f"icmp slt i64 {counter}, {self._name(loop.stop)}")
        if loop.goes_on is not None:
            goes_on = self._temporary(f"and i1 {goes_on}, {self._name(loop.goes_on)}")
        branch = f"br i1 {goes_on}, label %{label}.body, label %{label}.end"
        if loop.usual_trips:
            # LLVM takes all loops for equally long, and would spill a long one's sums for the sake
            # of a deeper, short one.
            odds = min(loop.usual_trips, _MOST_ODDS)
            branch += f', !prof !{{!"branch_weights", i32 {odds}, i32 1}}'
        self._lines.append(branch)
        self._start(f"{label}.body")
        for statement in loop.body:
            self._statement(statement)
        following = self._temporary(f"add nsw i64 {counter}, {loop.step}")
        self._lines.append(f"br label %{label}")
        updates = [(loop.counter, self._name(loop.start), following)]
        updates += [(now, self._name(first), self._name(then)) for now, first, then in loop.carried]
        self._lines[phis] = "\n  ".join(
            f"{self._name(x)} = phi {_type(x.dtype, x.lanes)} "
            f"[{a}, %{entry}], [{b}, %{self._block}]"
            for x, a, b in updates
        )
        self._start(f"{label}.end")

    def _start(self, block: str) -> None:
        self._lines.append(f"{block}:")
        self._block = block

    def _address(self, buffer: int, index: Register) -> tuple[str, DType]:
        """A pointer to an element, and the type that elements have in memory."""
        dtype = self._kernel.element_type(buffer)
        stored = _BYTE if dtype == BOOL else dtype
        pointer = f"getelementptr {_type(stored)}, ptr %b{buffer}, {self._typed(index)}"
        return self._temporary(pointer), stored

    def _load(self, load: Load) -> str:
        (pointer, stored), lanes = self._address(load.buffer, load.position), load.result.lanes
        kind = _type(stored, lanes)
        expression = f"load {kind}, ptr {pointer}, align {stored.itemsize}"
        if count := self._prefixes.get(load.mask):
            short = f"<{count} x {_type(stored)}>"
            part = self._temporary(f"load {short}, ptr {pointer}, align {stored.itemsize}")
            picked = (min(lane, count) for lane in range(lanes))
            expression = _shuffle(f"{short} {part}", picked, f"{short} zeroinitializer")
        elif load.mask is not None:
            arguments = [("ptr", pointer), ("i32", "1"), self._load_mask(load.mask)]
            name = f"llvm.masked.load.{_suffix(stored, lanes)}.p0"
            expression = self._call(name, kind, [*arguments, (kind, "zeroinitializer")])
        if load.result.dtype == BOOL:
            return f"icmp ne {kind} {self._temporary(expression)}, zeroinitializer"
        return expression

    def _load_mask(self, mask: Register) -> tuple[str, str]:
        """The mask, with all of its lanes known to LLVM or none.

        For AVX2, LLVM 22 may load whole a register's worth of lanes that it knows to be off, if
        others are unknown. No task is negative, but it cannot know that.
        """
        ((kind, name),) = self._pairs(mask)
        if mask.lanes == 1 or mask.number in self._foldable:
            return kind, name
        never = self._temporary("icmp slt i64 %first, 0")
        first = self._temporary(f"insertelement {kind} poison, i1 {never}, i32 0")
        nowhere = self._temporary(_shuffle(f"{kind} {first}", [0] * mask.lanes))
        return kind, self._temporary(f"xor {kind} {name}, {nowhere}")

    def _store(self, store: Store) -> None:
        (pointer, stored), lanes = self._address(store.buffer, store.position), store.value.lanes
        kind, value = _type(stored, lanes), self._name(store.value)
        if store.value.dtype == BOOL:
            value = self._temporary(f"zext {self._typed(store.value)} to {kind}")
        if count := self._prefixes.get(store.mask):  # Some processors store slowly under a mask.
            value = self._temporary(_shuffle(f"{kind} {value}", range(count)))
            kind = f"<{count} x {_type(stored)}>"
        plain = f"store {kind} {value}, ptr {pointer}, align {stored.itemsize}"
        if store.mask is None or count:
            self._lines.append(plain)
        elif lanes == 1:
            label = f"store{next(self._numbers)}"
            self._lines.append(f"br {self._typed(store.mask)}, label %{label}, label %{label}.end")
            self._lines += [f"{label}:", plain, f"br label %{label}.end"]
            self._start(f"{label}.end")
        else:
            arguments = [(kind, value), ("ptr", pointer), ("i32", "1"), *self._pairs(store.mask)]
            name = f"llvm.masked.store.{_suffix(stored, lanes)}.p0"
            self._lines.append(self._call(name, "void", arguments))

    def _constant(self, compute: Compute) -> str | None:
        result, op, operands, detail = compute
        if op == "literal":
            return _literal(result.dtype, detail)
        if op in ("splat", "vector") and all(x.number in self._constants for x in operands):
            lanes = "".join(map(self._name, operands))
            if op == "vector" and result.dtype == BOOL and "01" not in lanes:
                self._prefixes[result] = lanes.count("1")
            return (
                f"<{', '.join(list(map(self._typed, operands)) * (result.lanes // len(operands)))}>"
            )
        return None

    def _compute(self, compute: Compute) -> str:
        result, op, operands, detail = compute
        kind, x = _type(result.dtype, result.lanes), operands[0]
        if op == "divide" and x.dtype.kind == "f" and x.lanes > 1:
            # In a lane where LLVM knows both operands to be 0, it takes the quotient for 0 too, and
            # drops the mask that would hide the NaN. The fence keeps it from knowing.
            name = f"llvm.arithmetic.fence.{_suffix(x.dtype, x.lanes)}"
            dividend = self._temporary(self._call(name, kind, self._pairs(x)))
            return f"fdiv {kind} {dividend}, {self._name(operands[1])}"
        if op in _BINARY:
            return (
                f"{_BINARY[op][_COLUMN[x.dtype.kind]]} {self._typed(x)}, {self._name(operands[1])}"
            )
        match op:
            case "negative":
                return f"fneg {self._typed(x)}"
            case "select":
                return f"select {', '.join(map(self._typed, operands))}"
            case "bitcast":
                return f"bitcast {self._typed(x)} to {kind}"
            case "convert":
                return self._convert(x, result)
            case "fma":
                return self._intrinsic("fmuladd", operands)
            case "call" if detail in _INTRINSICS:
                return self._intrinsic(detail, operands)
            case "call":
                return self._library_call(detail, operands)
            case "splat":
                first = self._temporary(f"insertelement {kind} poison, {self._typed(x)}, i32 0")
                return _shuffle(f"{kind} {first}", [0] * result.lanes)
            case "vector":
                return self._vector(kind, operands)
            case "extract":
                return f"extractelement {self._typed(x)}, i32 {detail}"
            case "shuffle":
                return _shuffle(self._typed(x), detail, self._typed(operands[1]))
            case "any":
                bits = self._temporary(f"bitcast {self._typed(x)} to i{x.lanes}")
                return f"icmp ne i{x.lanes} {bits}, 0"
        raise AssertionError(f"unknown instruction {op}")

    def _vector(self, kind: str, scalars: Sequence[Register]) -> str:
        expression = None
        for lane, scalar in enumerate(scalars):
            vector = self._temporary(expression) if expression else "poison"
            expression = f"insertelement {kind} {vector}, {self._typed(scalar)}, i32 {lane}"
        return str(expression)

    def _convert(self, x: Register, result: Register) -> str:
        source, target, kind = x.dtype, result.dtype, _type(result.dtype, result.lanes)
        sign = "s" if (target if source.kind == "f" else source).kind == "i" else "u"
        grows = _width(target) > _width(source)
        if source.kind == "f" and target.kind in "iu" and x.lanes > 1:
            return self._saturated(x, target, f"fpto{sign}i {self._typed(x)} to {kind}")
        if source.kind == "f" and target.kind != "f":
            name = f"llvm.fpto{sign}i.sat.{_suffix(target, x.lanes)}.{_suffix(source, x.lanes)}"
            return self._call(name, kind, self._pairs(x))
        if source.kind == "f":
            instruction = "fpext" if grows else "fptrunc"
        elif target.kind == "f":
            instruction = f"{sign}itofp"
        elif _width(target) == _width(source):
            instruction = "bitcast"
        else:
            instruction = {"s": "sext", "u": "zext"}[sign] if grows else "trunc"
        return f"{instruction} {self._typed(x)} to {kind}"

    def _saturated(self, x: Register, target: DType, conversion: str) -> str:
        """A vector's conversion to integers, mended where it is NaN or out of their range.

        LLVM has an intrinsic for this, but that takes the lanes one at a time.
        """
        limits, kind = np.iinfo(target), _type(target, x.lanes)
        ends = [("ole", limits.min, limits.min), ("oge", limits.max + 1, limits.max), ("uno", 0, 0)]
        for test, bound, result in ends:
            operands = f"{self._typed(x)}, {_repeated(bound, x.dtype, x.lanes)}"
            holds = f"{_type(BOOL, x.lanes)} {self._temporary(f'fcmp {test} {operands}')}"
            choices = _repeated(result, target, x.lanes), self._temporary(conversion)
            conversion = f"select {holds}, {kind} {choices[0]}, {kind} {choices[1]}"
        return conversion

    def _intrinsic(self, name: str, operands: Sequence[Register]) -> str:
        dtype, lanes = operands[0].dtype, operands[0].lanes
        return self._call(
            f"llvm.{name}.{_suffix(dtype, lanes)}", _type(dtype, lanes), self._pairs(*operands)
        )

    def _library_call(self, function: str, operands: Sequence[Register]) -> str:
        """A call to C's math library; for vectors, through a function that loops over the lanes."""
        dtype, lanes = operands[0].dtype, operands[0].lanes
        name, scalar, kind = function + "f" * (dtype == FLOAT32), _type(dtype), _type(dtype, lanes)
        if lanes == 1:
            return self._call(name, scalar, self._pairs(*operands))
        positions = range(len(operands))
        extracts = (f"%x{i} = extractelement {kind} %v{i}, i32 %lane" for i in positions)
        self._support[f"{name}.v{lanes}"] = _LANE_LOOP.format(
            name=f"{name}.v{lanes}",
            kind=kind,
            scalar=scalar,
            lanes=lanes,
            parameters=", ".join(f"{kind} %v{i}" for i in positions),
            extracts="\n  ".join(extracts),
            call=self._call(name, scalar, [(scalar, f"%x{i}") for i in positions]),
        )
        return self._call(f"{name}.v{lanes}", kind, self._pairs(*operands))


_LANE_LOOP = """\
define internal {kind} @{name}({parameters}) nounwind noinline {{
entry:
  br label %loop
loop:
  %lane = phi i32 [0, %entry], [%next, %loop]
  %before = phi {kind} [zeroinitializer, %entry], [%after, %loop]
  {extracts}
  %y = {call}
  %after = insertelement {kind} %before, {scalar} %y, i32 %lane
  %next = add i32 %lane, 1
  %goes_on = icmp ult i32 %next, {lanes}
  br i1 %goes_on, label %loop, label %end
end:
  ret {kind} %after
}}"""
