"""Whether two results are the same, apart from rounding."""

import numpy as np

from tensorplay.graph.dtypes import FLOAT64, Array, is_half, is_inexact

# A 16-bit float is rounded once, from float32. With 128 units, a bfloat16 of 0 would pass for any.
_HALF_ULPS = 4


class MismatchError(AssertionError):
    """A result is wrong."""


def largest_finite(x: Array) -> float:
    """The largest finite magnitude. As the scale of errors, an infinite one would excuse any."""
    return float(np.abs(x[np.isfinite(x)]).max(initial=0))


def require_close(
    actual: Array, expected: Array, label: str, ulps: float = 128, scale: float = 0
) -> float:
    """Return the largest error, or raise if it is over `ulps`.

    Errors are in units of the last place of the largest expected element, or of `scale` if that is
    larger. Integers, infinities and NaN must match exactly.
    """
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise MismatchError(
            f"{label}: {actual.dtype}{actual.shape} against {expected.dtype}{expected.shape}"
        )
    errors = np.where((actual == expected) | (np.isnan(actual) & np.isnan(expected)), 0, np.inf)
    if is_inexact(expected.dtype):
        are_finite = np.isfinite(actual) & np.isfinite(expected)
        limits = np.finfo(expected.dtype)
        # A GPU may flush subnormal numbers to 0.
        unit = max(max(largest_finite(expected), scale) * float(limits.eps), float(limits.tiny))
        with np.errstate(over="ignore"):
            distances = np.abs(actual[are_finite] - expected[are_finite]).astype(FLOAT64)
            errors[are_finite] = distances / unit
    allowed = min(ulps, _HALF_ULPS) if is_half(expected.dtype) else ulps
    if wrong := np.count_nonzero(errors > allowed):
        worst = np.unravel_index(errors.argmax(), errors.shape)
        raise MismatchError(
            f"{label}: {actual[worst]!s} against {expected[worst]!s}, at {list(map(int, worst))}; "
            f"{wrong:,} of {errors.size:,} elements are wrong"
        )
    return float(errors.max(initial=0))
