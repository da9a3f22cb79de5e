"""Elementary and special functions as straight-line code, which vectorises where C would not.

Each reduces its argument to a short interval, where a polynomial is exact to rounding. A lane's
result depends neither on the other lanes nor on their number.

`fma` may round once or twice. The few functions that need it to round once take `is_fused`, and
do without it otherwise.
"""

from collections.abc import Callable
from functools import cache, partial

from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.kernel_ir.elementary import (
    exponential,
    floats,
    logarithmic,
    powers,
    special,
    trigonometric,
)
from tensorplay.compiler.target import Target

_PLAIN: tuple[Callable[..., Number], ...] = (
    *(exponential.exp, exponential.expm1, exponential.sinh, exponential.cosh, exponential.tanh),
    *(logarithmic.log, logarithmic.log1p, logarithmic.log2, logarithmic.log10),
    *(logarithmic.asinh, logarithmic.acosh, logarithmic.atanh),
    *(trigonometric.asin, trigonometric.acos, trigonometric.atan, trigonometric.atan2),
    *(special.erf, special.erfinv, special.gammaln, special.digamma),
    *(powers.hypot, floats.nextafter),
)
_WITH_EXACT_PRODUCTS: tuple[Callable[..., Number], ...] = (
    *(trigonometric.sin, trigonometric.cos, trigonometric.tan),
    *(powers.pow, powers.log_error, powers.pow_by_log, floats.fmod, special.erfc),
)
_NOT_IN_C = ("digamma", "erfinv", "log_error", "pow_by_log")


@cache
def functions_for(target: Target) -> dict[str, Callable[..., Number]]:
    """The functions here that `target` uses, by op. Its math library serves for the rest."""
    functions = {function.__name__: function for function in _PLAIN}
    for function in _WITH_EXACT_PRODUCTS:
        functions[function.__name__] = partial(function, is_fused=target.has_fused_multiply_add)
    return {op: functions[op] for op in _NOT_IN_C} if target.has_vector_maths else functions
