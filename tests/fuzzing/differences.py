"""Derivatives against finite differences. Otherwise a wrong rule would agree with itself."""

import math
from typing import NamedTuple

import numpy as np

import tensorplay as tp
from tensorplay.graph.dtypes import is_inexact

# The first suits most functions. A longer one escapes rounding, and a shorter one a nearby kink.
_STEPS = (1e-6, 1e-5, 1e-7)
_TOLERANCE = 1e-6
# How many times the differences' own disagreement an error must be, to be the derivative's.
_MARGIN = 100
_EPS = np.finfo("float64").eps


class Slope(NamedTuple):
    """How fast the sum of some terms changes, as the xs move along their directions."""

    terms: list
    xs: list
    directions: list
    value: tp.Tensor


class SlopeError(AssertionError):
    """A derivative is wrong."""


def random_slope(pool, ys):
    """The slope of a weighted sum of the ys, or of their gradient, in reverse or forward mode."""
    leaves = pool.some_floating_leaves()
    xs, terms = [x.tensor for x in leaves], _weighted(ys)
    if not (xs and terms):
        return None
    method = pool.name_among("add_n accumulate_n")
    if pool.chance(0.1):
        terms = _weighted(tp.gradients(terms, xs[:1], aggregation=method, unconnected="zero"))
    directions = [pool.leaf(x.shape, x.dtype).tensor for x in leaves]
    if pool.chance(0.25):
        parts = tp.jvp(terms, xs, directions)
    else:
        gradients = tp.gradients(terms, xs, aggregation=method, unconnected="zero")
        parts = [tp.real(tp.conj(g) * d) for g, d in zip(gradients, directions, strict=True)]
    return Slope(terms, xs, directions, tp.add_n([tp.sum(part) for part in parts]))


def _weighted(ys):
    """Unequal weights, so that a rule which only moves elements can be wrong."""
    terms = []
    for y in (y for y in ys if is_inexact(y.dtype)):
        weights = tp.reshape(tp.arange(math.prod(tp.shape(y))) % 7, tp.shape(y))
        finite = tp.where(tp.isfinite(y), y, 0)
        part = tp.real(finite * (1 - 2j)) if y.dtype.kind == "c" else finite
        terms.append(part * (weights.astype("float64") - 2.5))
    return terms


def is_confirmed(case, slope):
    """Whether finite differences confirm a device's slope for the first run of a case.

    It raises if they refute it. They do neither if the slope is not finite, or is too small to
    show beside rounding, or if they disagree with each other, as they do across a kink.
    """
    terms, xs, directions, _ = case.slope

    def on_reference(fetches, changes):
        # A new session draws the same random numbers.
        with tp.Session(case.graph, "reference", seed=case.seed) as session:
            return session.run(fetches, case.feeds[0] | changes)

    def terms_at(step):
        moved = {x: a + step * d for x, a, d in zip(xs, points, moves, strict=True)}
        return np.concatenate([each.ravel() for each in on_reference(terms, moved)])

    if not np.isfinite(slope):
        return False
    points, moves = on_reference([xs, directions], {})
    estimates = []
    for step in _STEPS:
        try:
            above, below = terms_at(step), terms_at(-step)
        except tp.TensorPlayError:  # A step may change an index, and take it out of range.
            return False
        with np.errstate(all="ignore"):
            rates = (above - below) / (2 * step)
            allowed = _TOLERANCE * np.linalg.norm(rates)
            noise = 16 * _EPS * (1 + np.linalg.norm(above)) / step
        if abs(rates.sum() - slope) <= allowed + noise:
            return bool(_MARGIN * (allowed + noise) < abs(slope))
        estimates.append(rates.sum())
    if abs(slope - estimates[0]) > _MARGIN * np.ptp(estimates) + noise:
        raise SlopeError(f"the slope is {slope}, but finite differences give {estimates}")
    return False
