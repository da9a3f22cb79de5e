"""A Bayesian linear regression, sampled by nutpie and checked against its exact posterior.

The sampler needs a Python function that gives the log density and its gradient. The prior is
conjugate, so the posterior is also known in closed form.
"""

import argparse

import numpy as np
import nutpie
import scipy.stats
from nutpie.compiled_pyfunc import from_pyfunc

import tensorplay as tp

WEIGHTS, NOISE = np.array([1.0, -2.0, 0.5]), 0.7
# The variance's inverse gamma prior, and the weights' prior deviation in units of the noise.
SHAPE, SCALE, SPREAD = 3.0, 2.0, 5.0


def data(count=40):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(count, len(WEIGHTS)))
    return features, features @ WEIGHTS + NOISE * rng.normal(size=count)


def log_density(point, features, targets):
    """Of the weights and the logarithm of the variance, which is the Jacobian's term too."""
    weights, log_variance = point[:-1], point[-1]
    noise = tp.exp(log_variance / 2)
    prior = tp.stats.invgamma.logpdf(noise**2, SHAPE, scale=SCALE) + log_variance
    prior += tp.sum(tp.stats.norm.logpdf(weights, 0, SPREAD * noise))
    return prior + tp.sum(tp.stats.norm.logpdf(targets, features @ weights, noise))


def exact_posterior(features, targets):
    """The marginal distribution of each weight, and last that of the variance."""
    covariance = np.linalg.inv(features.T @ features + np.eye(features.shape[1]) / SPREAD**2)
    mean = covariance @ features.T @ targets
    shape, scale = SHAPE + len(targets) / 2, SCALE + targets @ (targets - features @ mean) / 2
    widths = np.sqrt(scale / shape * np.diag(covariance))
    weights = [scipy.stats.t(2 * shape, *pair) for pair in zip(mean, widths, strict=True)]
    return [*weights, scipy.stats.invgamma(shape, scale=scale)]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000, help="for each of two chains")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)
    (features, targets), size = data(), len(WEIGHTS) + 1

    def make_log_density():
        """Chains run in threads, so each gets a compiled function of its own."""
        return tp.value_and_grad(lambda x: log_density(x, features, targets), device=options.device)

    def make_record(*_):
        return lambda point: {"parameters": np.append(point[:-1], np.exp(point[-1]))}

    model = from_pyfunc(
        size, make_log_density, make_record, [np.dtype(float)], [(size,)], ["parameters"]
    )
    trace = nutpie.sample(model, draws=options.draws, chains=2, seed=0, progress_bar=False)
    draws = np.asarray(trace.posterior["parameters"]).reshape(-1, size)
    for sample, exact in zip(draws.T, exact_posterior(features, targets), strict=True):
        sampled = f"{sample.mean():6.3f} +- {sample.std():.3f}"
        print(f"sampled {sampled}, exact {exact.mean():6.3f} +- {exact.std():.3f}")
    return draws


if __name__ == "__main__":
    main()
