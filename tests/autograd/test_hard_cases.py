"""Small inputs on which automatic differentiation is often wrong."""

import numpy as np
import pytest
from support import (
    SLOW_OPENCL,
    Feeds,
    assert_same,
    evaluate,
    gradient_of,
    hessian_of,
    on_devices,
    run,
)

import tensorplay as tp

INF = np.inf


def check(function, inputs, expected, device, **options):
    inputs = [np.asarray(value, getattr(value, "dtype", "float64")) for value in inputs]
    actual = evaluate(function, *inputs, device=device, **options)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=0)


UNSELECTED = {
    "nan": (lambda x: tp.where(x > 0, tp.sqrt(x), 0), [-1, 4], [0, 0.25]),
    "infinity": (lambda x: tp.where(x > 0, 0, tp.exp(x)), 1000, 0),
    "chain": (lambda x: tp.where(x > 0, tp.tanh(tp.log(x)) * x, 0), [-1, 0, 1], [0, 0, 1]),
    "nested": (
        lambda x: tp.where(x < 9, tp.where(x > 0, tp.sqrt(x), 0) + tp.sqrt(8 - x), 0),
        [-1, 4, 12],
        [-1 / 6, 0, 0],
    ),
    "movement": (
        lambda x: tp.where(x[::-1] > 0, tp.sqrt(x).reshape(2, 1).T[0, ::-1], 0),
        [-1, 4],
        [0, 0.25],
    ),
    "concat": (
        lambda x: tp.where([False, True, True, True], tp.concat([tp.sqrt(x), x]), 0),
        [-1, 4],
        [1, 1.25],
    ),
    "gather": (lambda x: tp.where([False, True], tp.sqrt(x)[[0, 1]], 0), [-1, 4], [0, 0.25]),
    "sum": (
        lambda x: tp.where([False, True], tp.sum(tp.sqrt(x), axis=1), 0),
        [[-1, 1], [4, 16]],
        [[0, 0], [0.25, 0.125]],
    ),
    "composite": (
        lambda x: tp.where([False, True], tp.mean(tp.nn.sigmoid(tp.log(x)), axis=1), 0),
        [[-1, 0], [1, 1]],
        [[0, 0], [0.125, 0.125]],
    ),
    "broadcast": (
        lambda x: tp.where([[False, False], [False, True]], tp.sqrt(x) * [[INF], [2]], 0),
        [-1, 4],
        [0, 0.5],
    ),
    "softmax": (
        lambda x: tp.where(
            [[False], [True]], tp.nn.softmax(x - np.array([[INF], [0]])) * [1, 0], 0
        ),
        [[0, 0], [0, 0]],
        [[0, 0], [0.25, -0.25]],
    ),
    "running sum": (
        lambda x: tp.where([True, False], tp.cumsum(tp.sqrt(x)), 0),
        [4, -1],
        [0.25, 0],
    ),
    "two masks": (
        lambda x: (lambda r: tp.where(x > 2, r, 0) + tp.where(x > 0, r, 0))(tp.sqrt(x)),
        [-1, 1, 4],
        [0, 0.5, 0.5],
    ),
}


@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize("name", UNSELECTED)
def test_an_unselected_branch_contributes_nothing(name, unknown_sizes, device):
    function, x, expected = UNSELECTED[name]
    check(gradient_of(function), [x], expected, device, unknown_sizes=unknown_sizes)


def test_an_unselected_branch_contributes_nothing_at_second_order(device):
    check(gradient_of(UNSELECTED["nan"][0], order=2), [[-1, 4]], [0, -1 / 32], device)


def test_zero_times_infinity_is_not_a_silent_zero(device):
    slope = evaluate(gradient_of(lambda x: tp.sqrt(x) ** 2), 0.0, device=device)
    assert np.isnan(slope) or slope == 1


def test_a_term_without_a_mask_keeps_its_nan(device):
    def function(x):
        root = tp.sqrt(x)
        return tp.where(x > 0, root, 0) + root

    check(gradient_of(function), [[-1, 4]], [np.nan, 0.5], device)


