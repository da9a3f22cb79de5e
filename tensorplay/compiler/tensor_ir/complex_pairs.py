"""Complex values as pairs of real ones, so that no later stage knows of them.

In memory a complex tensor is a real one with a last axis of 2, which has NumPy's layout.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from tensorplay.compiler.frontend.symbols import Space, nominal_count
from tensorplay.compiler.tensor_ir.complex_functions import FUNCTIONS
from tensorplay.compiler.tensor_ir.emitter import Emitter
from tensorplay.compiler.tensor_ir.expressions import Expression
from tensorplay.compiler.tensor_ir.halves import held_as
from tensorplay.compiler.tensor_ir.primitives import lower_primitive
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.compiler.traits import CONTRACTIONS, Pattern, traits_of
from tensorplay.graph.dtypes import BOOL, DType, real_dtype

# How far back from a complex result an elementary function is looked for.
_COSTLY_DEPTH = 6


class Pair(NamedTuple):
    """A complex value."""

    real: Value
    imag: Value
    # The same numbers as they lie in memory, if that is where they came from.
    packed: Value | None = None


Lowered: TypeAlias = Value | Pair


def memory_layout(shape: Space, dtype: DType) -> tuple[Space, DType]:
    """The shape and type of the real tensor that stores one of `shape` and `dtype`."""
    return ((*shape, 2), real_dtype(dtype)) if dtype.kind == "c" else (shape, held_as(dtype))


def unpack(emit: Emitter, stored: Value, dtype: DType) -> Lowered:
    """The value of type `dtype` that `stored` holds."""
    if dtype.kind != "c":
        return stored
    shape = stored.shape[:-1]

    def part(position: int) -> Value:
        starts, steps = (0,) * len(shape) + (position,), (1,) * len(stored.shape)
        column = emit.view("slice", stored, (*shape, 1), starts=starts, steps=steps)
        return emit.view("reshape", column, shape)

    return Pair(part(0), part(1), stored)


def pack(emit: Emitter, value: Lowered) -> Value:
    """The inverse of `unpack`."""
    if isinstance(value, Value):
        return value
    shape, dtype = value.real.shape, value.real.dtype
    if value.packed is not None:
        return value.packed
    parts = [value.real, value.imag]
    if nominal_count(shape) > 1 and any(map(_is_costly, parts)):
        # The kernel that interleaves would compute both parts for each of the two places.
        parts = [x if x.op == "fill" else emit.make("copy", [x], shape, dtype) for x in parts]
    columns = [emit.view("reshape", part, (*shape, 1)) for part in parts]
    return emit.make("concat", columns, (*shape, 2), dtype, axis=len(shape))


def _is_costly(value: Value, depth: int = _COSTLY_DEPTH) -> bool:
    """Whether an elementary function is among the last elementwise ops that make the value."""
    traits = traits_of(value.op)
    if traits.pattern is not Pattern.ELEMENTWISE or traits.is_stored or not depth:
        return False
    operands = (x for x in value.inputs if x.shape == value.shape)
    return traits.c_function is not None or any(_is_costly(x, depth - 1) for x in operands)


def lower_complex(
    emit: Emitter,
    op: str,
    inputs: Sequence[Any],
    shape: Space,
    dtype: DType,
    attrs: Mapping[str, Any],
) -> Lowered | None:
    """An op with complex inputs or output in real arithmetic, or None if the host must do it."""

    def real_op(name: str, *operands: Value) -> Value:
        return lower_primitive(emit, name, operands, shape, real_dtype(dtype), attrs)

    if traits_of(op).is_partwise:
        reals = (x.real if isinstance(x, Pair) else x for x in inputs)
        imags = (x.imag if isinstance(x, Pair) else x for x in inputs)
        return Pair(real_op(op, *reals), real_op(op, *imags))
    if op == "multiply" or op in CONTRACTIONS:
        (a, b, _), (c, d, _) = inputs
        return Pair(
            emit.map("subtract", real_op(op, a, c), real_op(op, b, d)),
            emit.map("add", real_op(op, a, d), real_op(op, b, c)),
        )
    if op == "pow" and (count := _small_whole_number(inputs[1])):
        base = Pair(*(emit.view("broadcast_to", part, shape) for part in inputs[0][:2]))
        result: Any = base
        for _ in range(count - 1):
            result = lower_complex(emit, "multiply", [result, base], shape, dtype, attrs)
        return result
    if op == "cast":
        return _cast(emit, inputs[0], dtype)
    if op == "complex":
        return Pair(*(emit.view("broadcast_to", part, shape) for part in inputs))
    if op in FUNCTIONS:
        parts = FUNCTIONS[op](*(Expression(emit, part) for z in inputs for part in z[:2]))
        return Pair(*(emit.view("broadcast_to", part.value, shape) for part in parts))
    rule = _RULES.get(op)
    return None if rule is None else rule(emit, *inputs)


def _small_whole_number(z: Pair) -> int | None:
    real, imag = (part.attrs["value"] if part.op == "fill" else None for part in (z.real, z.imag))
    return int(real) if real is not None and real in (1, 2, 3, 4) and imag == 0 else None


def _cast(emit: Emitter, x: Lowered, dtype: DType) -> Lowered:
    if isinstance(x, Value):
        x = Pair(x, emit.fill(0, x.dtype, x.shape))
    real, imag = (emit.map("cast", part, dtype=real_dtype(dtype)) for part in (x.real, x.imag))
    if dtype.kind == "c":
        return Pair(real, imag)
    return emit.map("bitwise_or", real, imag) if dtype == BOOL else real


def _test(op: str, joined_by: str) -> Callable[..., Value]:
    def rule(emit: Emitter, *pairs: Pair) -> Value:
        real = emit.map(op, *(pair.real for pair in pairs), dtype=BOOL)
        return emit.map(joined_by, real, emit.map(op, *(pair.imag for pair in pairs), dtype=BOOL))

    return rule


def _order(strictly: str, of_ties: str) -> Callable[[Emitter, Pair, Pair], Value]:
    """NumPy's order: by real parts, then by imaginary ones, and false beside any NaN."""

    def rule(emit: Emitter, x: Pair, y: Pair) -> Value:
        test = partial(emit.map, dtype=BOOL)
        has_nan = test("bitwise_or", test("isnan", x.imag), test("isnan", y.imag))
        by_real = test(
            "bitwise_and", test(strictly, x.real, y.real), test("bitwise_invert", has_nan)
        )
        by_imag = test("bitwise_and", test("equal", x.real, y.real), test(of_ties, x.imag, y.imag))
        return test("bitwise_or", by_real, by_imag)

    return rule


