"""Attention's kernels and its expansion, beside a plain loop over the queries in NumPy."""

import numpy as np
import pytest
from support import SLOW_OPENCL, Feeds, assert_same, check_derivatives, evaluate, on_devices, run

import tensorplay as tp
from tensorplay.graph.errors import ShapeError
from tensorplay.nn import scaled_dot_product_attention as attention


def by_definition(query, key, value, grad, mask=None, is_causal=False):
    """The result and the three gradients, in float64. Hidden keys take no part at all."""
    bias = np.zeros((query.shape[-2], key.shape[-2]))
    if mask is not None:
        bias = bias + (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask)
    if is_causal:
        bias = np.where(np.tri(*bias.shape[-2:], dtype=bool), bias, -np.inf)
    batch, scale = grad.shape[:-2], max(query.shape[-1], 1) ** -0.5
    q, k, v, bias = (
        np.broadcast_to(x.astype(float), (*batch, *x.shape[-2:])) for x in (query, key, value, bias)
    )
    y, dq, dk, dv = (np.zeros(x.shape) for x in (grad, q, k, v))
    for row in np.ndindex(grad.shape[:-1]):
        seen = (*row[:-1], np.flatnonzero(bias[row] > -np.inf))
        scores = k[seen] @ q[row] * scale + bias[row][seen[-1]]
        weights = np.exp(scores - scores.max(initial=-np.inf))
        weights /= weights.sum()
        y[row] = weights @ v[seen]
        slopes = weights * ((v[seen] - y[row]) @ grad[row]) * scale
        dq[row] = slopes @ k[seen]
        dk[seen] += np.outer(slopes, q[row])
        dv[seen] += np.outer(weights, grad[row])
    slopes = (summed_like(*pair) for pair in zip((dq, dk, dv), (query, key, value), strict=True))
    return [x.astype(query.dtype) for x in (y, *slopes)]


def summed_like(x, model):
    x = x.sum(axis=tuple(range(x.ndim - model.ndim)))
    return x.sum(axis=tuple(i for i, n in enumerate(model.shape) if n == 1), keepdims=True)


def drawn(*shapes, dtype="float32"):
    rng = np.random.default_rng(len(shapes))
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def chances(*shape):
    return np.random.default_rng(0).random(shape) < 0.7


def with_gradients(is_causal):
    def function(query, key, value, grad, *mask):
        y = attention(query, key, value, *mask, is_causal=is_causal)
        return [y, *tp.gradients(y * grad, [query, key, value])]

    return function


def assert_all_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_same(ours, theirs)


# The shapes of the query, the key and the value; a mask; and whether it is causal.
CASES = {
    "plain": ((2, 37, 16), (2, 53, 16), (2, 53, 16), None, False),
    "causal, in parts": ((530, 5), (530, 5), (530, 3), None, True),
    "more keys": ((2, 70, 19), (2, 101, 19), (2, 101, 83), None, True),
    "more queries": ((101, 1), (20, 1), (20, 1), None, True),
    "wide heads": ((2, 70, 128), (131, 128), (131, 80), chances(70, 131), False),
    "shared keys": ((2, 3, 17, 8), (2, 1, 50, 8), (50, 8), None, False),
    "padding": ((2, 2, 33, 8),) * 3 + (np.arange(33) >= np.reshape([0, 9], (2, 1, 1, 1)), True),
    "a window": ((2, 200, 4),) * 3 + (abs(np.arange(200) - np.c_[:200]) < 9, False),
    "a bias": ((35, 8), (2, 60, 8), (60, 8), np.where(chances(3, 1, 35, 60), 2.0, -np.inf), False),
    "a mask of queries": ((21, 8), (60, 8), (60, 8), chances(21, 1), False),
    "one query": ((2, 1, 8), (2, 300, 8), (2, 300, 8), chances(1, 300), False),
    "no queries": ((0, 8), (30, 8), (30, 8), None, True),
    "no features": ((9, 0), (30, 0), (30, 8), None, True),
    "no keys": ((30, 8), (0, 8), (0, 8), None, False),
}


def check_case(name, device, dtype="float32", unknown_sizes=False):
    *shapes, mask, is_causal = CASES[name]
    masks = [] if mask is None else [mask]
    batch = np.broadcast_shapes(*(shape[:-2] for shape in (*shapes, np.shape(mask))))
    arrays = drawn(*shapes, (*batch, shapes[0][-2], shapes[2][-1]), dtype=dtype)
    function = with_gradients(is_causal)
    actual = evaluate(function, *arrays, *masks, device=device, unknown_sizes=unknown_sizes)
    assert_all_same(actual, by_definition(*arrays, mask, is_causal))


@pytest.mark.parametrize("name", CASES)
@on_devices("reference", "cpu", SLOW_OPENCL)
def test_values_and_gradients(name, device):
    check_case(name, device)


@pytest.mark.parametrize("name", ["causal, in parts", "padding", "a bias", "one query"])
@on_devices("cpu", SLOW_OPENCL)
def test_unknown_sizes_in_double_precision(name, device):
    check_case(name, device, "float64", unknown_sizes=True)