GRADIENTS = {
    "max": (tp.max, [1, 1], [0.5, 0.5]),
    "min by row": (lambda x: tp.min(x, axis=1), [[2, 2, 2], [3, 1, 5]], [[1 / 3] * 3, [0, 1, 0]]),
    "max of a product": (lambda x: tp.max(x * 0.1 + 0.3), [0.7, 0.7, 0.1], [0.05, 0.05, 0]),
    "maximum": (lambda x: tp.maximum(x, 1), [0, 1, 2], [0, 0.5, 1]),
    "minimum": (lambda x: tp.minimum(1, x), [0, 1, 2], [1, 0.5, 0]),
    "abs": (tp.abs, [-1, 0, 1], [-1, 0, 1]),
    "relu": (tp.nn.relu, [-1, 0, 1], [0, 0, 1]),
    "std": (tp.std, [2, 2], [0, 0]),
    "clip": (lambda x: tp.clip(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
    "prod with a zero": (tp.prod, [0, 2, 3], [6, 0, 0]),
    "impossible events": (
        lambda x: tp.logsumexp([tp.logsumexp(x[0] + [-INF, -INF]), x[1]]),
        [1, 2],
        [0, 1],
    ),
    "huge logits": (tp.logsumexp, [1e17, 1e17], [0.5, 0.5]),
    "sigmoid's tail": (tp.nn.sigmoid, [-40, 0, 40], [np.exp(-40), 0.25, np.exp(-40)]),
    "a kink inside a smooth whole": (
        lambda x: x / tp.maximum(tp.linalg.norm(x), 1),
        [0, 0],
        [1, 1],
    ),
    "norm": (tp.linalg.norm, [0, 0], [0, 0]),
    "nuclear norm": (lambda a: tp.linalg.norm(a, "nuc"), np.zeros((2, 2)), np.zeros((2, 2))),
    "one eigenvector beside repeated others": (
        lambda a: tp.linalg.eigh(a)[1][0, 2] * tp.linalg.eigh(a)[1][2, 2],
        np.diag([0.0, 0, 1]),
        [[0, 0, 0.5], [0, 0, 0], [0.5, 0, 0]],
    ),
    "a huge norm": (tp.linalg.norm, [3e200, 4e200], [0.6, 0.8]),
    "a tiny norm": (tp.linalg.norm, [3e-200, 4e-200], [0.6, 0.8]),
    "softplus": (tp.special.softplus, [0, 800], [0.5, 1]),
    "logaddexp": (lambda x: tp.logaddexp(x, [-INF, -INF, 1]), [-INF, 0, 1], [0, 1, 0.5]),
    "log_ndtr": (tp.special.log_ndtr, [-1e9, 0], [1e9, np.sqrt(2 / np.pi)]),
    "xlogy": (lambda y: tp.special.xlogy([0, 2], y), [0, 4], [0, 0.5]),
    "cumprod with a zero": (tp.cumprod, [2, 0, 3], [1, 8, 0]),
    "singular determinant": (tp.linalg.det, [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
    "repeated eigenvalues": (tp.linalg.eigvalsh, np.eye(2), np.eye(2)),
    "repeated singular values": (tp.linalg.svdvals, np.eye(2), np.eye(2)),
    "repeated indices": (lambda x: x[[0, 0, 1]], [5, 6], [2, 1]),
    "last write wins": (lambda v: tp.zeros(2).at[[0, 0]].set(v), [5, 6], [0, 1]),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradient(name, device):
    function, x, expected = GRADIENTS[name]
    check(gradient_of(function), [x], expected, device)


HESSIANS = {
    "zeros in powers": (lambda x: x ** [1, 2], [0, 0], [[0, 0], [0, 2]]),
    "zeros in a product": (tp.prod, [5, 0, 0], [[0, 0, 0], [0, 0, 5], [0, 5, 0]]),
    "softplus": (tp.special.softplus, [0], [[0.25]]),
    "softplus far out": (lambda x: -tp.special.softplus(-x), [-40], [[-4.248354e-18]]),
    "norm with a zero": (tp.linalg.norm, [0, 2], [[0.5, 0], [0, 0]]),
    "determinant": (
        lambda x: tp.linalg.det(x.reshape(2, 2)),
        [1, 0, 0, 1],
        [[0, 0, 0, 1], [0, 0, -1, 0], [0, -1, 0, 0], [1, 0, 0, 0]],
    ),
    "linear": (lambda x: 3 * x, [1, 2], np.zeros((2, 2))),
    "an exponent of zero": (lambda x: x[0] ** x[1], [2, 0], [[0, 0.5], [0.5, np.log(2) ** 2]]),
}


@pytest.mark.parametrize("name", HESSIANS)
def test_hessian(name, device):
    function, x, expected = HESSIANS[name]
    check(hessian_of(function), [x], expected, device)


NO_DERIVATIVE = {
    "log": (tp.log, -1),
    "log2": (tp.log2, -1),
    "log10": (tp.log10, -1),
    "log1p": (tp.log1p, -2),
    "sqrt": (tp.sqrt, 0),
    "atanh": (tp.atanh, 2),
    "asin": (tp.asin, 1),
    "acosh": (tp.acosh, -2),
    "logit": (tp.special.logit, 2),
    "erfinv": (tp.special.erfinv, 1),
    "gammaln": (tp.special.gammaln, -2),
    "xlogy": (lambda y: tp.special.xlogy(1, y), -1),
    "eigenvectors, but for rounding": (
        lambda a: tp.linalg.eigh(a)[1][1] ** 2 * [1, 2, 3],
        np.eye(3) + 1,
    ),
    "singular vectors, but for rounding": (
        lambda a: tp.linalg.svd(a)[0][1] ** 2 * [1, 2, 3],
        np.eye(3) + 1,
    ),
    "a truncated pseudo-inverse": (lambda a: tp.linalg.pinv(a, 0.5), np.diag([2, 0.8])),
    "atan2": (lambda y: tp.atan2(y, 0), 0),
    "eigenvectors": (lambda a: tp.linalg.eigh(a)[1] * [[1, 2], [3, 4]], np.eye(2)),
}


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", NO_DERIVATIVE)
def test_a_derivative_that_does_not_exist_is_not_a_plausible_number(name, order):
    function, x = NO_DERIVATIVE[name]
    assert not np.isfinite(evaluate(gradient_of(function, order), np.asarray(x, float))).any()


def test_a_repeated_letter(device):
    check(lambda x: tp.einsum("iij->i", x), [np.arange(8).reshape(2, 2, 2)], [1, 13], device)


@pytest.mark.parametrize("unknown_sizes", [False, True])
def test_a_long_chain_of_reshaped_transposes(unknown_sizes, compiled_device):
    def function(x):
        for _ in range(25):
            x = x.T.reshape(np.shape(x))
        return x

    x = np.arange(30 * 101.0).reshape(30, 101)
    check(function, [x], function(x), compiled_device, unknown_sizes=unknown_sizes)


def test_a_mask_must_fit_an_axis_of_unknown_size(device):
    for function in (lambda x: x[[True, False]], lambda x: x.at[[False, False]].set(9)):
        with pytest.raises(IndexError, match="length 2 does not fit an axis of size 3"):
            evaluate(function, [1, 2, 3], device=device, unknown_sizes=True)


def test_a_quotient_does_not_overflow(device):
    tiny = np.float32(1e-30)
    check(gradient_of(lambda b, a: a / b), [tiny, tiny], -1e30, device)


def test_broadcasting_known_only_at_run_time(device):
    x, y = tp.placeholder("float64", (None,)), tp.placeholder("float64", (None,))
    grads = tp.gradients(x * y, [x, y])
    with tp.Session(device=device) as session:
        for feeds, expected in [
            (([2], [1, 2, 3]), ([6], [2, 2, 2])),
            (([4, 5, 6], [1, 2, 3]), ([1, 2, 3], [4, 5, 6])),
            (([1, 2, 3], [2]), ([2, 2, 2], [6])),
            (([2], []), ([0], [])),
        ]:
            actual = session.run(grads, dict(zip((x, y), feeds, strict=True)))
            assert [grad.tolist() for grad in actual] == list(expected)


@pytest.mark.parametrize("indices", [[0, 7], [3], [-4], [2**62], [-(2**63)]])
def test_an_index_out_of_range(indices, device):
    x, i = tp.constant([10.0, 20.0, 30.0]), tp.placeholder("int64", (None,))
    fetches = [x[i], x[i][:0], x.at[i].add(1.0), tp.gradients(x[i], [x])]
    with tp.Session(device=device) as session:
        for fetch in fetches:
            with pytest.raises(IndexError, match=f"index {indices[-1]} is out of range.* size 3"):
                session.run(fetch, {i: indices})
        assert session.run(x[i], {i: [-3, 2]}).tolist() == [10, 30]


def test_an_index_that_only_looks_small_as_int64(device):
    with pytest.raises(IndexError):
        evaluate(lambda i: tp.arange(3)[i], np.array([2**64 - 1], "uint64"), device=device)


def test_an_index_into_nothing(device):
    with pytest.raises(IndexError, match="size 0"):
        evaluate(lambda x, i: x[i], np.zeros((0, 2)), [0], device=device, unknown_sizes=True)


def test_products_are_not_contracted(device):
    x = np.full(19, 0.1, "float32")
    assert not evaluate(lambda a, b: a * a - b * b, x, x, device=device).any()


@pytest.mark.parametrize("name", ["asin", "acos", "acosh", "asinh", "sqrt"])
def test_the_slope_on_a_branch_cut_is_that_of_the_values_side(name, device):
    z = np.array([complex(a, zero) for a in (2, 0.5, -0.5, -2) for zero in (0.0, -0.0)])
    if name == "asinh":  # Its cuts are on the imaginary axis.
        z = np.array([complex(each.imag, each.real) for each in z])
    function, above, below = getattr(np, name), z * (1 + 1e-6), z * (1 - 1e-6)
    for near in (above, below):  # The product has lost the signs of some zeros.
        near.real, near.imag = np.copysign(near.real, z.real), np.copysign(near.imag, z.imag)
    slope = (function(above) - function(below)) / (above - below)
    actual = evaluate(gradient_of(lambda z: getattr(tp, name)(z).real), z, device=device)
    np.testing.assert_allclose(actual, np.conj(slope), rtol=1e-7)


@pytest.mark.parametrize(("method", "loser"), [("max", -9.0), ("min", 9.0)])
def test_a_nan_gets_the_gradient_of_a_scattered_extreme(method, loser, device):
    def gradients(x, updates):
        return tp.gradients(getattr(x.at[np.array([0, 2, 2])], method)(updates), [x, updates])

    x, updates = np.array([1, np.nan, 3]), np.array([loser, np.nan, loser])
    of_x, of_updates = evaluate(gradients, x, updates, device=device)
    assert (of_x.tolist(), of_updates.tolist()) == ([1, 1, 0], [0, 1, 0])


def test_nan_survives_extremes(device):
    def function(x):
        return [tp.nn.relu(x)[0], tp.maximum(x, 1)[0], tp.minimum(1, x)[0], tp.max(x), tp.min(x)]

    assert np.isnan(evaluate(function, [np.nan, *range(40)], device=device)).all()


@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((62_500,), 0), ((62_500, 3), 0), ((3, 62_500), 1), ((250, 2, 250), (0, 2)), ((2**23,), 0)],
)
def test_a_long_sum(shape, axis, unknown_sizes, device):
    x = np.full(shape, 1.23456, "float32")
    expected = x.sum(axis, "float64")
    check(lambda x: tp.sum(x, axis), [x], expected, device, unknown_sizes=unknown_sizes)


def test_a_long_sum_keeps_its_infinity(device):
    x = np.ones(5000, "float32")
    x[77] = INF
    check(tp.sum, [x], INF, device)


def test_a_read_sees_the_start_of_the_run(device):
    v = tp.Variable(0)
    with tp.Session(device=device) as session:
        assert session.run((v, v.assign_add(1))) == (0, 1)
        assert session.run((v.assign_add(1), v, v * 10)) == (2, 1, 10)


@on_devices("reference", "cpu", SLOW_OPENCL)
def test_depth(device):
    feeds = Feeds()
    y = x = feeds(1.0)
    value, expected = 1.0, 1.0
    for _ in range(1000):
        y, value, expected = tp.sin(y), np.sin(value), expected * np.cos(value)
    assert expected == pytest.approx(1.2436e-4, rel=1e-4)
    assert_same(run(tp.gradients(y, [x])[0], feeds, device), expected, ulps=4096)


def test_a_deep_chain_of_views():
    def function(x):
        for _ in range(1500):
            x = x[::-1].T
        return x

    x = np.arange(6.0).reshape(2, 3)
    assert_same(evaluate(function, x), function(x))


def test_constant_indices_are_checked_when_they_are_fed(device):
    indices, session = tp.constant([0, 2]), tp.Session(device=device)
    x = tp.Variable([1.0, 2, 3])
    picked = x[indices]
    fetches = [picked, *tp.gradients(picked, x), tp.vmap(lambda row: row[indices])(x[None])]
    assert [part.tolist() for part in session.run(fetches)] == [[1, 3], [1, 0, 1], [[1, 3]]]
    for fetch in fetches:
        with pytest.raises(IndexError, match="out of range"):
            session.run(fetch, {indices: [0, 3]})
