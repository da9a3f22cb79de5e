"""The invariants of the tensor IR: scopes, states, devices, and each pattern's shapes and types."""

from collections.abc import Callable
from functools import partial

from tensorplay.compiler.frontend.symbols import Extent, Space
from tensorplay.compiler.invariants import VerificationError, is_well_typed
from tensorplay.compiler.tensor_ir.emitter import broadcast
from tensorplay.compiler.tensor_ir.values import Block, Loop, Value, static_count
from tensorplay.compiler.traits import CALLS, STORED_SOURCES, TRAITS, Pattern
from tensorplay.graph.dtypes import BOOL, INT64
from tensorplay.registry.ops import MAX_DETAILS, MAX_OPERANDS

_error = partial(VerificationError, "tensor")


def verify_block(top: Block) -> None:
    """Check a program's block, and the bodies of its loops."""
    _verify_block(top, None, set())


def _verify_block(block: Block, loop: Loop | None, seen: set[Value]) -> None:
    """`loop` is the one that the block is a body of, and `seen` has other blocks' values."""
    for value in block.live_values():
        _verify_scope(value, loop, seen)
        _verify_operands(value)
        _verify_type(value)
        if value.op == "loop":
            _verify_loop(value, seen)
    assigned = set()
    for state, new in block.assignments.items():
        if state.op != "state" or (loop is not None and state not in loop.states):
            raise _error(state, "is assigned, but is no state of the block")
        if not _has_type_of(new, state) or new.device != state.device:
            raise _error(state, f"is assigned {new}, which has another type or device")
        if new.op in STORED_SOURCES or new in assigned:
            raise _error(state, f"is assigned {new}, which has no buffer of its own")
        assigned.add(new)
    for value in block.outputs:
        if value in block.assignments:
            raise _error(value, "is a result, but the commit overwrites it")


def _verify_scope(value: Value, loop: Loop | None, seen: set[Value]) -> None:
    if value.op == "state" and loop is not None:  # Both bodies of a branch share its states.
        if value not in loop.states:
            raise _error(value, "is a state of another block")
        return
    if value in seen:
        raise _error(value, "is used in two blocks; a body must capture it")
    seen.add(value)
    if value.op == "capture" and (loop is None or value not in loop.captures):
        raise _error(value, "captures nothing")
    if loop is not None and value.op in ("feed", "transfer"):
        raise _error(value, "is inside a body")


def _verify_operands(value: Value) -> None:
    # A loop's states are numbered in the block around it.
    if any(x.serial >= value.serial and x.op != "state" for x in value.prerequisites):
        raise _error(value, "needs a value that is defined after it")
    for operand in value.inputs:
        if operand.device != value.device and value.op != "transfer":
            raise _error(value, f"reads {operand} on another device")
        if (operand.op in CALLS) != (value.op == "output"):
            raise _error(value, f"reads {operand}; a call is read by its outputs, and only by them")
        if 0 in operand.shape and 0 not in value.shape and value.op not in CALLS:
            raise _error(value, f"reads {operand}, which is empty")


def _verify_type(value: Value) -> None:
    traits = TRAITS.get(value.op)
    if traits is None or traits.pattern is None:
        raise _error(value, "is not an op of the tensor IR")
    if value.dtype.kind == "c":
        raise _error(value, "is complex")
    try:
        fits = _TYPE_RULES[traits.pattern](value)
    except (ValueError, LookupError):  # An operand, an axis or an attribute is missing.
        fits = False
    if not fits:
        operands = ", ".join(map(repr, value.inputs))
        raise _error(value, f"breaks the {traits.pattern.value} type rule, given ({operands})")


def _verify_loop(call: Value, seen: set[Value]) -> None:
    loop: Loop = call.attrs["loop"]
    inputs = set(call.inputs)
    for inner, outer in (*loop.states.items(), *loop.captures.items()):
        if outer is not None and not (outer in inputs and _has_type_of(inner, outer)):
            raise _error(call, f"binds {inner} to {outer}, which is no input of that type")
    for state, start in loop.states.items():
        if start is not None and start.op != "copy":
            raise _error(call, f"would overwrite {start}, since {state} does not start as a copy")
    for body, trips in loop.bodies:
        if isinstance(trips, Value) and (
            loop.states.get(trips) is None or (trips.shape, trips.dtype) != ((), INT64)
        ):
            raise _error(call, f"has the trip count {trips}, which is no initialised int64 state")
        _verify_block(body, loop, seen)


def _may_equal(first: Extent, second: Extent) -> bool:
    """Equal sizes need not share a symbol, but a symbol never stands for 0 or 1."""
    if isinstance(first, int) and isinstance(second, int):
        return first == second
    return first not in (0, 1) and second not in (0, 1)


def _may_match(first: Space, second: Space) -> bool:
    return first == second or (len(first) == len(second) and all(map(_may_equal, first, second)))


def _broadcasts(shape: Space, to: Space) -> bool:
    pairs = zip(shape[::-1], to[::-1], strict=False)
    return shape == to or (
        len(shape) <= len(to) and all(own == 1 or _may_equal(own, other) for own, other in pairs)
    )


def _has_type_of(value: Value, other: Value) -> bool:
    return value.dtype == other.dtype and _may_match(value.shape, other.shape)


