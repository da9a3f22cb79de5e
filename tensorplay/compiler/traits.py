"""What the compiler knows of each op: how it lowers, how it fuses, and what it costs.

Passes ask this table, and do not keep lists of names. A primitive of the registry that has no row
cannot be compiled. Composites need none, since they are inlined first, and nor do ops that run as
calls: library kernels, plugins' kernels and NumPy.
"""

from dataclasses import dataclass, replace
from enum import Enum

from tensorplay.graph.errors import StateError


class Pattern(Enum):
    """How a value's elements depend on its operands'. Fusion and the loop nest follow from it."""

    # In memory when a block starts.
    STORED = "stored"
    # Made from nothing: one number everywhere, a size, or flat positions.
    GENERATED = "generated"
    ELEMENTWISE = "elementwise"
    # Each element is one of the operand's, or 0, at an index that follows from its own.
    VIEW = "view"
    CONCATENATION = "concatenation"
    GATHER = "gather"
    REDUCTION = "reduction"
    CUMULATIVE = "cumulative"
    SCATTER = "scatter"
    CONTRACTION = "contraction"
    # Fails the run if its first operand is true.
    CHECK = "check"
    # A step that is not a generated loop nest. Its results are values of the pattern RESULT.
    CALL = "call"
    RESULT = "result"


class Lowering(Enum):
    """How a node of the program becomes values of the tensor IR."""

    # To values of the same op, or in the case of complex numbers to several real ones.
    DIRECT = "direct"
    # To its first operand.
    ALIAS = "alias"
    # To nothing: the enclosing block defines it.
    ARGUMENT = "argument"
    VARIABLE = "variable"
    CONSTANT = "constant"
    SIZE = "size"
    # The `group` op, which only makes its operands run.
    GROUP = "group"
    CHECK = "check"
    BARRIER = "barrier"
    CONTROL_FLOW = "control flow"


@dataclass(frozen=True)
class Traits:
    """One op's row."""

    # None for an op that is never a value, because lowering rewrites it.
    pattern: Pattern | None
    # None for an op that is never in a program: the compiler's own, or one that inlining removes.
    lowering: Lowering | None = Lowering.DIRECT
    # Arithmetic for each point of its loop nest; with `is_variadic`, for each further operand.
    flops: int = 0
    is_variadic: bool = False
    # Quick and exact, so it may be rematerialised: computed again in each reader, to the same bits.
    is_cheap: bool = False
    # It makes float32 of a 16-bit float's bits. Each reader does that as it loads, as for a view.
    widens: bool = False
    # It rounds any real number to those bits.
    narrows: bool = False
    # Its result is always stored, and never computed inside a reader.
    is_stored: bool = False
    # It is a copy that later runs may read too, as long as its variable is not assigned.
    is_kept: bool = False
    # It reads its operands in another order than that of its own elements.
    permutes: bool = False
    # It computes its operands, masked, also at positions that they do not fill.
    pads: bool = False
    # It acts on the real and imaginary parts apart. Its real operands are conditions or indices.
    is_partwise: bool = False
    # Where an operand's size is not 1, it equals the result's.
    keeps_sizes: bool = False
    # The function of C's math library that computes it, by its name for float64.
    c_function: str | None = None
    # An elementwise op whose result is bool, whatever its operands are.
    is_predicate: bool = False
    # The elementwise op with which a reduction or a cumulative op takes in one more element.
    combiner: str | None = None
    # It can fail the run, and then leaves its number in the failure record.
    can_fail: bool = False
    # The host has its contents, so each device gets them from there and not from another device.
    is_on_host: bool = False


def _rows(names: str, traits: Traits) -> dict[str, Traits]:
    return dict.fromkeys(names.split(), traits)


_MAP = Traits(Pattern.ELEMENTWISE, flops=1, keeps_sizes=True)
_CHEAP = replace(_MAP, is_cheap=True)
_COMPARISON = replace(_CHEAP, is_predicate=True)
_VIEW = Traits(Pattern.VIEW, is_partwise=True)
_REDUCTION = Traits(Pattern.REDUCTION, flops=1, is_stored=True)
_CUMULATIVE = Traits(Pattern.CUMULATIVE, flops=1, is_stored=True)
_SCATTER = Traits(Pattern.SCATTER, is_stored=True, permutes=True, is_partwise=True)
_CALL = Traits(Pattern.CALL, None, is_stored=True, permutes=True)

_C_NAMES = """acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc exp expm1 floor
    hypot log log10 log1p log2 nextafter pow sin sinh sqrt tan tanh trunc"""

