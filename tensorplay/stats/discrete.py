"""Distributions of counts."""

from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.special.entropy import xlog1py
from tensorplay.special.incomplete import beta_tails, gamma_tails
from tensorplay.special.series import Operand
from tensorplay.special.stirling import log_binomial, log_choose, log_poisson, log_rising
from tensorplay.special.tails import Tails
from tensorplay.stats.families import Discrete, Law, Mass, counted


@Discrete
def bernoulli(k: Operand, p: Operand, loc: Operand = 0) -> Law:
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
    )


@Discrete
def binom(k: Operand, n: Operand, p: Operand, loc: Operand = 0) -> Law:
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
    )


@Mass
def betabinom(k: Operand, n: Operand, a: Operand, b: Operand, loc: Operand = 0) -> Law:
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
def nbinom(k: Operand, n: Operand, p: Operand, loc: Operand = 0) -> Law:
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
    )


@Discrete
def geom(k: Operand, p: Operand, loc: Operand = 0) -> Law:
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
        lambda: Tails.from_log(k * ops.log1p(-p)).mirrored(),
    )


@Discrete
def poisson(k: Operand, mu: Operand, loc: Operand = 0) -> Law:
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
        points, mu >= 0, lambda: log_poisson(k, mu), lambda: gamma_tails(k + 1, mu).mirrored()
    )


def is_count(n: Tensor) -> Tensor:
    """Whether n is whole, and not negative."""
    return (n >= 0) & (n == ops.floor(n))


def _is_chance(p: Tensor) -> Tensor:
    return (p >= 0) & (p <= 1)
