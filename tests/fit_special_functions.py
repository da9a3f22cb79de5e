"""Derives the fitted polynomials of `tp.special` with mpmath. Run it to rewrite their module.

These polynomials are differentiated, which magnifies the error of cutting a series off. So they
keep a few terms more than their values need.
"""

from decimal import Decimal, localcontext
from functools import partial
from pathlib import Path

import mpmath as mp
import numpy as np
from fit_polynomials import HEADER, chebyshev_series, polynomial, table

MODULE = Path(__file__).parents[1] / "tensorplay/special/coefficients.py"
# The error allowed, in units of epsilon.
ERRORS = {"float32": 2e-3, "float64": 2e-4}


def beyond(function, start, shift):
    """`function` from `start` to infinity, in `t = 1 - 2 (start + shift) / (x + shift)`."""
    return lambda t: function(2 * (start + shift) / (1 - t) - shift)


def within(function, end):
    """An even `function` up to `end`, in `t = 2 (x / end)**2 - 1`."""
    return lambda t: function(end * mp.sqrt((t + 1) / 2))


def erfcx_factor(x):
    return ((1 + 2 * x) * mp.erfc(x) * mp.exp(x * x) - 1) * (x + 4) / (2 * x)


def ndtri_factor(t):
    w = mp.exp(3.15 * t + 3.47)
    return mp.findroot(lambda x: mp.log(mp.ncdf(-x)) + w, mp.sqrt(2 * w)) / mp.sqrt(w)


def i_far(n, x):
    return mp.besseli(n, x) * mp.exp(-x) * mp.sqrt(x)


def k_near(n, x):
    return x**n * (mp.besselk(n, x) + (-1) ** n * mp.log(x) * mp.besseli(n, x))


def k_far(n, x):
    return mp.besselk(n, x) * mp.exp(x) * mp.sqrt(x)


def j_near(n, x):
    return (mp.besselj(n, x) * (2 / x) ** n - 1) / x**2


def y_near(n, x):
    return x**n * (mp.bessely(n, x) - 2 / mp.pi * mp.log(x) * mp.besselj(n, x))


def amplitude(part, n, x):
    return part(mp.hankel1(n, x) * mp.expj(-x) * mp.sqrt(x))


FITS = {
    "ERFCX": ("((1 + 2 x) erfcx(x) - 1) / (t + 1), from 0", beyond(erfcx_factor, 0, 4)),
    "GAMMALN1P": (
        "gammaln(1 + x) / x, in 4 x - 1",
        lambda t: mp.loggamma((t + 5) / 4) * 4 / (t + 1),
    ),
    "NDTRI": ("-ndtri(exp(-w)) / sqrt(w), in (log(w) - 3.47) / 3.15", ndtri_factor),
}
for n in (0, 1):
    hankel = f"sqrt(x) exp(-i x) (j{n}(x) + i y{n}(x)), from 4"
    FITS |= {
        f"I{n}_FAR": (f"sqrt(x) i{n}e(x), from 8", beyond(partial(i_far, n), 8, 0)),
        f"K{n}_NEAR": (
            f"x**{n} (k{n}(x) {'+-'[n]} log(x) i{n}(x)), up to 1.5",
            within(partial(k_near, n), 1.5),
        ),
        f"K{n}_FAR": (f"sqrt(x) k{n}e(x), from 1.5", beyond(partial(k_far, n), 1.5, 3)),
        f"J{n}_NEAR": (
            f"(j{n}(x) (2 / x)**{n} - 1) / x**2, up to 4",
            within(partial(j_near, n), 4),
        ),
        f"Y{n}_NEAR": (
            f"x**{n} (y{n}(x) - 2 log(x) j{n}(x) / pi), up to 4",
            within(partial(y_near, n), 4),
        ),
        f"H{n}_REAL": (f"The real part of {hankel}", beyond(partial(amplitude, mp.re, n), 4, 2)),
        f"H{n}_IMAG": ("Its imaginary part", beyond(partial(amplitude, mp.im, n), 4, 2)),
    }


def fitted(function):
    """The coefficients for each type, for a variable from -1 to 1."""
    ends = Decimal(-1), Decimal(1)
    terms = chebyshev_series(lambda t: Decimal(str(function(mp.mpf(str(t))))), *ends)
    return {
        dtype: polynomial(terms, *ends, Decimal(error * float(np.finfo(dtype).eps)))
        for dtype, error in ERRORS.items()
    }


def gauss_legendre(count):
    """Nodes from 0 to 1 and their weights. NumPy's weights are off by dozens of ulp."""
    legendre = partial(mp.legendre, count)
    guesses = np.polynomial.legendre.leggauss(count)[0]
    roots = [mp.findroot(legendre, (x, x + 1e-9)) for x in guesses]
    weights = [(1 - x * x) / (count * mp.legendre(count - 1, x)) ** 2 for x in roots]
    return [(1 + x) / 2 for x in roots], weights


def source():
    """The text of the module."""
    lines = []
    with localcontext(prec=60), mp.workdps(40):
        for name, (meaning, function) in FITS.items():
            lines += table(name, meaning, fitted(function))
        odd = [-mp.euler, *(-mp.zeta(2 * k + 1) / (2 * k + 1) for k in range(1, 14))]
        rules = {"float32": gauss_legendre(16), "float64": gauss_legendre(40)}
    for position, part in enumerate(["nodes", "weights"]):
        numbers = {dtype: rule[position] for dtype, rule in rules.items()}
        lines += table(f"GAUSS_{part.upper()}", f"The {part} of Gauss's rule from 0 to 1", numbers)
    meaning = "Taylor's series of (gammaln(1 + v) - gammaln(1 - v)) / (2 v), in v**2"
    lines += table("ODD_GAMMALN", meaning, {"float32": odd[:7], "float64": odd})
    return HEADER.replace("fit_polynomials", Path(__file__).stem) + "\n".join(
        [*lines, "# fmt: on\n"]
    )


if __name__ == "__main__":
    MODULE.write_text(source())
