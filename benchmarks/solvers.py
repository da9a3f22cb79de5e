"""A fit's gradient through `tp.solvers.ode`, beside diffrax's at equal measured accuracy.

Each contender gets the loosest tolerance at which its loss and gradient are within `--accuracy` of
SciPy's, and stay so at all tighter ones. It exits with 1 if a target is missed.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import scipy.integrate
from measuring import medians

import tensorplay as tp

TARGET = 10
TOLERANCES = 10 ** -np.arange(3, 10.1, 0.25)


def lotka_volterra(y, p):
    return [p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]]


def robertson(y, k):
    slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return [back - slow, slow - fast - back, fast]


@dataclass(frozen=True)
class Problem:
    slopes: Callable
    y0: np.ndarray
    times: np.ndarray
    rates: np.ndarray
    # atol over rtol.
    smallest: float
    method: str
    # diffrax's solvers. The first is the one that its manual recommends.
    solvers: tuple[str, ...]


PROBLEMS = {
    "lotka_volterra": Problem(
        lotka_volterra,
        np.ones(2),
        np.linspace(0, 10, 21),
        np.array([1.5, 1, 3, 1]),
        1e-3,
        "explicit",
        ("Tsit5", "Dopri8"),
    ),
    "robertson": Problem(
        robertson,
        np.array([1.0, 0, 0]),
        np.append(0, np.logspace(-3, 5, 20)),
        np.array([0.04, 3e7, 1e4]),
        1e-5,
        "stiff",
        ("Kvaerno5",),
    ),
}


def by_scipy(problem, rates):
    """y at the times, and its derivatives in the rates' logarithms, by forward sensitivities."""
    size, step = len(problem.y0), 1e-30

    def slopes(joined, _):
        y, *tangents = joined.reshape(-1, size)
        moved = [
            np.imag(problem.slopes(y + 1j * step * tangent, rates + 1j * step * change)) / step
            for tangent, change in zip(tangents, np.diag(rates), strict=True)
        ]
        return np.ravel([problem.slopes(y, rates), *moved])

    start = np.append(problem.y0, np.zeros(size * len(rates)))
    found = scipy.integrate.odeint(
        slopes, start, problem.times, rtol=1e-12, atol=1e-17, mxstep=10**6
    )
    found = found.reshape(len(problem.times), -1, size)
    return found[:, 0], found[:, 1:]


def misfit(ys, data):
    return (((ys - data) / data.max(axis=0)) ** 2).sum()


def with_tensorplay(problem, data):
    def loss(logs, rtol):
        rates = tp.exp(logs)
        ys = tp.solvers.ode(
            lambda t, y: problem.slopes(y, rates),
            problem.y0,
            problem.times,
            method=problem.method,
            rtol=rtol,
            atol=rtol * problem.smallest,
        )
        return misfit(ys, data)

    return tp.value_and_grad(loss)


def with_diffrax(problem, data, solver, is_forward):
    def loss(logs, rtol):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, rates: jnp.stack(problem.slopes(y, rates))),
            getattr(diffrax, solver)(),
            problem.times[0],
            problem.times[-1],
            None,
            jnp.asarray(problem.y0),
            jnp.exp(logs),
            saveat=diffrax.SaveAt(ts=problem.times),
            stepsize_controller=diffrax.PIDController(rtol=rtol, atol=rtol * problem.smallest),
            adjoint=diffrax.ForwardMode() if is_forward else diffrax.RecursiveCheckpointAdjoint(),
            throw=False,
        )
        return misfit(solution.ys, data)

    def forward(logs, rtol):
        return jax.jacfwd(lambda logs: (loss(logs, rtol),) * 2, has_aux=True)(logs)[::-1]

    compiled = jax.jit(forward if is_forward else jax.value_and_grad(loss))
    return lambda *arguments: [np.asarray(x) for x in compiled(*arguments)]


def calibrated(function, logs, exact, accuracy):
    """The tolerance, and the error at it: the loss's or the gradient's, whichever is larger."""
    chosen = None
    for rtol in map(np.array, TOLERANCES[::-1]):
        pairs = zip(function(logs, rtol), exact, strict=True)
        error = np.max([np.abs(found - x).max() / np.abs(x).max() for found, x in pairs])
        if error <= accuracy:
            chosen = rtol, error
        elif chosen:
            break
    return chosen or sys.exit("no tolerance reaches that accuracy")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem", choices=PROBLEMS)
    parser.add_argument("--accuracy", type=float, default=1e-6)
    options = parser.parse_args()
    os.environ["TENSORPLAY_CACHE"] = ""
    jax.config.update("jax_enable_x64", True)

    problem = PROBLEMS[options.problem]
    data, _ = by_scipy(problem, problem.rates)
    logs = np.log(problem.rates) + 0.1 * (-1) ** np.arange(len(problem.rates))
    ys, tangents = by_scipy(problem, np.exp(logs))
    weights = 2 * (ys - data) / data.max(axis=0) ** 2
    exact = misfit(ys, data), np.einsum("ty,try->r", weights, tangents)

    contenders = {"tensorplay": with_tensorplay(problem, data)}
    for solver in problem.solvers:
        contenders[f"{solver}, reverse"] = with_diffrax(problem, data, solver, False)
        contenders[f"{solver}, forward"] = with_diffrax(problem, data, solver, True)
    firsts, settings, calls = [], [], []
    for function in contenders.values():
        start = time.perf_counter()
        function(logs, np.array(1e-6))
        firsts.append(time.perf_counter() - start)
        settings.append(calibrated(function, logs, exact, options.accuracy))
        calls.append(lambda function=function, rtol=settings[-1][0]: function(logs, rtol))
    times = medians(calls, 2, 30)

    print(f"{'':18} {'rtol':>8} {'error':>8} {'time':>10} {'over ours':>9} {'first result':>12}")
    for name, (rtol, error), took, first in zip(contenders, settings, times, firsts, strict=True):
        figures = f"{took * 1e6:7.0f} us {took / times[0]:9.1f} {first:10.2f} s"
        print(f"{name:18} {rtol:8.1e} {error:8.1e} {figures}")
    return min(times[1:]) < TARGET * times[0] or firsts[0] > min(firsts[1:])


if __name__ == "__main__":
    sys.exit(main())
