"""`gradcheck`: no false alarm, and the right cause for a true one."""

import re

import numpy as np
import pytest
from support import here, unique

import tensorplay as tp
from tensorplay.autograd import GradcheckError, gradcheck, gradgradcheck
from tensorplay.registry.table import op_of, registered_gradient

RNG = np.random.default_rng(0)
X, W = RNG.uniform(0.3, 0.9, (3, 4)), RNG.normal(size=(4, 4))
both_modes = pytest.mark.parametrize("fast_mode", [False, True])


def failure(function, inputs, check=gradcheck, **options):
    assert check(function, inputs, raise_exception=False, **options) is False
    with pytest.raises(GradcheckError) as caught:
        check(function, inputs, **options)
    return str(caught.value)


def twelve_ops(x, w):
    h = tp.tanh(tp.exp(x) @ w / 4)
    h = tp.log(tp.sin(h) * h + 2)
    return tp.sum(tp.sqrt(tp.cumsum(h, axis=1)) - x, axis=0)


def twelve_more(x, w):
    h = tp.nn.softmax(tp.concat([tp.cos(x), tp.nn.relu(w)]), axis=1)
    h = tp.special.erf(tp.flip(h[np.array([0, 5, 5, 2])], axis=1) ** 1.5) + np.eye(4)
    return tp.max(tp.linalg.inv(h).T, axis=0), tp.logsumexp(tp.nn.sigmoid(h))


PLANTED = [
    *((twelve_ops, op) for op in ("tanh", "exp", "matmul", "divide", "log", "sin", "multiply")),
    *((twelve_ops, op) for op in ("add", "sum", "sqrt", "cumulative_sum", "subtract")),
    *((twelve_more, op) for op in ("softmax", "concat", "cos", "relu", "erf", "flip", "gather")),
    *((twelve_more, op) for op in ("pow", "max", "inv", "permute_dims", "logsumexp", "sigmoid")),
]


@pytest.mark.sweep(6)
@both_modes
@pytest.mark.parametrize(("function", "op"), PLANTED, ids=[op for _, op in PLANTED])
def test_a_planted_rule_is_named(function, op, fast_mode):
    def wrong(node, grad):
        first, *others = registered_gradient(op_of(node))(node, grad)
        return [first * 1.05, *others]

    with tp.registry.override_gradient({op: wrong}), pytest.raises(GradcheckError) as caught:
        gradcheck(function, (X, W), fast_mode=fast_mode, device="reference")
    message = str(caught.value)
    assert re.findall(r"rule of '(\w+)'", message) == [op]
    assert f"{__file__}:{wrong.__code__.co_firstlineno}, is wrong" in message
    line = int(re.search(r"built at .*test_gradcheck.py:(\d+)", message)[1])
    assert 0 < line - function.__code__.co_firstlineno <= 3


def test_right_gradients_pass(device):
    for check in (gradcheck, gradgradcheck):
        assert check(twelve_ops, (X[:2], W), check_forward_ad=True, device=device)


@both_modes
@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (twelve_more, (X, W)),
        (twelve_ops, (X.astype("float32"), W.astype("float32"))),
        (lambda x: x**2, 1e9),
        (lambda x: tp.sum(x**2), np.array([1e9, 1, -1e-9])),
        (tp.sin, np.array([1e4, 1e6, 1e9])),
        (tp.exp, np.array([30.0, 300])),
        (lambda x: (x + 1e9) - 1e9, X),
        (lambda x: tp.sin(x.astype("float32") * 3).astype("float64"), X),
        (lambda x: tp.scan(lambda c, r: (tp.sin(c + r), c), np.float32(1), x), X[0].astype("f")),
        (lambda z, x: {"a": tp.abs(z) * x, "b": tp.conj(z) ** 2, "c": x > 0}, (W[0] + 1j, X[0])),
        (lambda x, i, how: getattr(tp, how)(x[i]), (X, np.array([0, 0, 2]), "sin")),
        (lambda x: tp.where(x > 0, tp.sqrt(x), 0), W),
        (lambda x, y: x * 2, (np.zeros((0, 3)), 1.0)),
        (tp.sin, [1.0, 2]),
    ],
)
def test_no_false_alarm(function, inputs, fast_mode):
    for check in (gradcheck, gradgradcheck):
        assert check(
            function, inputs, fast_mode=fast_mode, check_forward_ad=True, device="reference"
        )


def with_rule(rule, compute=np.sin):
    name = unique("checked")
    op = tp.registry.declare_op(name, compute=compute)
    tp.registry.register_gradient(name)(lambda node, g: [rule(node.inputs[0], g)])
    return op


