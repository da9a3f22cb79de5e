"""Forward mode through a custom gradient that holds a `while_loop`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import Feeds, run

import tensorplay as tp

# Its rows sum to 1, so each loop below ends at once, or soon, for a gradient of ones.
MATRIX = np.array([[0.7, 0.2, 0.1], [0.2, 0.6, 0.2], [0.1, 0.2, 0.7]])
RIGHT, DIRECTION = np.array([1.0, -2, 0.5]), np.array([0.3, 1, -2])


def richardson(b):
    return tp.while_loop(
        lambda x: tp.max(tp.abs(b - MATRIX @ x)) > 1e-13, lambda x: x + b - MATRIX @ x, b
    )


def with_carried_error(b):
    def step(carry):
        residual = b - MATRIX @ carry[0]
        return carry[0] + residual, tp.linalg.norm(residual)

    return tp.while_loop(lambda carry: carry[1] > 1e-13, step, (0 * b, tp.linalg.norm(b)))[0]


def conjugate_gradients(b):
    def step(carry):
        x, r, p = carry
        distance = tp.vecdot(r, r) / tp.vecdot(p, MATRIX @ p)
        s = r - distance * (MATRIX @ p)
        return x + distance * p, s, s + tp.vecdot(s, s) / tp.vecdot(r, r) * p

    return tp.while_loop(lambda c: tp.linalg.norm(c[1]) > 1e-13, step, (0 * b, b, b))[0]


@tp.custom_gradient
def recursive(b):
    return conjugate_gradients(b), recursive


def with_rule(solve):
    return tp.custom_gradient(lambda b: (solve(b), solve))


@pytest.mark.parametrize("twist", [0, 1j])
@pytest.mark.parametrize("solve", [richardson, with_carried_error, conjugate_gradients, recursive])
def test_a_rule_that_solves_for_its_result(solve, twist):
    feeds, direction = Feeds(), DIRECTION + twist * RIGHT
    b = feeds(RIGHT + twist)
    (tangent,) = tp.jvp(with_rule(solve)(b * b), b, direction)
    found = run([tangent, *tp.jvp(tangent, b, direction)], feeds, "reference")
    assert_allclose(found[0], np.linalg.solve(MATRIX, 2 * feeds[b] * direction), rtol=1e-10)
    assert_allclose(found[1], np.linalg.solve(MATRIX, 2 * direction**2), rtol=1e-10)


@pytest.mark.parametrize("solve", [richardson, conjugate_gradients])
def test_batched_and_compiled(solve):
    feeds = Feeds()
    b = feeds(RIGHT)
    jacobian = tp.jacobian(with_rule(solve)(b), b, mode="forward")
    assert_allclose(run(jacobian, feeds), np.linalg.inv(MATRIX), rtol=1e-10)


def test_linear_trips_are_transposed_and_not_run_for_each_element():
    trips = []

    def count(x):
        trips.append(x)
        return x

    counted = tp.registry.declare_op("counted_trip", compute=count)

    def halving(b):
        return tp.while_loop(
            lambda x: counted(tp.max(tp.abs(b - x / 2))) > 1e-9, lambda x: x / 2 + b, b
        )

    b = tp.constant(np.ones(100))
    assert_allclose(run(tp.jvp(with_rule(halving)(b), b, b)[0], {}, "reference"), 2)
    assert len(trips) < 200


def test_a_loop_that_is_not_linear_fails_the_run_and_a_jacobian_does_without_it():
    def clip(grad):
        return tp.while_loop(lambda g: tp.max(tp.abs(g)) > 1, lambda g: g / 2, grad)

    x = tp.constant([1.0])
    y = tp.custom_gradient(lambda x: (x, clip))(x)
    with pytest.raises(ValueError, match="not linear in its gradient"):
        run(tp.jvp(y, x, np.ones(1)), {}, "reference")
    assert run(tp.jacobian(tp.concat([y, y]), x), {}, "reference").tolist() == [[1], [1]]
