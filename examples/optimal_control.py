"""Steering Van der Pol's oscillator to rest with a bounded force, by SciPy's `trust-constr`.

The states and the forces at all times are the unknowns, and each step of the dynamics is a
constraint (multiple shooting). SciPy gets the constraints' Jacobian and both Hessians as sparse
matrices, whose patterns come from the graph.
"""

import argparse

import numpy as np
import scipy.optimize

import tensorplay as tp

START, DURATION, LARGEST_FORCE = np.array([1.0, 0.0]), 5.0, 0.75


def slope(state, force):
    position, velocity = state[..., 0], state[..., 1]
    return tp.stack([velocity, (1 - position**2) * velocity - position + force], axis=-1)


def defects(unknowns):
    """How far each state is from where the midpoint rule takes the one before it."""
    rows = unknowns.reshape(-1, 3)
    forces, states, step = rows[:, 0], rows[:, 1:], DURATION / len(rows)
    before = tp.concat([START[None], states[:-1]])
    middle = before + step / 2 * slope(before, forces)
    return tp.ravel(before + step * slope(middle, forces) - states)


def cost(unknowns):
    """The integral of the squares of the force, the position and the velocity."""
    return 3 * DURATION * tp.mean(unknowns**2)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)

    def compiled(function):
        return tp.jit(function, device=options.device)

    dynamics = scipy.optimize.NonlinearConstraint(
        compiled(defects),
        0,
        0,
        jac=compiled(lambda z: tp.sparse.jacobian(defects(z), z)),
        hess=compiled(lambda z, multipliers: tp.sparse.hessian(multipliers @ defects(z), z)),
    )
    limits = np.tile([LARGEST_FORCE, np.inf, np.inf], options.steps)
    found = scipy.optimize.minimize(
        tp.value_and_grad(cost, device=options.device),
        np.zeros(3 * options.steps),
        jac=True,
        hess=compiled(lambda z: tp.sparse.hessian(cost(z), z)),
        bounds=scipy.optimize.Bounds(-limits, limits),
        constraints=dynamics,
        method="trust-constr",
        options={"gtol": 1e-10, "barrier_tol": 1e-10},
    )
    jacobian = dynamics.jac(found.x)
    print(f"cost {found.fun:.6f} after {found.nit} iterations")
    print(f"the Jacobian of shape {jacobian.shape} has {jacobian.nnz} entries")
    return found.x[::3], found.fun


if __name__ == "__main__":
    main()