def _keeps_dtype(value: Value) -> bool:
    return all(x.dtype == value.dtype for x in value.inputs)


def _is_broadcast(value: Value) -> bool:
    shapes = {x.shape for x in value.inputs}
    return shapes == {value.shape} or (
        all(_broadcasts(shape, value.shape) for shape in shapes)
        and _may_match(broadcast(*shapes), value.shape)
    )


def _generated(value: Value) -> bool:
    dtype = value.attrs["value"].dtype if value.op == "fill" else INT64
    return not value.inputs and value.dtype == dtype


def _elementwise(value: Value) -> bool:
    dtypes = [x.dtype for x in value.inputs]
    is_typed = len(dtypes) <= MAX_OPERANDS and is_well_typed(value.op, dtypes, value.dtype)
    return is_typed and _is_broadcast(value)


def _view(value: Value) -> bool:
    (x,) = value.inputs
    if x.dtype != value.dtype:
        return False
    if value.op == "reshape":
        counts = {static_count(x.shape), static_count(value.shape)}
        return None in counts or len(counts) == 1
    if value.op == "broadcast_to":
        return _broadcasts(x.shape, value.shape)
    if value.op == "permute_dims":
        return _may_match(tuple(x.shape[axis] for axis in value.attrs["axes"]), value.shape)
    if value.op in ("slice", "pad"):
        part, whole = (value.shape, x.shape) if value.op == "slice" else (x.shape, value.shape)
        axes = zip(part, whole, value.attrs["starts"], value.attrs["steps"], strict=True)
        return all(_lies_inside(*axis) for axis in axes)
    return len(x.shape) == len(value.shape)


def _lies_inside(count: Extent, length: Extent, start: Extent, step: int) -> bool:
    if isinstance(count, str) or isinstance(length, str) or isinstance(start, str):
        return True
    return 0 <= start < length and 0 <= start + (count - 1) * step < length


def _concatenation(value: Value) -> bool:
    axis, shape = value.attrs["axis"], value.shape
    lengths = [x.shape[axis] for x in value.inputs]
    total = sum(length for length in lengths if isinstance(length, int))
    is_static = all(isinstance(length, int) for length in lengths)
    return (
        _keeps_dtype(value)
        and (not is_static or _may_equal(total, shape[axis]))
        and all(
            _may_match(x.shape, (*shape[:axis], length, *shape[axis + 1 :]))
            for x, length in zip(value.inputs, lengths, strict=True)
        )
    )


def _are_rows(rows: Value, table: Value, indices: list[Value]) -> bool:
    """Whether `rows` has the type of `table[indices]`."""
    rank = len(rows.shape) - len(table.shape) + len(indices)
    return (
        rows.dtype == table.dtype
        and all(i.dtype == INT64 and _broadcasts(i.shape, rows.shape[:rank]) for i in indices)
        and _may_match(rows.shape[rank:], table.shape[len(indices) :])
    )


def _gather(value: Value) -> bool:
    table, *indices = value.inputs
    return _are_rows(value, table, indices)


def _scatter(value: Value) -> bool:
    table, updates, *indices = value.inputs
    return _has_type_of(value, table) and _are_rows(updates, table, indices)


def _reduction(value: Value) -> bool:
    (x,), axes = value.inputs, value.attrs["axis"]
    kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    return _keeps_dtype(value) and value.shape == kept != x.shape


def _cumulative(value: Value) -> bool:
    return _keeps_dtype(value) and _is_broadcast(value) and value.shape[value.attrs["axis"]] != 1


def _contraction(value: Value) -> bool:
    (a, b), (*batch, rows, columns) = value.inputs, value.shape
    depth = a.shape[-1]
    return (
        _keeps_dtype(value)
        and _may_match((*a.shape[-2:], *b.shape[-2:]), (rows, depth, depth, columns))
        and all(_broadcasts(x.shape[:-2], tuple(batch)) for x in (a, b))
    )


def _check(value: Value) -> bool:
    failed, *details = ((x.shape, x.dtype) for x in value.inputs)
    is_typed = failed == ((), BOOL) and all(detail == ((), INT64) for detail in details)
    return is_typed and len(details) <= MAX_DETAILS


def _result(value: Value) -> bool:
    (call,) = value.inputs
    if call.op == "loop":
        state = value.attrs["state"]
        return state in call.attrs["loop"].states and _has_type_of(value, state)
    return call.op != "transfer" or _has_type_of(value, call.inputs[0])


_TYPE_RULES: dict[Pattern, Callable[[Value], bool]] = {
    Pattern.STORED: lambda value: not value.inputs,
    Pattern.GENERATED: _generated,
    Pattern.ELEMENTWISE: _elementwise,
    Pattern.VIEW: _view,
    Pattern.CONCATENATION: _concatenation,
    Pattern.GATHER: _gather,
    Pattern.REDUCTION: _reduction,
    Pattern.CUMULATIVE: _cumulative,
    Pattern.SCATTER: _scatter,
    Pattern.CONTRACTION: _contraction,
    Pattern.CHECK: _check,
    Pattern.CALL: lambda value: value.shape == (),
    Pattern.RESULT: _result,
}
