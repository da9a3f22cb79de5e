"""Probability distributions, with the names and parameters of `scipy.stats`.

Outside the support a log density is -inf with gradient 0. Invalid parameters give NaN.

>>> import tensorplay as tp
>>> x = tp.constant([1.0, -1.0])
>>> tp.Session().run(tp.stats.expon.logpdf(x)).tolist()
[-1.0, -inf]
"""

from tensorplay.stats.discrete import bernoulli, betabinom, binom, geom, nbinom, poisson
from tensorplay.stats.elementary import (
    cauchy,
    expon,
    gumbel_r,
    halfcauchy,
    laplace,
    logistic,
    pareto,
    uniform,
    weibull_min,
)
from tensorplay.stats.gamma_family import beta, chi2, f, gamma, invgamma, t
from tensorplay.stats.multivariate import dirichlet, multinomial, multivariate_normal
from tensorplay.stats.normal import halfnorm, lognorm, norm, skewnorm, truncnorm, vonmises

__all__ = [
    "bernoulli", "beta", "betabinom", "binom", "cauchy", "chi2", "dirichlet", "expon", "f", "gamma",
    "geom", "gumbel_r", "halfcauchy", "halfnorm", "invgamma", "laplace", "logistic", "lognorm",
    "multinomial", "multivariate_normal", "nbinom", "norm", "pareto", "poisson", "skewnorm", "t",
    "truncnorm", "uniform", "vonmises", "weibull_min",
]  # fmt: skip
