"""The solvers with the rest of the library: `jit`, `grad`, printing, edits and sparse matrices."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from support import Feeds, run

import tensorplay as tp
from tensorplay.solvers import ConvergenceError, fixed_point, implicit, linear, ode, root

# Each is 1 / a, and passes the unknown through `seen`.
RECIPROCALS = {
    "implicit": lambda a, seen: implicit(lambda x: a * seen(x) - 1, tp.stop_gradient(1 / a)),
    "root": lambda a, seen: root(lambda x: a * seen(x) - 1, 1.0),
    "fixed_point": lambda a, seen: fixed_point(lambda x: x * (2 - a * seen(x)), 0.3),
    "linear": lambda a, seen: linear(lambda x: a * seen(x), 1.0),
    "explicit": lambda a, seen: ode(lambda t, y: (1 - a) * y * seen(y), 1.0, [0, 1])[1],
    "stiff": lambda a, seen: ode(lambda t, y: (1 - a) * y * seen(y), 1.0, [0, 1], method="stiff")[
        1
    ],
}


def each_solver(*left_out):
    names = [name for name in RECIPROCALS if name not in left_out]
    return pytest.mark.parametrize("solve", [RECIPROCALS[name] for name in names], ids=names)


@each_solver("implicit", "stiff")
def test_under_jit_vmap_and_grad(solve):
    a = np.array([1.5, 2.0])
    slopes = tp.jit(tp.vmap(tp.grad(lambda a: solve(a, tp.identity))))
    assert_allclose(slopes(a), -1 / a**2, rtol=1e-5)
    with pytest.raises(ConvergenceError):
        slopes(np.array([1.5, np.nan]))


@each_solver("implicit")
def test_derivatives_print_nothing_more(solve, capsys):
    def printed(fetches):
        run(fetches, feeds)
        return capsys.readouterr().out

    feeds = Feeds()
    a = feeds(1.1)
    x = solve(a, tp.debug_print)
    (slope,), (tangent,) = tp.gradients(x, a), tp.jvp(x, a, 1.0)
    alone = printed(x)
    assert alone
    assert printed([x, slope, tangent]) == alone
    assert printed(slope) == printed(tangent) == alone


def test_a_print_of_a_parameter_stays_in_the_loop(capsys):
    a = tp.constant(0.5)
    run(fixed_point(lambda x: tp.debug_print(a) * x + 1, 0.0, tol=0.2))
    # It moves by 1, 1/2, 1/4 and 1/8.
    assert capsys.readouterr().out == "0.5\n" * 4


@each_solver()
def test_replace_reaches_into_the_function(solve):
    feeds = Feeds()
    a, b = feeds(1.25), feeds(1.2)
    x = solve(a, tp.identity)
    edited, old_slope = tp.rewrite.replace([x, tp.gradients(x, a)[0]], {a: b * b})
    del feeds[a]
    found = run([edited, old_slope, *tp.gradients(edited, b)], feeds, "reference")
    assert_allclose(found, [1.2**-2, -(1.2**-4), -2 * 1.2**-3], rtol=1e-5)


def test_a_draw_is_the_same_throughout_a_solve_and_its_gradient():
    a = tp.constant(2.0)
    x = root(lambda x: x - a * tp.random.uniform((), dtype="float64"), 0.0)
    found, slope = run([x, *tp.gradients(x, a)], {}, "reference")
    assert 0 < slope < 1
    assert_allclose(found, 2 * slope)


def test_a_sparse_matrix_in_a_solver_and_a_solver_in_a_sparse_jacobian():
    feeds = Feeds()
    band = scipy.sparse.diags_array([-1.0, 3, -1], offsets=[-1, 0, 1], shape=(5, 5))
    b = feeds(np.arange(5.0))
    x = linear(lambda v: tp.sparse.matrix(band) @ v, b, positive_definite=True)
    found = run(tp.sparse.jacobian(x, b), feeds, "reference")
    assert_allclose(found.toarray(), np.linalg.inv(band.toarray()), rtol=1e-9)
