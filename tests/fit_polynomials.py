"""Derives the compiler's fitted polynomials, in 60 digits. Run it to rewrite their module.

Each is a Chebyshev series, cut off where the remaining terms no longer matter to a float.
"""

import itertools
import math
import textwrap
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np

MODULE = Path(__file__).parents[1] / "tensorplay/compiler/kernel_ir/elementary/coefficients.py"
HEADER = '''\
"""Fitted polynomials, the constant first. `tests/fit_polynomials.py` writes this file."""

from typing import TypeAlias

# The coefficients for each type.
Fit: TypeAlias = dict[str, tuple[float, ...]]

# fmt: off
'''
NODES = 48
DIGITS = {"float32": 8, "float64": 16}
PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494459")
HALF = Decimal("0.5")


def series(first, ratio):
    """The sum whose k-th term is the one before times `ratio(k)`."""
    total = term = Decimal(first)
    for k in itertools.count(1):
        term *= ratio(k)
        if total + term == total:
            break
        total += term
    return total


def cos(x):
    return series(1, lambda k: -x * x / (2 * k * (2 * k - 1)))


def tan(x):
    return cos(PI / 2 - x) / cos(x)


def asin(x):
    return series(x, lambda k: x * x * (2 * k - 1) ** 2 / (2 * k * (2 * k + 1)))


def atan(x):
    return asin(x / (1 + x * x).sqrt())


def erfcx(x):
    """`erfc(x) exp(x**2)`, by erf's series or by Laplace's continued fraction."""
    if x < 4:
        return (x * x).exp() - 2 / PI.sqrt() * series(x, lambda k: 2 * x * x / (2 * k + 1))
    fraction = x
    for k in range(200, 0, -1):
        fraction = x + k / (2 * fraction)
    return 1 / (fraction * PI.sqrt())


@cache
def bernoulli(n):
    if n == 0:
        return Fraction(1)
    return -sum(math.comb(n + 1, k) * bernoulli(k) for k in range(n)) / (n + 1)


def stirling_terms(x):
    """Each even n with `B(n) / (n x**n)`."""
    numbers = ((n, bernoulli(n)) for n in range(2, 40, 2))
    return [(n, b.numerator / (b.denominator * n * x**n)) for n, b in numbers]


def stirling(x):
    return (x - HALF) * x.ln() - x + (2 * PI).ln() / 2


def gammaln(x):
    far = x + 40
    rest = sum(term * far / (n - 1) for n, term in stirling_terms(far))
    return stirling(far) + rest - math.prod(x + k for k in range(40)).ln()


def digamma(x):
    far = x + 40
    rest = sum(term for _, term in stirling_terms(far))
    return far.ln() - HALF / far - rest - sum(1 / (x + k) for k in range(40))


@cache
def digamma_root():
    before, root = Decimal("1.46"), Decimal("1.47")
    for _ in range(7):  # The secant method.
        before, root = (
            root,
            root - digamma(root) * (root - before) / (digamma(root) - digamma(before)),
        )
    return root


def odd(function):
    """The p for which `function(x) = x + x**3 p(x**2)`."""
    return lambda z: (function(z.sqrt()) / z.sqrt() - 1) / z


def erf_excess(z):
    return (1 - erfcx(z.sqrt()) * (-z).exp()) / z.sqrt() - 1


def erfc_factor(t):
    u = t + Decimal("0.375")
    x = 3 * u / (1 - u)
    return ((1 + 2 * x) * erfcx(x) - 1) / u


def erfinv_factor(w):
    """`erfinv(x) / x`, where `w = -log(1 - x**2)`, by Newton's method on `log(erfc)`."""
    x, y = (1 - (-w).exp()).sqrt(), w.sqrt()
    for _ in range(7):
        scaled = erfcx(y)
        y += ((scaled / (1 - x)).ln() - y * y) * scaled * PI.sqrt() / 2
    return y / x


def erfinv_tail(u):
    root = 7 * (1 + u) / (2 * (1 - u))
    return erfinv_factor(root * root) / root


def gammaln_factor(u):
    x = 5 * (1 + u) / (2 * (1 - u))
    return gammaln(x) / ((x - 1) * (x - 2))


def gammaln_tail(z):
    x = 1 / z.sqrt()
    return (gammaln(x) - stirling(x)) * x


def digamma_factor(u):
    x = (2 + 4 * u) / (1 - u)
    return x * digamma(x) / (x - digamma_root())


def digamma_tail(z):
    x = 1 / z.sqrt()
    return (digamma(x) - x.ln() + HALF / x) / z


