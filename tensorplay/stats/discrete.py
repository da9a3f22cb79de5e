"""Distributions of counts."""

from __future__ import annotations

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.special.entropy import xlog1py
from tensorplay.special.incomplete import beta_tails, gamma_tails
from tensorplay.special.stirling import log_binomial, log_choose, log_poisson, log_rising
from tensorplay.special.tails import Tails
from tensorplay.stats.families import Discrete, Law, Mass, Power, counted


@Discrete
def bernoulli(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Law:
    """Bernoulli's distribution: 1 for a success, and 0 for a failure.

    Parameters
    ----------
    k
        The counts.
    p
        The chance of a success.
    loc
        Added to every count.
    """
    points, k, (p,) = counted(k, loc, p)
    return Law(
        points.between(0, 1),
        _is_chance(p),
        lambda: ops.where(k == 1, ops.log(p), ops.log1p(-p)),
        lambda: Tails.from_value(p < 0.5, ops.where(p < 0.5, p, 1 - p)),
        lambda: Power(ops.where(k == 1, p, 1 - p), 1, ops.filled_like(p, 0)),
    )


@Discrete
def binom(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Law:
    """The binomial distribution of the number of successes.

    Parameters
    ----------
    k
        The counts.
    n
        The number of trials.
    p
        The chance of a success.
    loc
        Added to every count.
    """
    points, k, (n, p) = counted(k, loc, n, p)
    return Law(
        points.between(0, n),
        is_count(n) & _is_chance(p),
        lambda: log_binomial(k, n - k, p, 1 - p, log_choose(k, n - k)),
        lambda: beta_tails(k + 1, n - k, p, 1 - p).mirrored(),
        lambda: _binomial_power(k, n - k, p),
    )


@Mass
def betabinom(k: ArrayLike, n: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0) -> Law:
    """The binomial distribution whose chance of a success is a beta variable.

    Parameters
    ----------
    k
        The counts.
    n
        The number of trials.
    a, b
        The shapes of that variable, which are positive.
    loc
        Added to every count.
    """
    points, k, (n, a, b) = counted(k, loc, n, a, b)
    return Law(
        points.between(0, n),
        is_count(n) & (a > 0) & (b > 0),
        lambda: (
            log_choose(k, n - k) + log_rising(a, k) + log_rising(b, n - k) - log_rising(a + b, n)
        ),
    )


@Discrete
def nbinom(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Law:
    """The negative binomial distribution of the failures before the n-th success.

    Parameters
    ----------
    k
        The counts.
    n
        Positive, and not necessarily whole.
    p
        The chance of a success, which is positive.
    loc
        Added to every count.
    """
    points, k, (n, p) = counted(k, loc, n, p)
    return Law(
        points,
        (n > 0) & (p > 0) & (p <= 1),
        lambda: log_binomial(n, k, p, 1 - p, log_choose(n, k)) - ops.log1p(k / n),
        lambda: beta_tails(n, k + 1, p, 1 - p),
        lambda: Power(1 - p, k, n * ops.log(p) + log_choose(n, k) - ops.log1p(k / n)),
    )


@Discrete
def geom(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Law:
    """The geometric distribution of the trials up to and with the first success.

    Parameters
    ----------
    k
        The counts.
    p
        The chance of a success, which is positive.
    loc
        Added to every count.
    """
    points, k, (p,) = counted(k, loc, p)
    return Law(
        points.between(1),
        (p > 0) & (p <= 1),
        lambda: xlog1py(k - 1, -p) + ops.log(p),
        lambda: _all_fail(k, p).mirrored(),
        lambda: Power(1 - p, k - 1, ops.log(p)),
    )


@Discrete
def poisson(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Law:
    """Poisson's distribution.

    Parameters
    ----------
    k
        The counts.
    mu
        The mean, which is not negative.
    loc
        Added to every count.
    """
    points, k, (mu,) = counted(k, loc, mu)
    return Law(
        points,
        mu >= 0,
        lambda: log_poisson(k, mu),
        lambda: gamma_tails(k + 1, mu).mirrored(),
        lambda: Power(mu, k, -mu - ops.gammaln(k + 1)),
    )


def is_count(n: Tensor) -> Tensor:
    """Whether n is whole, and not negative."""
    return (n >= 0) & (n == ops.floor(n))


def _binomial_power(successes: Tensor, failures: Tensor, p: Tensor) -> Power:
    pairs = [(p, 1 - p), (successes, failures), (failures, successes)]
    rare, own, other = (ops.where(p < 0.5, *pair) for pair in pairs)
    return Power(rare, own, log_choose(successes, failures) + other * ops.log1p(-rare))


def _all_fail(trials: Tensor, p: Tensor) -> Tails:
    """A lower side of `(1 - p) ** trials`, whose logarithm has lost the slopes at 1."""
    log = trials * ops.log1p(-p)
    return Tails.from_log(log, ops.where(p == 1, (1 - p) ** trials, ops.exp(log)))


def _is_chance(p: Tensor) -> Tensor:
    return (p >= 0) & (p <= 1)