@both_modes
@pytest.mark.parametrize(
    ("rule", "compute", "point"),
    [
        (lambda x, g: g * 3 * x, np.square, np.array(1e9)),
        (lambda x, g: g * 0, lambda x: 1e9 * np.log(x), np.array(1e9)),
        (lambda x, g: g * 0, np.sin, np.array(1e4)),
        (lambda x, g: g * tp.cos(x) * 1.01, np.sin, X.astype("float32")),
        (lambda x, g: tp.cos(x), np.sin, np.array(0.5)),
        (lambda x, g: g * tp.conj(tp.cos(x)), np.sin, np.array(1 + 1j)),
        (lambda x, g: (g * tp.cos(x)).at[1, 2].set(0), np.sin, X),
        (lambda x, g: g * 2 * (x > 0), lambda x: np.maximum(x, 0), np.array([0.0, 1, -1])),
        (lambda x, g: None, np.sin, X),
    ],
)
def test_no_wrong_rule_is_missed(rule, compute, point, fast_mode):
    assert "is wrong" in failure(with_rule(rule, compute), point, fast_mode=fast_mode)


def test_the_worst_entry_comes_first():
    wrong = with_rule(lambda x, g: g * np.array([[2, 2.1], [4, 2]]), lambda x: x * 2)
    message = failure(lambda n, x: (n, wrong(x)), (1, np.ones((2, 2))))
    assert message.startswith(
        "the derivative of output 1[1, 0] in input 1[1, 0], at 1, is 4 by the gradient rules but 2"
    )
    assert "2 of 4 input elements" in message


@pytest.mark.parametrize(
    "around",
    [
        lambda f, x: tp.scan(lambda c, r: (f(c + r), None), x[0], x)[0],
        lambda f, x: tp.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, f(c[1])), (0, x))[1],
        lambda f, x: tp.cond(x[0, 0] < 0, tp.cos, f, x),
        lambda f, x: tp.scan(lambda c, r: (c, tp.cond(r[0] == x[2, 0], f, tp.cos, r)), 0, x)[1],
        lambda f, x: tp.checkpoint(f)(x),
        lambda f, x: tp.vmap(f)(x),
        lambda f, x: tp.registry.declare_op(unique("composite"), expand=f)(x),
    ],
)
def test_a_wrong_rule_is_found_inside_bodies(around):
    @tp.custom_gradient
    def custom(x):
        return tp.sin(x), lambda g: g * tp.sin(x)

    op = with_rule(lambda x, g: 2 * g * tp.cos(x))
    for function, name in [(op, op.__name__), (custom, "custom")]:
        message = failure(lambda x, f=function: around(f, x), X, device="reference")
        assert re.findall(r"rule of '(\w+)', at .*test_gradcheck", message) == [name]


def test_a_wrong_second_derivative():
    cosine = with_rule(lambda x, g: g * tp.sin(x), np.cos)
    sine = with_rule(lambda x, g: g * cosine(x))
    assert gradcheck(sine, X)
    assert f"rule of {cosine.__name__!r}" in failure(sine, X, gradgradcheck)
    assert "is wrong" in failure(sine, X, gradgradcheck, grad_outputs=np.ones_like(X))


@both_modes
@pytest.mark.parametrize(
    ("function", "point", "op"),
    [
        (tp.nn.relu, 1e-7, "relu"),
        (tp.nn.relu, 0.0, "relu"),
        (lambda x: tp.sin(tp.abs(1000 * x**3 - 1000)), 1 + 1e-7, "abs"),
        (tp.max, np.array([1, 1 + 1e-8]), "max"),
        (lambda x: tp.floor(x) * x, 2.0, "floor"),
        (tp.log, 1e-7, "log"),
    ],
)
def test_a_kink_is_not_a_wrong_rule(function, point, op, fast_mode):
    message = failure(function, point, fast_mode=fast_mode)
    assert "too near a kink" in message
    assert f"in the {op} built at" in message
    assert "wrong" not in message


def test_other_causes():
    noisy = with_rule(lambda x, g: g, lambda x: x + RNG.normal())
    assert f"differ is the {noisy.__name__}" in failure(lambda x: tp.sin(noisy(x * 2)), X)
    assert "deterministic" in failure(with_rule(lambda x, g: noisy(g)), X)
    assert f"random numbers at {here()}" in failure(lambda x: x * tp.random.normal((4,)), X)
    assert f"{here()}) is a stop_gradient" in failure(lambda x: x * tp.stop_gradient(x), X)
    assert "under no_grad" in failure(tp.autograd.no_grad(tp.sin), X)
    assert "not finite at this point, first at the sqrt" in failure(lambda x: tp.sqrt(-x) * 2, X)
    clipped = with_rule(lambda x, g: tp.clip(g, -9, 9), lambda x: x)
    assert gradcheck(clipped, X)
    assert "not linear" in failure(clipped, X, check_forward_ad=True)


def changing(p, x):
    p[0] = p[0] * p[1]
    return p * x