# For each: what it is, the function, its interval, and the error allowed, in units of epsilon.
FITS = {
    "TAN": ("(tan(x) - x) / x**3, in x**2", odd(tan), (0, 0.64), 0.25),
    "ASIN": ("(asin(x) - x) / x**3, in x**2", odd(asin), (0, 0.25), 0.25),
    "ATAN": ("(atan(x) - x) / x**3, in x**2", odd(atan), (0, 1), 0.15),
    "ERF": ("erf(x) / x - 1, in x**2", erf_excess, (0, 1), 0.1),
    "ERF_TAIL": (
        "erfc(x) exp(x**2), in 4 / (x + 2) - 1",
        lambda t: erfcx(4 / (t + 1) - 2),
        (-0.5, 1 / 3),
        0.25,
    ),
    "ERFC": (
        "((1 + 2 x) erfc(x) exp(x**2) - 1) / u, in u - 0.375, where u = x / (x + 3)",
        erfc_factor,
        (-0.375, 0.53),
        0.1,
    ),
    "ERFINV": (
        "erfinv(x) / x, in w - 3, where w = -log(1 - x**2)",
        lambda t: erfinv_factor(t + 3),
        (-3, 3),
        0.2,
    ),
    "ERFINV_TAIL": (
        "erfinv(x) / (x r), in (r - 3.5) / (r + 3.5), where r = sqrt(w)",
        erfinv_tail,
        (-0.177, 0.264),
        0.2,
    ),
    "GAMMALN": (
        "gammaln(x) / ((x - 1) (x - 2)), in (x - 2.5) / (x + 2.5)",
        gammaln_factor,
        (-0.563, 0.524),
        0.02,
    ),
    "GAMMALN_TAIL": (
        "x times what Stirling's formula leaves of gammaln(x), in 1 / x**2",
        gammaln_tail,
        (0, 1 / 64),
        2,
    ),
    "DIGAMMA": (
        "x digamma(x) / (x - its positive root), in (x - 2) / (x + 4)",
        digamma_factor,
        (-0.5, 0.5),
        0.1,
    ),
    "DIGAMMA_TAIL": (
        "x**2 (digamma(x) - log(x) + 1 / (2 x)), in 1 / x**2",
        digamma_tail,
        (0, 1 / 64),
        4,
    ),
}


def chebyshev_series(function, low, high):
    nodes = np.array([cos(PI * (k + HALF) / NODES) for k in range(NODES)])
    values = np.array([function((low + high + (high - low) * node) / 2) for node in nodes])
    basis = [nodes**0, nodes]
    while len(basis) < NODES:
        basis.append(2 * nodes * basis[-1] - basis[-2])
    terms = [2 * sum(values * row) / NODES for row in basis]
    return [terms[0] / 2, *terms[1:]]


def polynomial(terms, low, high, error):
    """The coefficients of the powers of x, for as many terms as keep within the error."""
    count = next(n for n in range(2, NODES) if sum(map(abs, terms[n:])) < error)
    node = np.array([-(low + high), Decimal(2)]) / (high - low)
    total, before, now = np.zeros(count, object), np.array([Decimal(1)]), node
    for term in terms[:count]:
        total[: len(before)] += term * before
        before, now = now, 2 * np.convolve(node, now) - np.append(before, [0, 0])
    return total


def table(name, meaning, coefficients):
    """The lines that define one polynomial, from its coefficients for each type."""
    lines = [f"# {meaning}", f"{name}: Fit = {{"]
    for dtype, digits in DIGITS.items():
        numbers = (f"{float(c):.{digits}e}," for c in coefficients[dtype])
        rows = textwrap.wrap(" ".join(numbers), 92, break_on_hyphens=False)
        lines += [f'    "{dtype}": (', *(" " * 8 + row for row in rows), "    ),"]
    return [*lines, "}"]


def source():
    """The text of the module."""
    lines = []
    with localcontext() as context:
        context.prec = 60
        for name, (meaning, function, interval, error) in FITS.items():
            low, high = map(Decimal, interval)
            terms = chebyshev_series(function, low, high)
            allowed = {dtype: Decimal(error * float(np.finfo(dtype).eps)) for dtype in DIGITS}
            fits = {dtype: polynomial(terms, low, high, allowed[dtype]) for dtype in DIGITS}
            lines += table(name, meaning, fits)
    return HEADER + "\n".join([*lines, "# fmt: on\n"])


if __name__ == "__main__":
    MODULE.write_text(source())
