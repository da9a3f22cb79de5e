"""Judging a device's outcome against the reference's."""

from enum import Enum
from itertools import islice

import numpy as np

from fuzzing.cases import outcome
from fuzzing.rounding import ULPS, other_rounding
from tensorplay.graph.dtypes import as_array

# The most runs with other rounding. Of 10⁵ elements whose errors are amplified, a few are likely to
# be moved little by all of the first runs, so more are made before an error counts as a mismatch.
_TRIALS = 48
_TRIALS_BEFORE_A_MISMATCH = 480
# How many times their largest change an error may be.
_MARGIN = 2


class Verdict(Enum):
    # Every float is within `ULPS` of the reference's, and all else is equal.
    AGREED = "agreed"
    # Some are further, but no further than other rounding moves the reference's own.
    WITHIN_ROUNDING = "within rounding"
    # Some differ outright, and other rounding changes those very ones outright too.
    DISCARDED = "discarded"


class MismatchError(AssertionError):
    """A device is wrong."""


def judge(case, actual):
    """The verdict on an outcome. It raises for a difference that rounding does not explain."""
    return verdict_on(actual, outcome(case, "reference"), _trials(case))


def verdict_on(actual, expected, trials):
    """`judge`, given the reference's outcome and its outcomes with other rounding."""
    if _are_alike(actual, expected):
        return _by_values(actual, expected, trials)
    trials = list(islice(trials, _TRIALS))
    if not any(_are_alike(actual, trial) for trial in trials):
        raise MismatchError(f"got {_described(actual)}, not {_described(expected)}")
    # A run that raises assigns nothing, so only the runs before it can be compared.
    count = next(i for i in range(len(actual)) if not _are_alike([actual[i]], [expected[i]]))
    _by_values(actual[:count], expected[:count], (trial[:count] for trial in trials))
    return Verdict.DISCARDED


def _by_values(actual, expected, trials):
    pairs = zip(_arrays(actual), _arrays(expected), strict=True)
    errors = [_distance(a, e) for a, e in pairs]
    open_ = [error > _tolerance(e) for error, e in zip(errors, _arrays(expected), strict=True)]
    if not _any(open_):
        return Verdict.AGREED
    is_outright = any(map(_is_outright, errors, open_, _arrays(expected)))
    # An infinite allowance excuses any error, and so cannot show that one is small.
    unbounded = [mask.copy() for mask in open_]
    for count, trial in enumerate(trials, start=1):
        if not _are_alike(trial, expected):
            continue
        for i, (t, e) in enumerate(zip(_arrays(trial), _arrays(expected), strict=True)):
            allowed = _tolerance(e) + _allowance(t, e)
            open_[i] &= errors[i] > allowed
            unbounded[i] &= (errors[i] > allowed) | np.isinf(allowed)
        if not _any(open_ if is_outright else unbounded):
            return Verdict.DISCARDED if is_outright else Verdict.WITHIN_ROUNDING
        if count >= _TRIALS and not _any(open_):
            break
    if not _any(open_):
        return Verdict.DISCARDED
    position = next(i for i, mask in enumerate(open_) if mask.any())
    mask, a, e = open_[position], _arrays(actual)[position], _arrays(expected)[position]
    raise MismatchError(
        f"result {position} ({e.dtype}) has {a[mask][:4]} for {e[mask][:4]} "
        f"at {np.flatnonzero(mask)[:4]}; {mask.sum()} of {mask.size} differ"
    )


def require_same_bits(first, second):
    """Where buffers lie, and what they held before, must change nothing."""
    if not _are_alike(first, second) or _any(map(_differ, _arrays(first), _arrays(second))):
        raise MismatchError("the results depend on where the buffers lie, or on the threads")


def _differ(a, b):
    """Only a NaN's bits are left open; the sign of a zero counts."""
    is_same = (a == b) & (np.signbit(a) == np.signbit(b))
    return ~(is_same | (np.isnan(a) & np.isnan(b)))


def _any(masks):
    return any(mask.any() for mask in masks)


def _trials(case):
    rng = np.random.default_rng(case.seed)
    for number in range(_TRIALS_BEFORE_A_MISMATCH):
        # Leaving some nodes alone keeps ties and exact cancellations that a device may keep too.
        share = 0 if number == 3 else (1, 1, 0.5, 0.2)[number % 4]
        is_unfused, cancels, keeps_ties = number % 3 == 0, number % 8 == 3, number % 5 == 4
        with other_rounding(rng, share, is_unfused, cancels, keeps_ties):
            trial = outcome(case, "reference")
        yield trial


def _described(runs):
    """Of two errors in one run, a device may meet either first."""
    return [[(a.shape, a.dtype) for a in run] if isinstance(run, list) else "error" for run in runs]


def _are_alike(first, second):
    return _described(first) == _described(second)


def _arrays(runs):
    """Every result, flat, with a complex number as two, and a 16-bit float as float32."""
    arrays = [as_array(array).reshape(-1) for run in runs if isinstance(run, list) for array in run]
    return [a.view(a.real.dtype) for a in arrays]


def _distance(a, b):
    """Infinite between unequal values that are not both finite floats."""
    if a.dtype.kind != "f":
        return np.where(a == b, 0, np.inf)
    with np.errstate(all="ignore"):
        gap = abs(a.astype("float64") - b)
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(is_same, 0, np.where(np.isnan(gap), np.inf, gap))


def _tolerance(expected):
    if expected.dtype.kind != "f":
        return 0
    size = np.where(np.isfinite(expected), abs(expected), 0)
    return ULPS * np.spacing(np.minimum(size, np.finfo(size.dtype).max / 2))


def _allowance(trial, expected):
    with np.errstate(over="ignore"):
        return _MARGIN * _distance(trial, expected)


def _is_outright(error, mask, expected):
    """Whether half of the digits are wrong, beside the largest value of the result."""
    if expected.dtype.kind != "f":
        return mask.any()
    scale = abs(expected[np.isfinite(expected)]).max(initial=0)
    return (error[mask] > np.sqrt(np.finfo(expected.dtype).eps) * max(scale, 1)).any()
