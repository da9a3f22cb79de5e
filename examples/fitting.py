"""The rates of a predator and its prey, fitted to noisy counts by SciPy's Newton method.

The equations are solved inside a `scan`. SciPy gets exact gradients and Hessian-vector products.
"""

import argparse

import numpy as np
import scipy.optimize

import tensorplay as tp

RATES = np.array([1.1, 0.4, 0.1, 0.4])
START, STEP = np.array([10.0, 5.0]), 0.05


def trajectory(rates, steps):
    """Lotka and Volterra's equations, by the classical Runge-Kutta method."""
    birth, predation, growth, death = rates

    def slope(state):
        prey, predators = state
        return state * tp.stack([birth - predation * predators, growth * prey - death])

    def advance(state, _):
        first = slope(state)
        second = slope(state + STEP / 2 * first)
        third = slope(state + STEP / 2 * second)
        fourth = slope(state + STEP * third)
        return state + STEP / 6 * (first + 2 * second + 2 * third + fourth), state

    return tp.scan(advance, START, length=steps)[1]


def misfit(log_rates, counts):
    """On a logarithmic scale, on which the rates stay positive and the noise is even."""
    return tp.mean(tp.log(trajectory(tp.exp(log_rates), len(counts)) / counts) ** 2)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)

    with tp.Graph(), tp.Session(device=options.device) as session:
        truth = session.run(trajectory(tp.constant(RATES), options.steps))
        counts = truth * np.exp(np.random.default_rng(0).normal(0, 0.05, truth.shape))
        point, direction = (tp.placeholder("float64", (4,)) for _ in range(2))
        product = session.compile(
            tp.hvp(misfit(point, counts), point, direction), [point, direction]
        )
        fit = scipy.optimize.minimize(
            tp.value_and_grad(misfit, device=options.device),
            np.log([0.8, 0.3, 0.15, 0.5]),
            args=(counts,),
            jac=True,
            hessp=lambda x, v, _: product(x, v),
            method="trust-ncg",
        )
    print(f"fitted {np.exp(fit.x).round(3)} in {fit.nit} iterations; the truth is {RATES}")
    return np.exp(fit.x)


if __name__ == "__main__":
    main()
