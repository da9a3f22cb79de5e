"""`tp.vmap` against a loop."""

import itertools

import numpy as np
import pytest
from op_samples import SAMPLED, comparable, each, natural_types
from support import SLOW_CPU, Feeds, assert_same, on_devices, run, unique

import tensorplay as tp
from tensorplay.registry.apply import apply_op
from tensorplay.registry.examples import drawing, generator
from tensorplay.registry.op import Kind


def looped(function, arguments, axes, rows):
    results = [
        function(*(x if axis is None else x[row] for x, axis in zip(arguments, axes, strict=True)))
        for row in range(rows)
    ]
    return [tp.stack(column) for column in zip(*results, strict=True)]


def choices_of_axes(count):
    """Every way to map some of a few inputs, or a sample of the ways for many."""
    if count > 3:
        return [
            (0,) * count,
            *(tuple(0 if i == j else None for i in range(count)) for j in (0, 1, 2)),
        ]
    return [axes for axes in itertools.product([0, None], repeat=count) if 0 in axes]


@each([op for op in SAMPLED if op.kind is not Kind.SOURCE or op.name == "dimension_size"])
@on_devices("reference", SLOW_CPU)
def test_every_op(op, device):
    rng, feeds, dtype = generator(op), Feeds(), natural_types(op)[-1]
    ours, expected = [], []
    for number, rows in enumerate(
        zip(*(op.samples(drawing(rng, dtype)) for _ in range(3)), strict=True)
    ):
        stacks = [np.stack(column) for column in zip(*(row.inputs for row in rows), strict=True)]
        # Indices are the same in every sample, so they are turned round in one row.
        stacks = [
            np.stack([s[0], np.flip(s[1]), s[2]]) if s.dtype.kind in "iu" else s for s in stacks
        ]

        def function(*inputs, attrs=rows[0].attrs):
            return comparable(op, apply_op(op, inputs, attrs))

        for axes in choices_of_axes(len(stacks)):
            feeds.unknown_sizes = (number + len(ours)) % 2 == 1
            inputs = [
                feeds(s[0] if axis is None else s) for s, axis in zip(stacks, axes, strict=True)
            ]
            ours += tp.vmap(function, axes)(*inputs)
            expected += looped(function, inputs, axes, 3)
    assert ours
    for pair in zip(run(ours, feeds, device), run(expected, feeds, "reference"), strict=True):
        assert_same(*pair)
    # A sparse op's pattern differs from row to row only here. tests/sparse maps its other inputs.
    if op.bare_name not in ("argsort", "searchsorted", "pinv", "sparse_matmul", "sparse_solve"):
        assert "scan" not in {node.op for node in tp.default_graph().nodes}


FUNCTIONS = {
    "cond": lambda x, n, w: [tp.cond(n > 1, lambda: x * w, lambda: tp.ones_like(x))],
    "while": lambda x, n, w: tp.while_loop(
        lambda c: c[0] < n, lambda c: [c[0] + 1, tp.sin(c[2]), c[1] * w], [0, x, np.ones(2)]
    ),
    "while until": lambda x, n, w: [tp.while_loop(lambda c: c.sum() < 9, lambda c: c * w + 1, x)],
    "scan": lambda x, n, w: tp.scan(lambda c, r: (c * w + r, c * n), 1.0, x),
    "checkpoint": lambda x, n, w: [tp.checkpoint(lambda a: tp.sin(a * w) * n)(x)],
    "nested": lambda x, n, w: [tp.vmap(lambda r: r * x * w + n)(x)],
    "indexing": lambda x, n, w: [x.at[n % 2].add(w)[n % 2 + tp.arange(1)], tp.sort(x * w)],
}


@pytest.mark.sweep(7)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_bodies_and_their_gradients(name, device):
    def with_gradients(x, n, w):
        ys = list(FUNCTIONS[name](x, n, w))
        return [*ys, *tp.gradients(ys, [x, w], unconnected="zero")]

    feeds, ours, expected = Feeds(), [], []
    stacks = [np.array([[1.0, 2], [0.5, 3], [2, 0]]), np.array([0, 3, 2]), np.array([1.5, 2, 1.1])]
    for axes in choices_of_axes(3)[: 1 if device == "opencl" else None]:
        inputs = [feeds(s[1] if axis is None else s) for s, axis in zip(stacks, axes, strict=True)]
        both = [tp.vmap(with_gradients, axes)(*inputs), looped(with_gradients, inputs, axes, 3)]
        for results, ys in zip((ours, expected), both, strict=True):
            results += [*ys, *tp.gradients(ys, inputs[::2], unconnected="zero")]
    for pair in zip(run(ours, feeds, device), run(expected, feeds, "reference"), strict=True):
        assert_same(*pair)


