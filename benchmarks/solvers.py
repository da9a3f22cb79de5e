"""A fit's gradient through `tp.solvers.ode`, beside diffrax's at equal measured accuracy.

Each contender gets the loosest tolerance at which its loss and gradient are within `--accuracy` of
SciPy's, and stay so at the next three. It exits with 1 if a target is missed, or if
any of diffrax's modes is the fastest.
"""

import argparse
import itertools
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import scipy.integrate
from measuring import median_seconds, seconds
from results import add_save_option, save

import tensorplay as tp

TOLERANCES = 10 ** -np.arange(3, 12.1, 0.25)
STEP = 1e-30
WIDTHS = (4, 64, 64, 4)


def lotka_volterra(xp, y, p):
    return xp.stack([p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]])


def robertson(xp, y, k):
    slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return xp.stack([back - slow, slow - fast - back, fast])


def fisher(xp, y, p):
    """Diffusion and logistic growth on a ring."""
    curvature = (xp.roll(y, 1) - 2 * y + xp.roll(y, -1)) * y.shape[0] ** 2
    return p[0] * curvature + p[1] * y * (1 - y)


def network(xp, y, weights):
    first, second, third = weights
    return xp.tanh(xp.tanh(y @ first) @ second) @ third


def layers(xp, x):
    weights = []
    for rows, columns in itertools.pairwise(WIDTHS):
        weights.append(xp.reshape(x[: rows * columns], (rows, columns)) / rows**0.5)
        x = x[rows * columns :]
    return weights


@dataclass(frozen=True)
class Problem:
    slopes: Callable
    y0: np.ndarray
    times: np.ndarray
    # The values of the fitted vector that give the data.
    truth: np.ndarray
    # diffrax's solvers. The first is the one that its manual recommends.
    solvers: tuple[str, ...] = ("Tsit5", "Dopri8")
    method: str = "explicit"
    # atol over rtol.
    smallest: float = 1e-3
    # From the fitted vector to what `slopes` takes.
    parameters: Callable = lambda xp, logs: xp.exp(logs)
    # How many times as fast as diffrax's reverse mode, its default, we mean to be.
    target: float = 1

    @property
    def has_few_parameters(self):
        return len(self.truth) < 10


FISHER = Problem(
    fisher,
    np.exp(-100 * (np.arange(200) / 200 - 0.5) ** 2),
    np.linspace(0, 2, 11),
    np.log([0.01, 3]),
)
PROBLEMS = {
    "lotka_volterra": Problem(
        lotka_volterra, np.ones(2), np.linspace(0, 10, 21), np.log([1.5, 1, 3, 1]), target=10
    ),
    "robertson": Problem(
        robertson,
        np.array([1.0, 0, 0]),
        np.append(0, np.logspace(-3, 5, 20)),
        np.log([0.04, 3e7, 1e4]),
        solvers=("Kvaerno5",),
        method="stiff",
        smallest=1e-5,
        target=10,
    ),
    "fisher": FISHER,
    "fisher_stiff": replace(FISHER, solvers=("Kvaerno5",), method="stiff"),
    "network": Problem(
        network,
        np.ones(4),
        np.linspace(0, 5, 21),
        np.random.default_rng(0).normal(size=np.dot(WIDTHS[1:], WIDTHS[:-1])),
        parameters=layers,
    ),
}


def by_scipy(problem, x):
    """y at the times, and its derivative along `x.imag / STEP`, by a complex step."""
    parameters = problem.parameters(np, x)
    scales = np.repeat([1, STEP], len(problem.y0))

    def slopes(parts, _):
        real, imaginary = (parts * scales).reshape(2, -1)
        slope = problem.slopes(np, real + 1j * imaginary, parameters)
        return np.append(slope.real, slope.imag) / scales

    start = np.append(problem.y0, 0 * problem.y0)
    found = scipy.integrate.odeint(
        slopes, start, problem.times, rtol=1e-12, atol=1e-14 * problem.smallest, mxstep=10**6
    )
    return np.split(found, 2, axis=1)


def exactly(problem, x, data, directions):
    """The loss, and its derivative along each direction."""
    slopes = []
    for direction in directions:
        ys, tangents = by_scipy(problem, x + 1j * STEP * direction)
        slopes.append(misfit(ys + 1j * STEP * tangents, data).imag / STEP)
    return misfit(ys, data), np.array(slopes)


def misfit(ys, data):
    return (((ys - data) / np.abs(data).max(axis=0)) ** 2).sum()