@pytest.mark.parametrize(
    "name", [n if n == "padding" else pytest.param(n, marks=pytest.mark.slow) for n in CASES]
)
def test_the_schedule_for_gpus(name, gpu):
    check_case(name, gpu)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype", "limits"),
    [
        ("wide heads", "float64", {}),
        ("more keys", "float32", {"largest_work_group": 128, "local_bytes": 8192}),
        ("padding", "float32", {"largest_work_group": 4}),
    ],
)
def test_unknown_sizes_on_gpus_large_and_small(name, dtype, limits, gpu, pose):
    pose(**limits)
    check_case(name, gpu, dtype, unknown_sizes=True)


@pytest.mark.slow
def test_nan_and_infinities_on_a_gpu(gpu):
    for how in ("causal", "additive"):
        test_a_hidden_nan_reaches_only_the_queries_that_see_it(how, 70, gpu)
    for how in ("causal", "padding"):
        test_padding_of_nan_that_the_loss_leaves_out_spoils_no_gradient(how, gpu)
    test_huge_and_infinite_biases(gpu)


@pytest.mark.parametrize("length", [3, 70])
@pytest.mark.parametrize("how", ["causal", "boolean", "additive"])
@on_devices("reference", "cpu", SLOW_OPENCL)
def test_a_hidden_nan_reaches_only_the_queries_that_see_it(how, length, device):
    query, key, value, grad = drawn(*[(length, 6)] * 4)
    key[-1, 0], value[-2, 1], value[-2, 2], value[1, 3] = np.nan, np.nan, np.inf, -np.inf
    allowed = np.tri(length, dtype=bool)
    mask = {"causal": None, "boolean": allowed, "additive": np.where(allowed, 0, -np.inf)}[how]
    with np.errstate(invalid="ignore"):
        expected = by_definition(query, key, value, grad, allowed)[0]
    actual = evaluate(
        lambda *xs: attention(*xs, mask, is_causal=mask is None), query, key, value, device=device
    )
    assert np.isfinite(expected[0]).all()
    assert_same(actual, expected)


@pytest.mark.parametrize("how", ["causal", "padding"])
@on_devices("reference", "cpu", SLOW_OPENCL)
def test_padding_of_nan_that_the_loss_leaves_out_spoils_no_gradient(how, device):
    x, weight = drawn((40, 6), (3, 6, 6))
    x[29:] = np.nan

    def slope(x, weight):
        is_real = ~tp.isnan(x[:, 0])
        y = attention(*(x @ w for w in weight), None if is_causal else is_real, is_causal=is_causal)
        return tp.gradients(tp.where(is_real[:, None], y, 0) ** 2, [weight])[0]

    is_causal = how == "causal"
    expected = evaluate(slope, x[:29], weight, device="reference")
    assert np.isfinite(expected).all()
    assert_same(evaluate(slope, x, weight, device=device), expected)


@on_devices("reference", "cpu")
def test_huge_and_infinite_biases(device):
    """A row that is all -1e30, as some models' masks make it, weighs its keys equally."""
    query, key, value, grad = drawn(*[(60, 4)] * 4)
    bias = np.where(np.tri(60, k=-1), 0, -1e30).astype("float32")
    bias[1] = np.finfo("float32").min
    actual = evaluate(with_gradients(False), query, key, value, grad, bias, device=device)
    assert_all_same(actual, by_definition(query, key, value, grad, bias))
    bias[2, [5, 55]] = np.inf
    actual = evaluate(attention, query, key, value, bias, device=device)
    assert_same(actual[2], (value[5] + value[55]) / 2)


@pytest.mark.parametrize("mask_shape", [(9, 9), (2, 1, 1, 9), (6, 9, 9)])
@pytest.mark.parametrize("unknown_mask", [False, True])
def test_grouped_heads(mask_shape, unknown_mask):
    query, key, value, grad = drawn((2, 6, 9, 4), (2, 2, 9, 4), (2, 2, 9, 4), (2, 6, 9, 4))
    feeds, mask = Feeds(), chances(*mask_shape)
    inputs = list(map(feeds, (query, key, value, grad)))
    feeds.unknown_sizes = unknown_mask
    y, dq, *shared = by_definition(query, key.repeat(3, 1), value.repeat(3, 1), grad, mask)
    expected = [y, dq, *(x.reshape(2, 2, 3, 9, 4).sum(axis=2) for x in shared)]
    assert_all_same(run(with_gradients(False)(*inputs, feeds(mask)), feeds), expected)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(6, 5, 4), (4, 5, 4), (4, 5, 4)], "6 heads, the key 4 and the value 4"),
        ([(5, 4), (5, 3), (5, 4)], "4 features and the key 3"),
        ([(5, 4), (5, 4), (6, 4)], "5 keys and 6 values"),
        ([(5, 4), (6, 4), (6, 4), (6, 5)], "does not broadcast to 5 queries and 6 keys"),
    ],
)
def test_shapes_that_do_not_fit(shapes, message):
    with pytest.raises(ShapeError, match=message):
        attention(*drawn(*shapes))