TRAITS: dict[str, Traits] = {
    **_rows("add subtract negative where", replace(_CHEAP, is_partwise=True)),
    **_rows("multiply cast maximum minimum bitwise_and bitwise_or bitwise_invert", _CHEAP),
    **_rows("equal not_equal less less_equal greater greater_equal", _COMPARISON),
    **_rows("isnan isinf isfinite signbit", replace(_MAP, is_predicate=True)),
    **_rows("divide floor_divide remainder abs sign", _MAP),
    **_rows("bitwise_xor bitwise_left_shift bitwise_right_shift", _MAP),
    **{name: replace(_MAP, c_function=name) for name in _C_NAMES.split()},
    "gammaln": replace(_MAP, c_function="lgamma"),
    **_rows("digamma erfinv tensorplay.power_of_two", _MAP),
    "round": replace(_MAP, c_function="rint", is_partwise=True),
    "add_n": replace(_MAP, is_variadic=True, is_partwise=True),
    "accumulate": replace(_MAP, is_variadic=True, is_partwise=True, is_stored=True),
    **_rows("real imag conj complex", replace(_MAP, pattern=None)),
    "iota": Traits(Pattern.GENERATED),
    "reshape": _VIEW,
    "broadcast_to": replace(_VIEW, keeps_sizes=True),
    **_rows("permute_dims flip slice skew_slice", replace(_VIEW, permutes=True)),
    **_rows("pad skew_pad", replace(_VIEW, permutes=True, pads=True)),
    "concat": Traits(Pattern.CONCATENATION, permutes=True, pads=True, is_partwise=True),
    "gather": Traits(Pattern.GATHER, is_partwise=True),
    **_rows("scatter_add scatter_set", _SCATTER),
    "sum": replace(_REDUCTION, combiner="add", is_partwise=True),
    "prod": replace(_REDUCTION, combiner="multiply"),
    "max": replace(_REDUCTION, combiner="maximum"),
    "min": replace(_REDUCTION, combiner="minimum"),
    "sum_to_shape": Traits(None, is_partwise=True, keeps_sizes=True),
    "cumulative_sum": replace(_CUMULATIVE, combiner="add", is_partwise=True),
    "cumulative_prod": replace(_CUMULATIVE, combiner="multiply"),
    "linear_recurrence": _CUMULATIVE,
    "matmul": Traits(Pattern.CONTRACTION, flops=2, is_stored=True, permutes=True),
    # Ops that lowering takes apart.
    **_rows("identity stop_gradient", Traits(None, Lowering.ALIAS)),
    **_rows("ensure_shape assign", Traits(None, Lowering.ALIAS, keeps_sizes=True)),
    **_rows("placeholder parameter", Traits(None, Lowering.ARGUMENT)),
    **_rows("cond scan while_loop", Traits(None, Lowering.CONTROL_FLOW)),
    "variable": Traits(None, Lowering.VARIABLE),
    "constant": Traits(Pattern.STORED, Lowering.CONSTANT, is_on_host=True),
    "dimension_size": Traits(None, Lowering.SIZE),
    "group": Traits(None, Lowering.GROUP),
    "require": Traits(None, Lowering.CHECK),
    "barrier": Traits(None, Lowering.BARRIER),
    # Ops that the front end has replaced by then.
    **_rows("checkpoint stream_key loop_capacity add_to_grad zero_grad", Traits(None, None)),
    # The tensor IR's own. A state is a variable or a loop's carry, and a capture is a value of the
    # block around a loop's body. Scratch and the failure record are only ever a formula's buffers.
    **_rows("state capture scratch failure", Traits(Pattern.STORED, None)),
    "feed": Traits(Pattern.STORED, None, is_on_host=True),
    **_rows("fill size", Traits(Pattern.GENERATED, None)),
    # The two halves of a power whose base is broadcast.
    **_rows("log_error pow_by_log", replace(_MAP, lowering=None)),
    # Between the bits of a 16-bit float and its value.
    **_rows("from_float16 from_bfloat16", replace(_CHEAP, lowering=None, widens=True)),
    **_rows("to_float16 to_bfloat16", replace(_CHEAP, lowering=None, narrows=True)),
    "copy": Traits(Pattern.ELEMENTWISE, None, is_stored=True),
    "keep": Traits(Pattern.ELEMENTWISE, None, is_stored=True, is_kept=True),
    "check": Traits(Pattern.CHECK, None, is_stored=True, permutes=True, can_fail=True),
    **_rows("host_call kernel_call loop transfer", _CALL),
    "plugin_call": replace(_CALL, can_fail=True),
    "output": Traits(Pattern.RESULT, None, is_stored=True),
}


# Composites that have kernels in the library. They stay whole, beside their expansions, until the
# library has seen their sizes.
COMPOSITES_WITH_KERNELS = frozenset({"tensorplay.attention", "tensorplay.attention_gradients"})
# These stay whole too, and each has the op that combines an update with its place. Their expansions
# are loops over the updates, which a GPU replaces by its own schedules for scatters.
COMBINING_SCATTERS = {
    "tensorplay.scatter_max": "maximum",
    "tensorplay.scatter_min": "minimum",
    "tensorplay.scatter_multiply": "multiply",
}


def traits_of(op: str) -> Traits:
    """The op's row."""
    try:
        return TRAITS[op]
    except KeyError:
        raise StateError(
            f"the compiler does not know the primitive {op!r}; give it a row in "
            "tensorplay/compiler/traits.py, or declare it with expand= or on_host=True"
        ) from None


def combiner_of(op: str) -> str:
    """The `combiner` of an op that has one."""
    combiner = TRAITS[op].combiner
    assert combiner is not None
    return combiner


def _ops_with(pattern: Pattern) -> frozenset[str]:
    return frozenset(op for op, traits in TRAITS.items() if traits.pattern is pattern)


STORED_SOURCES = _ops_with(Pattern.STORED)
GENERATED = _ops_with(Pattern.GENERATED)
VIEWS = _ops_with(Pattern.VIEW)
REDUCTIONS = _ops_with(Pattern.REDUCTION)
CUMULATIVES = _ops_with(Pattern.CUMULATIVE)
SCATTERS = _ops_with(Pattern.SCATTER)
CONTRACTIONS = _ops_with(Pattern.CONTRACTION)
CHECKS = _ops_with(Pattern.CHECK)
CALLS = _ops_with(Pattern.CALL)
# What is never computed inside a reader.
ALWAYS_STORED = STORED_SOURCES | {op for op, traits in TRAITS.items() if traits.is_stored}
KEPT = frozenset(op for op, traits in TRAITS.items() if traits.is_kept)