def _extreme(comparison: str) -> Callable[[Emitter, Pair, Pair], Pair]:
    def rule(emit: Emitter, x: Pair, y: Pair) -> Pair:
        tests: list[Any] = [_RULES[comparison](emit, x, y), _RULES["isnan"](emit, x)]
        wins = emit.map("bitwise_or", *tests)
        return Pair(
            emit.map("where", wins, x.real, y.real), emit.map("where", wins, x.imag, y.imag)
        )

    return rule


_RULES: dict[str, Callable[..., Lowered]] = {
    "abs": lambda emit, z: emit.map("hypot", z.real, z.imag),
    "conj": lambda emit, z: Pair(z.real, emit.map("negative", z.imag)),
    "equal": _test("equal", "bitwise_and"),
    "greater": _order("greater", "greater"),
    "greater_equal": _order("greater", "greater_equal"),
    "imag": lambda emit, z: z.imag,
    "isfinite": _test("isfinite", "bitwise_and"),
    "isinf": _test("isinf", "bitwise_or"),
    "isnan": _test("isnan", "bitwise_or"),
    "less": _order("less", "less"),
    "less_equal": _order("less", "less_equal"),
    "maximum": _extreme("greater_equal"),
    "minimum": _extreme("less_equal"),
    "not_equal": _test("not_equal", "bitwise_or"),
    "real": lambda emit, z: z.real,
}
