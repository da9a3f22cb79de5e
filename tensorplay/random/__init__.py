"""Random tensors.

Each call builds a stream of its own, which gives fresh values in each run and in each trip of a
loop. A gradient sees the draws of its forward pass. With the session's `seed`, the bits repeat, on
any device.
"""

from tensorplay.random.basic import bernoulli, categorical, integers, normal, permutation, uniform
from tensorplay.random.continuous import (
    beta,
    chisquare,
    dirichlet,
    exponential,
    gamma,
    loggamma,
    multivariate_normal,
    standard_t,
)
from tensorplay.random.discrete import choice, poisson

__all__ = [
    "bernoulli", "beta", "categorical", "chisquare", "choice", "dirichlet", "exponential", "gamma",
    "integers", "loggamma", "multivariate_normal", "normal", "permutation", "poisson", "standard_t",
    "uniform",
]  # fmt: skip