def test_per_example_gradients_are_batched_kernels(graph):
    rng = np.random.default_rng(0)
    images, labels, weight = (
        rng.normal(size=(64, 5)),
        rng.integers(0, 3, 64),
        rng.normal(size=(5, 3)),
    )
    feeds, w = Feeds(unknown_sizes=True), tp.Variable(weight)
    grads = tp.vmap(lambda x, y: tp.gradients(tp.nn.cross_entropy(x @ w, y), w)[0])(
        feeds(images), feeds(labels)
    )
    exponentials = np.exp(images @ weight)
    errors = exponentials / exponentials.sum(axis=1, keepdims=True) - np.eye(3)[labels]
    assert_same(run(grads, feeds), images[:, :, None] * errors[:, None])
    assert not any(node.subgraphs for node in graph.nodes)
    products = [node for node in graph.nodes if node.op == "matmul"]
    assert [node.gradient_of for node in products] == [None, products[0]]


def test_users_ops_keep_their_rules():
    names = [unique(kind) for kind in ("on_host", "composite", "constant", "pointwise")]
    ops = [
        tp.registry.declare_op(names[0], compute=lambda x: x / x.sum()),
        tp.registry.declare_op(names[1], expand=lambda x: x / x.sum()),
        tp.registry.declare_op(names[2], expand=lambda x: x / x.sum()),
        tp.registry.declare_op(names[3], compute=lambda x: x / 4, elementwise=True),
    ]
    for name in (*names[:2], names[3]):
        tp.registry.register_gradient(name)(lambda node, g: [g * node.inputs[0]])
    tp.registry.register_non_differentiable(names[2], "for the test")
    x = tp.constant([[1.0, 3], [2, 2]])
    for op, slope in zip(ops, [1, 1, 0, 1], strict=True):
        y = tp.vmap(op)(x)
        value, grad = run([y, *tp.gradients(y, x, unconnected="zero")])
        assert value.tolist() == [[0.25, 0.75], [0.5, 0.5]]
        assert grad.tolist() == [[slope, 3 * slope], [2 * slope, 2 * slope]]
    y = tp.vmap(ops[1])(x)
    with tp.registry.override_gradient({names[1]: lambda node, g: [-g]}):
        assert (run(tp.gradients(y, x))[0] == -1).all()


def test_axes_nest():
    x = np.arange(24.0).reshape(2, 3, 4)

    def function(pair, scale, shift=0):
        return {"sum": pair["a"] * scale + pair["b"] + shift, "same": pair["b"] * 2}

    result = tp.vmap(function, ({"a": -1, "b": None}, None), {"sum": 1, "same": None})(
        {"a": x, "b": np.ones(3)}, 2, shift=1
    )
    values = run(result)
    assert_same(values["sum"], np.moveaxis(x, 2, 1) * 2 + 2)
    assert_same(values["same"], np.full(3, 2.0))


def test_rows_draw_independently_and_gradients_see_their_draws(device):
    x = tp.ones((4, 3, 50), "float32")
    y = tp.vmap(tp.vmap(lambda row: row * tp.random.normal((50,))))(x)
    value, grad = run([y, *tp.gradients(y, x)], device=device, seed=0)
    assert len(np.unique(value)) == value.size
    np.testing.assert_array_equal(value, grad)


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_any_number_of_rows(rows, device):
    feeds, x = Feeds(unknown_sizes=True), np.arange(rows * 3.0).reshape(rows, 3)
    y = tp.vmap(lambda row: tp.concat([row, row.sum()[None]]) @ np.ones((4, 2)))(feeds(x))
    assert_same(run(y, feeds, device), 2 * x.sum(axis=1, keepdims=True) * np.ones(2))


def test_one_row_does_not_broadcast_to_many():
    feeds = Feeds(unknown_sizes=True)
    y = tp.vmap(tp.add)(feeds([1.0, 2]), feeds([1.0]))
    with pytest.raises(ValueError, match="mapped argument"):
        run(y, feeds)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, v: tp.vmap(tp.add)(x, x[:2]), "one size"),
        (lambda x, v: tp.vmap(tp.add)(x, 1.0), "no axis to map"),
        (lambda x, v: tp.vmap(tp.add, (0,))(x, x), "in_axes has"),
        (lambda x, v: tp.vmap(tp.sin, None)(x), "nothing is mapped"),
        (lambda x, v: tp.vmap(tp.sin, 1)(x), "out of range"),
        (lambda x, v: tp.vmap(tp.sin, 0, None)(x), "differs from row to row"),
        (lambda x, v: tp.vmap(v.assign)(x), "cannot be assigned inside"),
        (lambda x, v: tp.vmap(lambda n: tp.ones(n.astype("int64")))(x), "size cannot differ"),
    ],
)
def test_bad_calls_leave_nothing(call, message, graph):
    x, v = tp.constant([1.0, 2, 3]), tp.Variable(0.0)
    with pytest.raises(tp.TensorPlayError, match=message):
        tp.identity(tp.checkpoint(call)(x, v))
    assert len(graph) == 2
