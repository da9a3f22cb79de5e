"""Special functions of real numbers. SciPy loads only to give their reference values."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import Array
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.descriptions import REAL_TO_FLOAT, Binary, Unary
from tensorplay.registry.op import Kind, sample
from tensorplay.registry.ops.elementwise import (
    ANYWHERE,
    OUTSIDE_DOMAIN,
    POSITIVE,
    WITHIN_ONE,
    Derivative,
    Interval,
    operands_of,
    rule,
    samples_of,
)
from tensorplay.registry.parameters import COUNT
from tensorplay.registry.promotion import to_real_float_type

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_NEAREST_FAR = -1000


def _from_scipy(name: str) -> Callable[..., Any]:
    def compute(*arrays: Array) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*arrays)

    return compute


def _special(
    name: str,
    derivative: Derivative,
    doc: str,
    *,
    expand: Callable[..., Tensor] | None = None,
    compute: Callable[..., Any] | None = None,
    domain: Interval = ANYWHERE,
    arity: int = 1,
    kinks: str | None = None,
) -> Builder:
    return built_in(
        name,
        Kind.ELEMENTWISE,
        operands=operands_of(arity),
        compute=compute or _from_scipy(name),
        expand=expand,
        promote=to_real_float_type,
        gradient=rule(derivative),
        samples=samples_of(arity, domain),
        doc=doc,
        types=REAL_TO_FLOAT,
        kinks=kinks,
    )


def _series(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The polynomial with these coefficients, the constant first."""
    result: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        result = result * x + coefficient
    return result


def _erfc(x: Array) -> Array:
    """As in C. SciPy's loses digits in the tail, and gives 0 for a subnormal result."""
    return np.asarray(np.frompyfunc(math.erfc, 1, 1)(x), x.dtype)


erf: Unary = _special(
    "erf", lambda g, x, y: g * (_ERF_SLOPE * ops.exp(-(x**2))), "The error function."
)
erfc: Unary = _special(
    "erfc",
    lambda g, x, y: g * (-_ERF_SLOPE * ops.exp(-(x**2))),
    "`1 - erf(x)`, accurate for large x.",
    compute=_erfc,
)


erfinv: Unary = _special(
    "erfinv",
    lambda g, x, y: g * (ops.exp(y**2) / _ERF_SLOPE),
    "The inverse of `erf`.",
    compute=lambda p: np.copysign(_from_scipy("erfinv")(p), p),  # SciPy's is 0 at -0.
    domain=WITHIN_ONE,
)


def _gammaln(x: Array) -> Array:
    """As in C. SciPy's overflows at a subnormal x, and is -inf at -inf."""
    is_tiny = np.abs(x) < np.finfo(x.dtype).tiny
    regular = _from_scipy("gammaln")(np.where(np.isinf(x), np.inf, x))
    return np.where(is_tiny, -np.log(np.abs(x)), regular)


gammaln: Unary = _special(
    "gammaln",
    lambda g, x, y: g * digamma(x),
    "The logarithm of the gamma function's absolute value.",
    compute=_gammaln,
    domain=POSITIVE,
)

digamma: Unary = _special(
    "digamma",
    lambda g, x, y: g * polygamma(x, order=1),
    "The derivative of `gammaln`.",
    domain=POSITIVE,
)

# B(2), B(4) and so on.
_BERNOULLI = (
    *(1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798),
    *(-174611 / 330, 854513 / 138),
)
# From this order on, polygamma's four nearest poles are all that a float can see of the others.
_STEEP_ORDER = 24


def _factorial_root(order: int) -> float:
    """The c for which `order! / x**(order + 1)` is `(c / x)**(order + 1)`, which stays in range."""
    return math.exp(math.lgamma(order + 1) / (order + 1))


def _poles_to_the_left(x: Tensor, order: int) -> Tensor:
    """The sum of `order! / (x + k)**(order + 1)` for k from 0, by the Euler-Maclaurin formula."""
    steps, terms = (10, 11) if x.dtype.itemsize == 8 else (5, 5)
    root, far = _factorial_root(order), x + steps
    series = [
        bernoulli * math.prod((1 + j / order) / (j + 1) for j in range(2 * k))
        for k, bernoulli in enumerate((1, *_BERNOULLI[:terms]))
    ]
    ratio = order / far
    tail = (root / far) ** order * (root / order) * (_series(ratio**2, series) + ratio / 2)
    return ops.add_n(tail, *((root / (x + k)) ** (order + 1) for k in reversed(range(steps))))


def _all_poles(fraction: Tensor, order: int) -> Tensor:
    """The same sum over every integer k, which is a derivative of the cotangent."""
    if order >= _STEEP_ORDER:
        size = ops.abs(fraction)
        others = [(size / (size + k)) ** (order + 1) for k in (-2, 1, -1)]
        factor = (others[0] + others[1]) + (others[2] + 1)
        nearest = (_factorial_root(order) / fraction) ** (order + 1)
        return ops.where(factor == 0, 0, nearest * factor)
    # Each derivative of a polynomial in `cot(pi x)` is another. Every second coefficient is 0.
    series = np.array([0, math.pi])
    for _ in range(order):
        series = np.convolve(series[1:] * np.arange(1, len(series)), [math.pi, 0, math.pi])
    cotangent = ops.sin(math.pi * (0.5 - ops.abs(fraction))) / ops.sin(math.pi * fraction)
    even = _series(cotangent**2, series[1 - order % 2 :: 2].tolist())
    return even if order % 2 else even * cotangent