def test_a_function_that_changes_its_input():
    p, x = np.array([1.0, 2]), np.array([3.0, 4])
    with pytest.warns(UserWarning, match="changing changed input 0") as caught:
        assert gradcheck(changing, (p, x), wrt=[1])
        jacobians = [
            *gradcheck.get_numerical_jacobian(changing, (p, x), wrt=[1]),
            *gradcheck.get_analytical_jacobian(changing, (p, x), wrt=[1]),
            *gradcheck.get_numerical_jacobian_wrt_specific_input(changing, 1, (p, x), None, 1e-6),
        ]
    assert [warning.filename for warning in caught] == [__file__] * 4
    np.testing.assert_allclose(jacobians, [np.diag([2, 2])] * 3)
    with pytest.raises(GradcheckError, match=r"wrt=.*\.at\["):
        gradcheck(changing, (p, x))
    assert (p.tolist(), x.tolist()) == ([1, 2], [3, 4])


def test_jacobians_are_inputs_by_outputs():
    def function(x, z):
        return x[0] @ W[:, :2], tp.abs(z) ** 2, x[0, 0] * 1j

    for get in (gradcheck.get_numerical_jacobian, gradcheck.get_analytical_jacobian):
        of_x, of_z = get(function, (X[:1], 1 + 2j))
        np.testing.assert_allclose(of_x[0], W[:, :2])
        np.testing.assert_allclose(of_x[2], [[1j], [0], [0], [0]])
        np.testing.assert_allclose(of_z[1], [[2 + 4j]])
    moved = gradcheck.get_numerical_jacobian_wrt_specific_input(tp.square, 0, (1.0,), (), 1e-6, 3.0)
    np.testing.assert_allclose(moved, [[[6]]])


def test_variables_have_their_initial_values_or_a_sessions(graph):
    w = tp.Variable(2.0)
    session = tp.Session()
    session.assign({w: 5})
    get = gradcheck.get_analytical_jacobian
    assert (get(lambda x: x * w, 1.0), get(lambda x: x * w, 1.0, session=session)) == ((2,), (5,))
    assert gradcheck(tp.sin, w)
    with pytest.raises(GradcheckError, match="assigns the variable"):
        gradcheck(w.assign_add, 1.0, session=session)
    assert (session.run(w), len(graph)) == (5, 1)


@pytest.mark.parametrize(
    "options",
    [{"eps": 0}, {"atol": -1}, {"rtol": "1"}, {"wrt": [1]}, {"wrt": []}, {"device": "tpu"}],
)
def test_bad_options(options):
    with pytest.raises(ValueError):
        gradcheck(tp.sin, X, **options)


def off_by(factor):
    return tp.custom_gradient(lambda x: (tp.sin(x), lambda g: g * tp.cos(x) * factor))


def test_single_precision_inside_neither_hides_nor_invents_errors():
    def total(function):
        return lambda x: tp.scan(lambda c, r: (c + function(r), None), np.float32(0), x)[0]

    def recurrent(x, w):
        return tp.scan(lambda h, r: (tp.tanh(h @ w + r), None), np.zeros(4, "f"), x)[0]

    points = np.linspace(0.01, 1.2, 300, dtype="f")
    assert "is wrong" in failure(total(off_by(1.01)), points)
    assert "is wrong" in failure(
        lambda x: tp.sum(off_by(-1)(x.astype("f")) + 99), points.astype("d")
    )
    assert gradcheck(total(tp.log), points)
    assert gradcheck(recurrent, (np.tile(X, (4, 1)).astype("f"), 2 * W.astype("f")))
    name = unique("narrow")
    narrow = tp.registry.declare_op(
        name, compute=lambda x: np.sin(x, dtype="f"), infer=lambda x: tp.TensorSpec(x.shape, "f")
    )
    tp.registry.register_gradient(name)(lambda node, g: [g * tp.cos(*node.inputs)])
    with pytest.warns(UserWarning, match="only in single precision"):
        assert gradcheck(narrow, X)


def test_nested_inputs_and_closed_over_variables_are_checked():
    w = tp.Variable(np.ones(2, "f"))
    assert "in leaf 1 of input 0" in failure(
        lambda p, y: off_by(2)(p["b"]) + y, ({"a": 1, "b": X}, X)
    )
    assert "is wrong" in failure(lambda _: off_by(2)(w), w)
    with pytest.warns(UserWarning, match="only zeros are compared"):
        assert gradcheck(lambda _: off_by(2)(w), X)
    assert gradcheck(tp.logsumexp, np.array([1, -np.inf]))


def test_blame_reaches_late_trips_and_small_entries_and_spares_the_loop():
    late = tp.vmap(lambda r: tp.cond(r > 1, off_by(2), tp.identity, r))
    uneven = tp.custom_gradient(lambda x: (tp.exp(x), lambda g: g * tp.exp(x) * (1 + (x < 0))))
    for function, point in [(late, np.linspace(0, 1.2, 50)), (uneven, np.array([30.0, -1]))]:
        assert re.findall(r"rule of '(.*)', at .*test_grad", failure(function, point)) == [
            "<lambda>"
        ]
    chaotic = failure(
        lambda x: tp.scan(lambda c, _: (3.9 * c * (1 - c), None), x, length=30)[0], 0.3
    )
    assert "is wrong" not in chaotic
