"""Jacobians, Hessians, and their spellings for functions and models."""

import numpy as np
import pytest
import scipy.optimize
from support import Feeds, assert_same, run

import tensorplay as tp
from tensorplay.autograd import functional

A = np.random.default_rng(0).normal(size=(6, 20))
X = np.linspace(-1, 1, 6).reshape(2, 3)
JACOBIAN = (np.cos(X.ravel() @ A) * A).T.reshape(4, 5, 2, 3)
HESSIAN = -((A * np.sin(X.ravel() @ A)) @ A.T).reshape(2, 3, 2, 3)


def waves(x):
    return tp.sin(x.ravel() @ A).reshape(4, 5)


@pytest.mark.parametrize("mode", [None, "forward", "reverse"])
@pytest.mark.parametrize("chunk_size", [None, 1, 4])
@pytest.mark.parametrize("unknown_sizes", [False, True])
def test_jacobian_and_hessian(mode, chunk_size, unknown_sizes):
    feeds, options = Feeds(unknown_sizes), {"mode": mode, "chunk_size": chunk_size}
    x = feeds(X)
    jacobian, hessian = run([f(waves(x), x, **options) for f in (tp.jacobian, tp.hessian)], feeds)
    assert_same(jacobian, JACOBIAN)
    assert_same(hessian, HESSIAN)


def test_products_and_diagonals(device):
    feeds = Feeds(unknown_sizes=device == "cpu")
    x = feeds(X)
    product, diagonal = run(
        [tp.hvp(waves(x), x, X), tp.hessian_diagonal(waves(x), x)], feeds, device
    )
    assert_same(product, np.tensordot(HESSIAN, X))
    assert_same(diagonal, np.einsum("ijij->ij", HESSIAN))


def test_the_diagonal_is_not_the_row_sums():
    x = tp.constant([1.0, 2])
    assert run(tp.hessian_diagonal(x[0] ** 2 * x[1], x)).tolist() == [4, 0]


def test_the_diagonal_never_holds_the_hessian():
    size = 1501
    x = tp.Variable(np.linspace(0, 1, size))
    with tp.Session() as session:
        diagonal = session.run(tp.hessian_diagonal(tp.sum(x**3) + tp.sum(x) ** 2, x))
    assert_same(diagonal, 6 * np.linspace(0, 1, size) + 2)
    assert session.peak_bytes < size * size * 8 / 16


def test_the_mode_follows_the_shapes_and_the_graph_does_not_grow():
    def size_and_flops(inputs, outputs, mode=None):
        with tp.Graph() as graph:
            x = tp.placeholder("float64", (inputs,))
            result = tp.jacobian(tp.sin(tp.sin(x) @ np.ones((inputs, outputs))), x, mode=mode)
            return len(graph), tp.Session().plan(result).flops

    assert size_and_flops(2, 300) == size_and_flops(2, 300, "forward")
    assert size_and_flops(300, 2) == size_and_flops(300, 2, "reverse")
    assert size_and_flops(2, 300)[1] < size_and_flops(2, 300, "reverse")[1] / 10
    assert size_and_flops(300, 2)[0] == size_and_flops(300, 200)[0]


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_special_jacobians(mode):
    feeds = Feeds(unknown_sizes=True)
    x, z, rows, empty = feeds([0.0, 4]), feeds([1 + 2j, 3j]), feeds(X), feeds(np.zeros(0))
    cases = [
        (tp.jacobian(tp.sqrt(x), x, mode=mode), np.diag([np.inf, 0.25])),
        (tp.jacobian(x * 1j, x, mode=mode), np.eye(2) * 1j),
        (tp.jacobian(tp.abs(z) ** 2, z, mode=mode), np.diag([2 + 4j, 6j])),
        (tp.jacobian(z**2, z, mode=mode), np.diag([2 - 4j, -6j])),
        (tp.jacobian(x + empty.sum(), empty, mode=mode), np.zeros((2, 0))),
        (tp.jacobian(x.astype("float32"), x, mode=mode), np.eye(2)),
        (
            tp.batch_jacobian(tp.sin(rows @ A[:3]), rows, mode=mode),
            np.cos(X @ A[:3])[:, :, None] * A[:3].T,
        ),
    ]
    for actual, (_, expected) in zip(run([c[0] for c in cases], feeds), cases, strict=True):
        assert_same(actual, expected)


