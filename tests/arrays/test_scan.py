import numpy as np
import pytest
from support import Feeds, assert_same, check_derivatives, evaluate, gradient_of, run, unique

import tensorplay as tp


@pytest.mark.parametrize("reverse", [False, True])
def test_against_a_python_loop(reverse, device):
    rng = np.random.default_rng(0)
    weight, start = rng.normal(size=(4, 4)) / 2, rng.normal(size=4)
    xs, w = tp.placeholder("float64", (None, 4)), tp.Variable(weight)

    def step(carry, x):
        hidden = tp.tanh(carry["hidden"] @ w + x)
        return {"count": carry["count"] + 1, "hidden": hidden}, (hidden.sum(), None)

    fetches = tp.scan(step, {"hidden": start, "count": 0}, xs, reverse=reverse)
    with tp.Session(device=device) as session:
        for length in (5, 300, 1, 0):
            rows, hidden, sums = rng.normal(size=(length, 4)), start, np.zeros(length)
            for i in range(length)[:: -1 if reverse else 1]:
                hidden = np.tanh(hidden @ weight + rows[i])
                sums[i] = hidden.sum()
            last, (ys, nothing) = session.run(fetches, {xs: rows})
            assert (last["count"], nothing) == (length, None)
            assert_same(last["hidden"], hidden, ulps=1024)
            assert_same(ys, sums, ulps=1024)


def test_carries_change_together(device):
    def step(carry, _):
        a, b, grid = carry
        return (b, a + b, grid.T), a

    (_, _, grid), ys = run(
        tp.scan(step, (0, 1, np.arange(9).reshape(3, 3)), length=7), device=device
    )
    assert ys.tolist() == [0, 1, 1, 2, 3, 5, 8]
    assert grid[0].tolist() == [0, 3, 6]


@pytest.mark.parametrize("unknown_sizes", [False, True])
def test_derivatives(unknown_sizes, device):
    rng, feeds = np.random.default_rng(1), Feeds(unknown_sizes)
    xs, start, w = (feeds(rng.normal(size=shape)) for shape in [(4, 3), (3,), (3,)])
    derived = tp.sin(w)

    def step(carry, x):
        return (tp.tanh(carry[1] * w + x), carry[0] * derived), carry[0] @ x

    last, ys = tp.scan(step, (start, tp.ones_like(start)), xs)
    check_derivatives([([last[0], ys], [xs, start, w])], feeds, device, rng)


def test_nested_loops(device):
    def function(x):
        def outer(carry, _):
            return tp.scan(lambda inner, _: (inner * x, None), carry, length=2)[0], None

        return tp.scan(outer, 1.0, length=3)[0]

    assert evaluate(lambda x: [function(x), gradient_of(function)(x)], 2.0, device=device) == [
        64,
        192,
    ]


def test_a_numpy_op_in_the_body_runs_and_differentiates(device):
    name = unique("sine")
    sine = tp.registry.declare_op(name, compute=np.sin, elementwise=True)
    tp.registry.register_gradient(name)(lambda node, g: [g * tp.cos(node.inputs[0])])
    feeds = Feeds(unknown_sizes=True)
    xs, w = feeds([0.1, 0.2, 0.3]), feeds(0.7)
    last, ys = tp.scan(lambda carry, x: (sine(carry * w + x),) * 2, 1.0, xs)
    assert_same(run(last, feeds, device), np.sin(np.sin(np.sin(0.8) * 0.7 + 0.2) * 0.7 + 0.3))
    assert name in [node.op for node in tp.Session(device=device).plan(last, feeds).host_nodes]
    check_derivatives([([last, ys], [xs, w])], feeds, device, np.random.default_rng(0))


def test_gradients_inside_a_body_reach_through_what_it_closes_over():
    w = tp.constant(3.0)
    square = w * w
    _, slopes = tp.scan(lambda c, x: (c, tp.gradients(square * x, w)[0]), 0.0, np.array([1.0, 2.0]))
    assert run(slopes).tolist() == [6, 12]