@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize("single", [0, 1], ids=["query", "key"])
@on_devices("reference", "cpu")
def test_a_mask_stretches_a_single_query_or_key(single, unknown_sizes, device):
    arrays, mask = drawn((9, 4), (20, 4), (20, 3), (9, 3), dtype=float), chances(9, 20)
    arrays[single] = np.broadcast_to(arrays[single][:1], arrays[single].shape)
    expected = by_definition(*arrays, mask)
    arrays[single] = arrays[single][:1]
    expected[1 + single] = expected[1 + single].sum(axis=0, keepdims=True)
    options = {"device": device, "unknown_sizes": unknown_sizes}
    actual = evaluate(with_gradients(False), *arrays, mask, **options)
    for ours, theirs in zip(actual, expected, strict=True):  # Equal keys leave gradients of 0.
        np.testing.assert_allclose(ours, theirs, atol=1e-12, strict=True)


@on_devices("reference", "cpu")
def test_a_mask_does_not_stretch_a_single_value(device):
    arrays = drawn((9, 4), (20, 4), (1, 3), (9, 20))
    with pytest.raises(ShapeError, match="each key"):
        evaluate(attention, *arrays, device=device, unknown_sizes=True)


@pytest.mark.parametrize("scale_shape", [(), (2, 1, 1), (20,)])
def test_second_derivatives_in_every_operand(scale_shape):
    feeds = Feeds()
    shapes = (2, 18, 3), (20, 3), (2, 20, 5), (1, 20), scale_shape
    *xs, bias, scale = map(feeds, drawn(*shapes, dtype="float64"))
    y = attention(*xs, bias, is_causal=True, scale=scale)
    cases = [([y], [*xs, scale]), ([y], [xs[0], bias])]
    check_derivatives(cases, feeds, "cpu", np.random.default_rng(0))


def test_forward_mode_and_batching():
    *arrays, direction = drawn((3, 20, 4), (22, 4), (3, 22, 5), (3, 20, 5), (3, 20, 4), dtype=float)

    def transformed(query, key, value, grad):
        (moved,) = tp.jvp([attention(query, key, value, is_causal=True)], [query], [direction])
        batched = tp.vmap(with_gradients(True), (0, None, 0, 0))(query, key, value, grad)
        return [tp.sum(moved * grad), *batched]

    moved, y, dq, dk, dv = evaluate(transformed, *arrays)
    expected = by_definition(*arrays, is_causal=True)
    assert_all_same([y, dq, dk.sum(axis=0), dv], expected)
    np.testing.assert_allclose(moved, np.sum(expected[1] * direction), rtol=1e-12)
    assert "scan" not in {node.op for node in tp.default_graph().nodes}


def test_dropout_draws_as_it_does_on_the_weights():
    def spelt_out(query, key, value):
        return tp.nn.dropout(tp.nn.softmax(query @ key.mT / 2), rate=0.25) @ value

    results = []
    for function in (lambda *xs: attention(*xs, dropout_rate=0.25), spelt_out):
        with tp.Graph():
            feeds = Feeds()
            results.append(run(function(*map(feeds, drawn(*[(2, 20, 4)] * 3))), feeds, seed=1))
    assert_same(*results)


def test_the_bits_do_not_depend_on_the_threads():
    feeds = Feeds()
    outputs = with_gradients(True)(*map(feeds, drawn(*[(3, 600, 16)] * 4)))
    for one, three in zip(*(run(outputs, feeds, threads=n) for n in (1, 3)), strict=True):
        assert one.tobytes() == three.tobytes()


def test_a_saved_graph(tmp_path, graph):
    arrays = drawn(*[(2, 9, 4)] * 4)
    inputs = [tp.placeholder("float32", (2, None, 4), name=name) for name in "qkvg"]
    names = [y.name for y in with_gradients(True)(*inputs)]
    graph.save(tmp_path / "attention.tpg")
    with tp.Session(tp.Graph.load(tmp_path / "attention.tpg"), "reference") as session:
        actual = session.run(names, dict(zip("qkvg", arrays, strict=True)))
    assert_all_same(actual, by_definition(*arrays, is_causal=True))


@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize("how", ["causal", "padded", "padded in the loss too"])
def test_planned_memory_is_linear_in_the_length(how, unknown_sizes):
    def planned(length):
        feeds = Feeds(unknown_sizes)
        inputs = [feeds(np.zeros((2, length, 8), "float32")) for _ in range(3)]
        is_real = feeds(np.ones((2, 1, length), bool))
        y = attention(*inputs, None if how == "causal" else is_real, is_causal=True)
        loss = tp.where(is_real.mT, y, 0) if "loss" in how else y
        return tp.Session().plan(tp.gradients(loss**2, inputs), feeds).peak_bytes

    short, long = planned(4096), planned(4 * 4096)
    assert long <= 4.01 * short and short < 4096**2