def with_tensorplay(problem, data):
    def loss(x, rtol):
        parameters = problem.parameters(tp, x)
        ys = tp.solvers.ode(
            lambda t, y: problem.slopes(tp, y, parameters),
            problem.y0,
            problem.times,
            method=problem.method,
            rtol=rtol,
            atol=rtol * problem.smallest,
        )
        return misfit(ys, data)

    return tp.value_and_grad(loss)


def with_diffrax(problem, data, solver, is_forward):
    def loss(x, rtol):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, parameters: problem.slopes(jnp, y, parameters)),
            getattr(diffrax, solver)(),
            problem.times[0],
            problem.times[-1],
            None,
            jnp.asarray(problem.y0),
            problem.parameters(jnp, x),
            saveat=diffrax.SaveAt(ts=problem.times),
            stepsize_controller=diffrax.PIDController(rtol=rtol, atol=rtol * problem.smallest),
            adjoint=diffrax.ForwardMode() if is_forward else diffrax.RecursiveCheckpointAdjoint(),
            throw=False,
        )
        return misfit(solution.ys, data)

    def forward(x, rtol):
        return jax.jacfwd(lambda x: (loss(x, rtol),) * 2, has_aux=True)(x)[::-1]

    compiled = jax.jit(forward if is_forward else jax.value_and_grad(loss))
    return lambda *arguments: [np.asarray(x) for x in compiled(*arguments)]


def calibrated(error_at, accuracy):
    """The loosest tolerance that is accurate enough, as the next three are."""
    passed = []
    for rtol in map(np.array, TOLERANCES):
        passed = [*passed, rtol] if error_at(rtol) <= accuracy else []
        if len(passed) == 4:
            return passed[0]
    return sys.exit("no tolerance reaches that accuracy")


def contenders_for(problem, data):
    contenders = {"tensorplay": with_tensorplay(problem, data)}
    for solver in problem.solvers:
        contenders[f"{solver}, reverse"] = with_diffrax(problem, data, solver, False)
        if problem.has_few_parameters:
            contenders[f"{solver}, forward"] = with_diffrax(problem, data, solver, True)
    return contenders


def prepared(problem, accuracy, given_rtol):
    """For each contender: its name, first call's seconds, tolerance, error and a call to time."""
    count = len(problem.truth)
    data, _ = by_scipy(problem, problem.truth)
    x = problem.truth + 0.1 * (-1) ** np.arange(count)
    directions = np.random.default_rng(1).normal(size=(4, count))
    if problem.has_few_parameters:
        directions = np.eye(count)
    exact = exactly(problem, x, data, directions)

    def error(function, rtol):
        loss, gradient = function(x, rtol)
        pairs = zip((loss, directions @ gradient), exact, strict=True)
        return np.max([np.abs(found - true).max() / np.abs(true).max() for found, true in pairs])

    for name, function in contenders_for(problem, data).items():
        first = seconds(partial(function, x, np.array(1e-6)))
        rtol = np.array(given_rtol or calibrated(partial(error, function), accuracy))
        yield name, first, rtol, error(function, rtol), partial(function, x, rtol)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem", choices=PROBLEMS)
    parser.add_argument("--accuracy", type=float, default=1e-6)
    parser.add_argument("--rtol", type=float, help="one tolerance for all, in place of the search")
    add_save_option(parser)
    options = parser.parse_args()
    os.environ["TENSORPLAY_CACHE"] = ""
    jax.config.update("jax_enable_x64", True)

    problem = PROBLEMS[options.problem]
    rows = list(prepared(problem, options.accuracy, options.rtol))
    # A fit repeats one call, so each is timed in bursts. They take turns, to share any drift.
    times = np.median([[median_seconds(call, fewest=1) for *_, call in rows] for _ in range(3)], 0)
    print(f"{'':18} {'rtol':>8} {'error':>8} {'time':>12} {'over ours':>9} {'first result':>12}")
    for (name, first, rtol, error, _), took in zip(rows, times, strict=True):
        figures = f"{took * 1e3:9.3f} ms {took / times[0]:9.1f} {first:10.2f} s"
        print(f"{name:18} {rtol:8.1e} {error:8.1e} {figures}")
    save(options.save, "ode", options.problem, min(times[1:]) / times[0])
    reverse = [took for (name, *_), took in zip(rows, times, strict=True) if "reverse" in name]
    return bool(min(reverse) < problem.target * times[0] or min(times) < times[0])


if __name__ == "__main__":
    sys.exit(main())