def test_jacobians_nest_and_differentiate():
    x, w = tp.constant([1.0, 2]), tp.constant(3.0)
    found = tp.jacobian(x**2 * w, {"x": x, "w": w})
    assert run(found["w"]).tolist() == [1, 4]
    assert run(tp.jacobian(found["x"], w)).tolist() == [[2, 0], [0, 4]]
    assert [h.tolist() for h in run(tp.hvp(x**2 * w, [x, w], [np.ones(2), 1.0]))] == [[8, 10], 6]


def test_only_an_unrelated_x_warns():
    x = tp.constant([1.0, 2])
    assert not run(tp.hessian(3 * x, x)).any()
    assert not run(tp.jacobian(tp.floor(x), x)).any()
    for function in (tp.jacobian, tp.hessian, tp.hessian_diagonal):
        with pytest.warns(UserWarning, match="Both are computed from") as caught:
            assert not run(function(tp.sum(x**2), x[:1])).any()
        assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "call",
    [
        lambda x: tp.jacobian(x, x, mode="fwd"),
        lambda x: tp.jacobian(x, x, chunk_size=0),
        lambda x: tp.jacobian(x, np.ones(2)),
        lambda x: tp.batch_jacobian(x.sum(), x),
        lambda x: tp.hessian(tp.abs(z := x * 1j), z),
        lambda x: tp.hvp(x.sum(), [x], [x, x]),
        lambda x: tp.hvp(x.sum(), x, np.ones(3)),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(tp.TensorPlayError):
        call(tp.constant([1.0, 2]))


@pytest.mark.parametrize("convert", [np.asarray, tp.constant])
def test_functional_answers_in_kind(convert):
    def values(result):
        return run(result) if convert is tp.constant else result

    def total(x):
        return waves(x).sum()

    x, weights = convert(X), np.arange(20.0).reshape(4, 5)
    assert_same(values(functional.jacobian(waves, x)), JACOBIAN)
    assert_same(values(functional.hessian(total, x)), HESSIAN)
    for function, func, v, expected in [
        (tp.autograd.jvp, waves, X, np.tensordot(JACOBIAN, X)),
        (functional.vjp, waves, weights, np.tensordot(weights, JACOBIAN)),
        (functional.vjp, total, None, JACOBIAN.sum(axis=(0, 1))),
        (functional.hvp, total, X, np.tensordot(HESSIAN, X)),
        (functional.vhp, total, X, np.tensordot(X, HESSIAN)),
    ]:
        value, product = values(function(func, x, v))
        assert_same(value, run(func(tp.constant(X))))
        assert_same(product, expected)
    a = convert(2.0)
    assert values(functional.jacobian(lambda p, q: (p * q**2, p), (a, a))) == ((4, 8), (1, 0))
    assert values(functional.hessian(lambda p, q: p * q**2, (a, a))) == ((0, 4), (4, 4))
    assert values(functional.jvp(lambda p, q: p * q**2, (a, a), (1.0, 1.0))) == (8, (12))


def test_arrays_reach_variables_only_through_a_session(graph):
    w, scale = tp.Variable(2.0, name="w"), tp.constant(10.0)
    graph.finalize()
    session = tp.Session(graph)
    session.assign({w: 3.0})

    def function(x):
        return x * w * scale

    assert functional.jacobian(function, 1.0, session=session) == 30
    assert tp.value_and_grad(function, session=session)(2.0) == (60, 30)
    for other in (None, tp.Session(tp.Graph())):
        with pytest.raises(ValueError, match="'w'.*session"):
            functional.jacobian(function, 1.0, session=other)
        with pytest.raises(ValueError, match="'w'.*session"):
            tp.value_and_grad(function, session=other)(1.0)


def test_value_and_grad_drives_scipy(device):
    def rosenbrock(x, weight):
        return tp.sum(weight * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    objective = tp.value_and_grad(rosenbrock, device=device)
    result = scipy.optimize.minimize(objective, np.zeros(4), args=(100,), jac=True)
    np.testing.assert_allclose(result.x, 1, atol=1e-4)


def test_value_and_grad_feeds_arrays_and_traces_for_the_rest():
    traces = []

    def function(parameters, data, power=2):
        traces.append(power)
        return tp.sum((parameters["a"] * data + parameters["b"]) ** power)

    evaluate, data = tp.value_and_grad(function, (0, 1)), np.array([1.0, 2])
    value, (grads, of_data) = evaluate({"a": 2, "b": 1.0}, data)
    assert (value, grads, of_data.tolist()) == (34, {"a": 26, "b": 16}, [12, 20])
    data[:] = 0
    assert evaluate({"a": 5, "b": 3.0}, data)[0] == 18
    assert evaluate({"a": 5, "b": 3.0}, data, power=3)[0] == 54
    assert evaluate({"a": 5, "b": 3.0}, data[:1], power=3)[0] == 27
    assert traces == [2, 3, 3]
    with pytest.raises(ValueError, match="must return a scalar"):
        tp.value_and_grad(tp.sin)([1.0, 2.0])
    with pytest.raises(ValueError, match="argnums has 1"):
        tp.value_and_grad(tp.sin, 1)(1.0)


def test_utils_gradient():
    utils = tp.utils.gradient
    a, b, unused = tp.Variable([1.0, 2]), tp.Variable(3.0), tp.Variable([0.0])
    y, model = a**2 * b, [a, b, unused]
    assert [g.tolist() for g in run(utils.compute_gradient(y.sum(), model))] == [[6, 12], 5, [0]]
    assert run(utils.compute_gradient_norm(y.sum(), model)) == pytest.approx(205**0.5)
    rows = utils.compute_jacobian(X, lambda row: tp.sin(row @ A[:3]))
    assert_same(run(rows), np.cos(X @ A[:3])[:, :, None] * A[:3].T)
    assert_same(run(utils.compute_jacobian(X, waves, is_batch=False)), JACOBIAN)
    jacobians = utils.compute_jacobian_v2(y, iter([a, b]), requires_grad=False)
    assert [j.tolist() for j in run(jacobians)] == [[[6, 0], [0, 12]], [1, 4]]
    assert tp.gradients(jacobians, a) == [None]
    assert run(tp.gradients(utils.hessian_diagonal(y.sum(), a), b)) == [4]
    assert run([tp.autograd.backward(y), utils.gather_flat_grad(model)])[1].tolist() == [
        6,
        12,
        5,
        0,
    ]


@pytest.mark.parametrize("make", [tp.constant, lambda x: tp.placeholder("float64", ())])
def test_functional_on_arrays_keeps_the_gradient_of_what_it_closes_over(make):
    def trace_of_jacobian(a):
        return tp.sum(functional.jacobian(lambda x: a**2 * x, np.ones(2)))

    a = make(3.0)
    assert tp.grad(trace_of_jacobian)(a).eval({a: 3.0}) == 12
    assert functional.jacobian(trace_of_jacobian, a).eval({a: 3.0}) == 12
    assert functional.vjp(trace_of_jacobian, a)[1].eval({a: 3.0}) == 12
    assert functional.jacobian(lambda a: tp.grad(lambda x: a**2 * x)(1.0), a).eval({a: 3.0}) == 6


@pytest.mark.parametrize("outer", [functional.jacobian, lambda f, x: tp.grad(f)(x)])
def test_functional_on_arrays_gives_arrays_if_it_closes_over_nothing_that_varies(outer):
    def scaled(a):
        return a * float(functional.jacobian(tp.square, np.array(3.0)))

    assert outer(scaled, tp.constant(1.0)).eval() == 6


def test_functional_nests_and_refuses_complex_hessians():
    nested = functional.jacobian(lambda a: functional.jacobian(lambda b: b * b * a, 3.0), 1.0)
    assert nested == 6
    for function, point in [(lambda x: x**2 * 1j, 1.0), (tp.abs, 1j)]:
        with pytest.raises(TypeError, match="real y and a real x"):
            functional.hessian(function, point)


@pytest.mark.parametrize(
    "split",
    [
        lambda x: tp.scan(lambda carry, row: (2 * carry, 3 * row), x[:2], x[2:], length=3),
        lambda x: tp.cond(x[0] > 0, lambda: (8 * x[:2], 3 * x[2:]), lambda: (x[:2], x[2:])),
        tp.custom_gradient(
            lambda x: ((8 * x[:2], 3 * x[2:]), lambda g, h: tp.concat([8 * g, 3 * h]))
        ),
    ],
)
def test_masks_reach_a_node_whose_outputs_differ_in_shape(split):
    x = tp.Variable(np.ones(5))
    found = run(tp.jacobian(tp.concat(split(x)), x, mode="reverse"), device="reference")
    np.testing.assert_array_equal(found, np.diag([8, 8, 3, 3, 3]))


@pytest.mark.parametrize("derivative", [tp.jacobian, tp.hessian, tp.hessian_diagonal])
def test_a_function_in_place_of_y_gets_advice(derivative):
    with pytest.raises(TypeError, match=r"not a function; pass f\(x\)"):
        derivative(tp.sum, np.ones(2))