def test_an_op_without_a_gradient_matters_only_between_xs_and_ys():
    opaque = tp.registry.declare_op(unique("opaque"), compute=np.cos)
    x = tp.constant(2.0)
    (power, other, _), _ = tp.scan(
        lambda c, _: ((c[0] * x + 0 * c[2], opaque(c[1] * x), opaque(c[2])), None),
        (1.0, 1.0, 1.0),
        length=3,
    )
    assert run(tp.gradients(power, x)) == [12]
    with pytest.raises(tp.GradientNotRegisteredError):
        tp.gradients(other, x)


def test_size_does_not_grow_with_the_trips():
    def sizes(length):
        with tp.Graph() as graph:
            x = tp.placeholder("float32", (1000,))
            last, _ = tp.scan(lambda carry, _: (tp.sin(carry), carry), x, length=length)
            tp.gradients(last, x)
            return len(graph), tp.Session().plan(last).peak_bytes

    # A long loop also has a record of its progress, of one cache line.
    (nodes, short), long = sizes(5), sizes(50_000)
    assert long == sizes(50_000_000) == (nodes, short + 64)


def test_a_python_number_takes_the_type_that_the_body_gives_it():
    total, _ = tp.scan(lambda c, x: (c + x, None), 0, np.array([0.5, 1.0]))
    assert run(total) == 1.5


@pytest.mark.parametrize("start", [0, 0.0])
def test_a_python_number_has_the_precision_of_the_rows(start):
    rows = np.ones(2, "float32")
    assert tp.scan(lambda c, x: (c + x, None), start, rows)[0].dtype == "float32"
    assert tp.scan(lambda c, x: (c + x * np.float64(2), None), start, rows)[0].dtype == "float64"


def test_a_failed_check_ends_the_loop(device):
    table = tp.constant([1, 2, 7])
    with pytest.raises(IndexError, match="index 7"):
        run(tp.scan(lambda i, _: (table[i], None), 0, length=2**40)[0], device=device)


@pytest.mark.parametrize(
    ("body", "xs", "message"),
    [
        (lambda c, x: c, np.ones(3), r"return \(carry, y\)"),
        (lambda c, x: ((c, c), x), np.ones(3), "nested as `init` is"),
        (lambda c, x: (c[:1], x), np.ones(3), "leaves it with shape"),
        (lambda c, x: (c > 0, x), np.ones(3), "leaves it as bool"),
        (lambda c, x: (c, None), (np.ones(3), np.ones(4)), "must have 3 rows"),
        (lambda c, x: (c, None), 1.0, "first axis"),
        (lambda c, x: (c, None), None, "`length`"),
        (lambda c, x: (c, tp.Variable(0.0).assign(x)), np.ones(3), "inside control flow"),
        (lambda c, x: tp.device("cpu"), np.ones(3), "top level"),
    ],
)
def test_bad_loops(body, xs, message, graph):
    with pytest.raises(tp.TensorPlayError, match=message):
        tp.scan(body, np.zeros(2), xs)
    assert len(graph) == 0


def test_shapes_that_differ_only_in_the_run(device):
    with pytest.raises(ValueError, match="must have 3 rows"):
        evaluate(
            lambda a, b: tp.scan(lambda c, x: (c, x), 0, (a, b)),
            [1, 2, 3],
            [1],
            device=device,
            unknown_sizes=True,
        )
    with pytest.raises(ValueError, match="leaves it with shape"):
        evaluate(
            lambda a, b: tp.scan(lambda c, _: (c + b, None), a, length=2),
            [1],
            [1, 2],
            device=device,
            unknown_sizes=True,
        )


def test_a_tensor_cannot_escape_its_body():
    leaked = []
    tp.scan(lambda c, x: (leaked.append(x) or c, None), 0.0, np.ones(2))
    with pytest.raises(ValueError, match="only inside a control-flow body"):
        leaked[0] + 1
