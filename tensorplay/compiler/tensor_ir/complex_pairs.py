"""Complex values as pairs of real ones, so that no later stage knows of them.

In memory a complex tensor is a real one with a last axis of 2, which has NumPy's layout.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from tensorplay.compiler.frontend.symbols import Space
from tensorplay.compiler.tensor_ir.emitter import Emitter
from tensorplay.compiler.tensor_ir.primitives import lower_primitive
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.compiler.traits import CONTRACTIONS, traits_of
from tensorplay.graph.dtypes import BOOL, DType, real_dtype


class Pair(NamedTuple):
    """A complex value."""

    real: Value
    imag: Value
    # The same numbers as they lie in memory, if that is where they came from.
    packed: Value | None = None


Lowered: TypeAlias = Value | Pair


def memory_layout(shape: Space, dtype: DType) -> tuple[Space, DType]:
    """The shape and type of the real tensor that stores one of `shape` and `dtype`."""
    return ((*shape, 2), real_dtype(dtype)) if dtype.kind == "c" else (shape, dtype)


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
    columns = [emit.view("reshape", part, (*shape, 1)) for part in (value.real, value.imag)]
    return emit.make("concat", columns, (*shape, 2), dtype, axis=len(shape))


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


def _divide(emit: Emitter, x: Pair, y: Pair) -> Pair:
    """Smith's method: scaling by the larger part of y keeps its square from overflowing."""
    swap = emit.map("less", emit.map("abs", y.real), emit.map("abs", y.imag), dtype=BOOL)

    def ordered(z: Pair) -> tuple[Value, Value]:
        return emit.map("where", swap, z.imag, z.real), emit.map("where", swap, z.real, z.imag)

    (a, b), (large, small) = ordered(x), ordered(y)
    ratio = emit.map("divide", small, large)
    scale = emit.map("add", large, emit.map("multiply", small, ratio))
    real, turned = (
        emit.map("add", a, emit.map("multiply", b, ratio)),
        emit.map("multiply", a, ratio),
    )
    # Negating one difference to get the other would give a zero the wrong sign.
    imag = emit.map("where", swap, emit.map("subtract", turned, b), emit.map("subtract", b, turned))
    # As in NumPy, any complex zero divides each part as +0 does.
    zero = emit.fill(0, a.dtype)
    is_zero = _test("equal", "bitwise_and")(emit, y, Pair(zero, zero))

    def quotient(own: Value, regular: Value) -> Value:
        choose = partial(emit.map, "where", is_zero)
        return emit.map("divide", choose(own, regular), choose(zero, scale))

    return Pair(quotient(x.real, real), quotient(x.imag, imag))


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
    "divide": _divide,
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