def _expand_polygamma(x: Tensor, order: int) -> Tensor:
    if order == 0:
        return digamma(x)
    fraction, sign = x - ops.round(x), 1 if order % 2 else -1
    left = _poles_to_the_left(ops.where(x < 0, 1 - x, x), order)
    poles = _all_poles(fraction, order)
    total = ops.where(x < 0, ops.where(ops.isinf(poles), poles, poles - sign * left), left)
    return sign * ops.where((x <= 0) & (x == ops.round(x)), np.inf, total)


def _polygamma(x: Array, order: int) -> Array:
    of, wide = partial(_from_scipy("polygamma"), order), x.astype("float64")
    # SciPy adds a term for each unit by which x is below 0. But the function less its mirror
    # image in 1/2 has the period 1, so a nearer point gives the rest.
    is_far = (wide < _NEAREST_FAR) & (wide != np.round(wide))
    near = np.where(is_far, wide - np.round(wide), wide)
    result = np.array(of(near))
    result[is_far] += (-1) ** order * (of(1 - wide[is_far]) - of(1 - near[is_far]))
    return result.astype(x.dtype)


polygamma: Builder = built_in(
    "polygamma",
    Kind.ELEMENTWISE,
    attrs={"order": COUNT},
    compute=_polygamma,
    infer=lambda x, order: x,
    expand=_expand_polygamma,
    promote=to_real_float_type,
    gradient=lambda node, g: [g * polygamma(*node.inputs, order=node.attrs["order"] + 1)],
    samples=lambda draw: [sample(x, order=2) for (x,), _ in samples_of(1, POSITIVE)(draw)],
)

logit: Unary = _special(
    "logit",
    lambda g, p, y: g / ops.log_argument(p * (1 - p)),
    "`log(p / (1 - p))`, the inverse of `expit`.",
    # Near one half the quotient is near 1, and its logarithm would lose the difference.
    expand=lambda p: ops.where(
        ops.abs(p - 0.5) < 0.25, ops.log1p((2 * p - 1) / (1 - p)), ops.log(p / (1 - p))
    ),
    domain=(0.1, 0.9),
    kinks=OUTSIDE_DOMAIN,
)

xlogy: Binary = _special(
    "xlogy",
    lambda g, a, b, y: [
        g * ops.log(b),
        g * (a / ops.where((a == 0) & (b <= 0), 1, ops.log_argument(b))),
    ],
    "`a * log(b)`, and 0 where a is 0.",
    expand=lambda a, b: ops.where((a == 0) & ~ops.isnan(b), 0, a * ops.log(b)),
    domain=POSITIVE,
    kinks="slope 0 in b where a is 0",
    arity=2,
)


def _is_far_tail(x: Tensor) -> Tensor:
    """Where `_tail_series` is exact. Further out, erfc magnifies its argument's rounding."""
    return x < (-6 if x.dtype.itemsize == 8 else -3)


def _tail_series(x: Tensor) -> Tensor:
    """The normal distribution function over `density / -x`, far to the left.

    This is Laplace's continued fraction to 21 terms, as a quotient of polynomials in `1 / x**2`.
    """
    above, below = ([1], [1]), ([1], [1, 1])
    for k in range(2, 22):
        above, below = (
            (last, [a + k * b for a, b in zip_longest(last, [0, *before], fillvalue=0)])
            for before, last in (above, below)
        )
    return _series(1 / x**2, above[1]) / _series(1 / x**2, below[1])


def _expand_log_ndtr(x: Tensor) -> Tensor:
    smaller_tail = erfc(ops.abs(x) * math.sqrt(0.5)) / 2
    far = -(x / 2) * x - ops.log(-x * math.sqrt(2 * math.pi) / _tail_series(x))
    return ops.where(
        _is_far_tail(x), far, ops.where(x < 0, ops.log(smaller_tail), ops.log1p(-smaller_tail))
    )


def _log_ndtr(x: Array) -> Array:
    right_tail = np.log1p(-_erfc(x.astype("float64") * math.sqrt(0.5)) / 2).astype(x.dtype)
    return np.where(x > 0, right_tail, _from_scipy("log_ndtr")(x))


def _log_ndtr_derivative(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    near = ops.exp(-(x**2) / 2) * math.sqrt(2 / math.pi) / erfc(-x * math.sqrt(0.5))
    return g * ops.where(_is_far_tail(x), -x / _tail_series(x), near)


log_ndtr: Unary = _special(
    "log_ndtr",
    _log_ndtr_derivative,
    "The logarithm of the standard normal distribution function, accurate in both tails.",
    expand=_expand_log_ndtr,
    compute=_log_ndtr,
)


def _gap(a: Tensor, b: Tensor) -> Tensor:
    """`a - b`, and 0 between equal infinities."""
    return ops.where((a == b) & ops.isinf(a), 0, a - b)


def _logaddexp_derivative(g: Tensor, a: Tensor, b: Tensor, y: Tensor) -> list[Tensor]:
    possible = ops.where(y == -np.inf, 0, g)
    return [possible * ops.sigmoid(_gap(a, b)), possible * ops.sigmoid(-_gap(a, b))]


logaddexp: Binary = _special(
    "logaddexp",
    _logaddexp_derivative,
    "`log(exp(a) + exp(b))` without overflow.",
    expand=lambda a, b: ops.maximum(a, b) + ops.log1p(ops.exp(-ops.abs(_gap(a, b)))),
    compute=np.logaddexp,
    kinks="gradient 0 where both are -inf; two of +inf share it equally",
    arity=2,
)

softplus: Unary = _special(
    "softplus",
    lambda g, x, y: g * ops.sigmoid(x),
    "`log(1 + exp(x))`, without overflow.",
    expand=lambda x: ops.maximum(x, 0) + ops.log1p(ops.exp(-ops.abs(x))),
    compute=lambda x: np.logaddexp(x, 0),
)
