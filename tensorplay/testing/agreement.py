"""Whether a device's result is NumPy's, apart from rounding."""

import numpy as np

from tensorplay.graph.dtypes import Array


class MismatchError(Exception):
    """A device's result is wrong."""


def require_close(actual: Array, expected: Array, label: str, ulps: float = 128) -> float:
    """The largest error, in units of the last place of the largest element. Over `ulps` it raises.

    Integers, infinities and NaN must match exactly.
    """
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise MismatchError(
            f"{label} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
        )
    errors = np.where((actual == expected) | (np.isnan(actual) & np.isnan(expected)), 0, np.inf)
    if expected.dtype.kind in "fc":
        are_finite, limits = np.isfinite(actual) & np.isfinite(expected), np.finfo(expected.dtype)
        unit = max(np.abs(expected[are_finite]).max(initial=0) * limits.eps, limits.tiny)
        with np.errstate(over="ignore"):
            errors[are_finite] = np.abs(actual[are_finite] - expected[are_finite]) / unit
    if wrong := np.count_nonzero(errors > ulps):
        worst = np.unravel_index(errors.argmax(), errors.shape)
        raise MismatchError(
            f"{label} has {actual[worst]!s} for {expected[worst]!s} at {list(map(int, worst))}; "
            f"{wrong:,} of {errors.size:,} elements are wrong"
        )
    return float(errors.max(initial=0))
