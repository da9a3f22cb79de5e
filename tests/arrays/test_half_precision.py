"""float16 and bfloat16: storage that movement keeps, and that arithmetic reads as float32."""

import copy
import math
import pickle

import ml_dtypes
import numpy as np
import pytest
from function_cases import CASES, ours
from op_samples import SAMPLED
from routine_cases import ROUTINES
from support import Feeds, assert_same, evaluate, run

import tensorplay as tp
from tensorplay.compiler import observers
from tensorplay.graph.dtypes import is_half
from tensorplay.graph.traversal import ancestors
from tensorplay.registry.apply import apply_op
from tensorplay.registry.examples import drawing, generator

each_type = pytest.mark.parametrize("half", [tp.float16, tp.bfloat16], ids=str)

# The functions that only move or choose elements.
MOVING = """append array_split asarray atleast_1d atleast_2d atleast_3d block broadcast_arrays
    broadcast_to choose column_stack compress concat conj copy delete diag diagflat diagonal dsplit
    dstack empty_like expand_dims extract fft.fftshift fft.ifftshift fill_diagonal flip fliplr
    flipud from_dlpack full full_like hsplit hstack identity imag insert linalg.block_diag
    linalg.diagonal linalg.matrix_transpose matrix_transpose meshgrid moveaxis ones_like
    permute_dims place positive put put_along_axis ravel real repeat reshape resize roll rollaxis
    rot90 split squeeze stack stop_gradient swapaxes take take_along_axis tile transpose tril triu
    unstack vsplit vstack where zeros_like"""
# Those that keep the type for some of their arguments, or in some of their results.
MAY_MOVE = """apply_along_axis pad partition setdiff1d sort top_k union1d unique unique_all
    unique_counts unique_inverse unique_values"""
MOVING_OPS = """barrier broadcast_to cast concat dimension_size ensure_shape flip gather identity
    pad permute_dims require reshape scatter_set skew_pad skew_slice slice stop_gradient where"""


def every(half):
    return np.arange(2**16, dtype="uint16").view(half)


def numbers(half, *shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(half)


def fed(array, feeds):
    x = tp.placeholder(array.dtype, array.shape)
    feeds[x] = array
    return x


def assert_identical(actual, expected):
    """The same type and bits, apart from those of a NaN."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(expected)
        assert np.array_equal(np.isnan(actual), is_nan)
    assert actual[~is_nan].tobytes() == expected[~is_nan].tobytes()


def steps(half):
    """Each number from 0 up, the next one, and the exact midpoint between the two."""
    infinity = int(np.array(np.inf, half).view("uint16"))
    low, high = every(half)[:infinity], every(half)[1 : infinity + 1]
    exact = low.astype("float64")
    gaps = np.diff(exact)
    return low, high, exact + np.append(gaps, gaps[-1]) / 2


@each_type
def test_every_value_widens_exactly(half, device):
    feeds = {}
    x = fed(every(half), feeds)
    single, double, moved = run([x.astype("float32"), x.astype("float64"), x[::-1]], feeds, device)
    with np.errstate(invalid="ignore"):
        assert_identical(single, every(half).astype("float32"))
        assert_identical(double, every(half).astype("float64"))
    assert moved.tobytes() == every(half)[::-1].tobytes()


@each_type
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_rounding_is_to_nearest_even_at_every_step(half, source, device):
    low, high, middle = steps(half)
    ties, even = middle.astype(source), np.where(low.view("uint16") % 2, high, low)
    limits = np.finfo(source)
    odd = np.array([np.inf, np.nan, limits.max, limits.smallest_subnormal], source)
    payloads = np.array([0x7F800001, 0x7FFFFFFF], "uint32").view("float32")
    with np.errstate(invalid="ignore"):
        given = [low, np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf), odd, payloads]
        given = np.concatenate([each.astype(source) for each in given])
    ends = np.array([np.inf, np.nan, np.inf, 0, np.nan, np.nan], half)
    expected = np.concatenate([low, low, even, high, ends])
    actual = evaluate(lambda x: x.astype(half), np.stack([given, -given]), device=device)
    assert_identical(actual, np.stack([expected, -expected]))


def test_integers_are_rounded_once(device):
    """Each is just beside a tie, and float32 would make it one."""
    arrays = [
        np.array([2**30 + 2**22 + 1, -(2**30) - 2**22 - 1, 2**30 + 3 * 2**22 - 1, 2**31 - 1], "i4"),
        np.array([2**62 + 2**54 + 1, -(2**63), 2**63 - 1], "i8"),
        np.array([2**63 + 2**55 + 1, 2**64 - 1], "u8"),
        np.array([True, False]),
    ]
    up = 1 + 2.0**-7
    expected = [[2**30 * up, -(2**30) * up, 2**30 * up, 2**31], [2**62 * up, -(2**63), 2**63]]
    expected += [[2**63 * up, 2**64], [1, 0]]
    found = evaluate(lambda *xs: [x.astype("bfloat16") for x in xs], *arrays, device=device)
    assert [each.tolist() for each in found] == expected


@each_type
def test_casts_between_all_kinds_of_type(half, device):
    other = tp.float16 if half == tp.bfloat16 else tp.bfloat16
    x, scalar = tp.constant([1.5, -300, 0, np.nan], half), tp.constant(2.5, half)
    casts = [x.astype(each) for each in ("int8", "bool", "complex64", other)]
    scalars = [scalar, scalar * 2, tp.constant(0.1).astype(half), tp.full((2,), -0.0, half)]
    found = run([*casts, *scalars], device=device)
    expected = [np.array([1, -128, 0, 0], "int8"), np.array([True, True, False, True])]
    expected += [np.array([1.5, -300, 0, np.nan], each) for each in ("complex64", other)]
    expected += [np.array(2.5, half), np.array(5, "f4"), np.array(0.1, half)]
    for pair in zip(found, [*expected, np.full(2, -0.0, half)], strict=True):
        assert_identical(*pair)


@each_type
def test_a_tensor_has_the_type_only_where_it_is_named(half):
    array = numbers(half, 3)
    unnamed = [tp.Variable(array), tp.constant(array), tp.asarray(array), tp.zeros_like(array)]
    assert {x.dtype for x in [*unnamed, tp.jit(lambda x: x)(array)]} == {tp.float32}
    named = [tp.Variable(array, dtype=half), tp.Variable([1, 2], dtype=half.name)]
    named += [tp.Variable(tp.constant(1, half)), tp.zeros(2, half), tp.eye(2, dtype=half)]
    named += [tp.arange(3, dtype=half), tp.linspace(0, 1, 3, dtype=half), tp.asarray(array, half)]
    assert {x.dtype for x in named} == {half}
    assert tp.Variable([1, 2], dtype="float64").dtype == tp.float64
    assert tp.isdtype(half, ("bool", "real floating")) and not tp.isdtype(half, tp.float32)
    assert tp.finfo(half).eps == ml_dtypes.finfo(half).eps


@each_type
def test_promotion(half):
    x, other = tp.placeholder(half, (2,)), tp.float16 if half == tp.bfloat16 else tp.bfloat16
    single = [x + x, x * 2, -x, x @ x, x.sum(), x.max(), tp.concat([x, x.astype(other)])]
    single += [tp.where(x > 0, x, 0.1), x.at[0].add(1), x.at[[0]].add(1), x + np.int8(1)]
    assert {y.dtype for y in single} == {tp.float32} == {tp.result_type(half, 1.0)}
    assert (x + np.ones(2)).dtype == tp.float64
    with pytest.raises(TypeError, match=f"{half} only stores numbers"):
        tp.sum(x, dtype=half)


@each_type
def test_indexing_and_updates_keep_the_type(half, device):
    array, feeds = numbers(half, 40, 19), {}
    x, rows = fed(array, feeds), fed(np.array([3, 0, 39]), feeds)
    keys = [(rows, [3, 0, 39]), *((key, key) for key in [np.s_[2], np.s_[::-2, 1:], np.s_[:, 4]])]
    found = run([(x[key], x.at[key].set(0.1)) for key, _ in keys], feeds, device)
    for (read, written), (_, key) in zip(found, keys, strict=True):
        expected = array.copy()
        expected[key] = 0.1
        assert_identical(read, array[key])
        assert_identical(written, expected)


@each_type
def test_an_assignment_rounds_once(half, device):
    tie = float(ml_dtypes.finfo(half).eps) / 2
    v, x = tp.Variable(np.ones(2), dtype=half), tp.placeholder("float32", (2,))
    with tp.Session(device=device) as session:
        session.run(v.assign_add([tie, tie * (1 + 2**-12)]))
        assert_identical(session.run(v), np.array([1, 1 + 2 * tie], half))
        session.assign({v: [0.1, np.inf]})
        assert_identical(session.run(v), np.array([0.1, np.inf], half))
        with pytest.raises(tp.TensorPlayError, match=f"too large, and cannot become {half}"):
            session.run(v.assign(x), {x: [0, 3.4e38]})
        with pytest.raises(tp.TensorPlayError, match="too large"):
            session.assign({v: [0, 3.4e38]})


def test_a_large_integer_is_not_assigned_to_float16():
    v = tp.Variable(0, dtype="float16")
    with pytest.raises(tp.TensorPlayError, match="too large"):
        run(v.assign(tp.constant(70_000)), device="reference")


@pytest.mark.parametrize("name", dict.fromkeys([*CASES, *ROUTINES]))
def test_every_function_gives_what_it_does_for_float32(name):
    for case in (*CASES.get(name, ()), *ROUTINES.get(name, ())[:2]):
        feeds = {}
        inputs = [
            fed(a.astype(tp.bfloat16) if a.dtype.kind == "f" else a, feeds) for a in case.arrays
        ]
        halves = [x for x in inputs if is_half(x.dtype)]
        if not halves:
            continue
        singles = [x.astype("float32") if is_half(x.dtype) else x for x in inputs]
        both = [case.apply(ours(name), tp, each) for each in (inputs, singles)]
        for ys in both:
            floating = [y for y in ys if tp.isdtype(y.dtype, "real floating") and case.is_smooth]
            ys += tp.gradients(floating, halves, unconnected="zero")
        with tp.Session(device="reference") as session:
            found = session.run(both, feeds)
        for position, (actual, expected) in enumerate(zip(*found, strict=True)):
            is_result = position < len(found[0]) - len(halves)
            if name in MOVING.split() and is_result and expected.dtype == tp.float32:
                expected = expected.astype(actual.dtype if "dtype" in case.options else tp.bfloat16)
            elif name in MAY_MOVE.split() and is_result:
                actual = actual.astype("float32") if is_half(actual.dtype) else actual
            assert_identical(actual, expected)


def network(x, w):
    nn, row, labels = tp.nn, w[0], np.arange(4) % 3
    images, kernel = x.reshape(1, 2, 2, 3), w.reshape(1, 1, 3, 4)
    return [
        *(f(x) for f in (nn.gelu, nn.silu, nn.elu, nn.leaky_relu)),
        *(f(x, row) for f in (nn.layer_norm, nn.rms_norm)),
        *(f(images, 2) for f in (nn.max_pool2d, nn.avg_pool2d)),
        *(f(x, labels) for f in (nn.cross_entropy, nn.nll_loss)),
        nn.mse_loss(x, np.full((4, 3), 0.1, "float32")),
        nn.batch_norm(x, row, abs(row), training=False),
        nn.conv2d(images, kernel),
        nn.group_norm(images, 3, row),
        tp.stats.norm.logpdf(x, w),
        nn.scaled_dot_product_attention(x, w, w, x[:, :1]),
        nn.embedding(labels, w) + 0,
        tp.optim.clip_by_global_norm([x], 0.1)[0][0],
    ]


@each_type
def test_layers_give_what_they_do_for_float32(half):
    feeds = {}
    x, w = (fed(numbers(half, 4, 3, seed=seed), feeds) for seed in (0, 1))
    both = [network(x, w), network(x.astype("float32"), w.astype("float32"))]
    for pair in zip(*run(both, feeds, "reference"), strict=True):
        assert_identical(*pair)
    statistics = [tp.Variable(np.ones(3), trainable=False, dtype=half) for _ in range(2)]
    with pytest.raises(TypeError, match="round away"):
        tp.nn.batch_norm(x, *statistics, training=True)


def test_only_ops_that_move_elements_get_a_16_bit_operand():
    reached = set()
    for op in SAMPLED:
        for inputs, attrs in op.samples(drawing(generator(op), "float32"))[:1]:
            arrays = map(np.asarray, inputs)
            xs = [
                tp.placeholder(tp.float16 if a.dtype.kind == "f" else a.dtype, a.shape)
                for a in arrays
            ]
            try:
                result = apply_op(op, xs, attrs)
            except TypeError:
                continue
            nodes = ancestors(result if isinstance(result, tuple) else [result])
            reached |= {n.op for n in nodes if any(is_half(x.dtype) for x in n.inputs)}
    assert reached == set(MOVING_OPS.split())


def test_a_users_op_gets_float32():
    x = tp.placeholder("bfloat16", (2,))
    twice = tp.registry.declare_op("twice_a_half", compute=lambda x: x + x)
    assert_same(run(twice(x), {x: [1, 2]}), np.array([2, 4], "float32"))


def with_control_flow(w, store):
    @tp.custom_gradient
    def reverse(x):
        return x[::-1], lambda grad: 2 * grad[::-1]

    def step(carry, row):
        following = tp.cond(row[0] > 0, lambda: store(carry * row), lambda: row)
        return following, tp.tanh(following @ w.T)

    last, rows = tp.scan(step, w[0], reverse(w))
    _, end = tp.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, store(s[1] * last)), (0, w[1]))
    picked = tp.vmap(lambda row, i: row[i])(w, tp.constant([0, 2, 1, 1]))
    return rows.sum() + tp.checkpoint(lambda x: (x * x).sum())(end) + picked.sum()


@each_type
def test_derivatives_through_control_flow_are_float32(half, device):
    """A rounding has the slope 1, so the same program is written with a float32 copy of each."""
    feeds = {}
    w = fed(numbers(half, 4, 3), feeds)
    single = w.astype("float32")
    ys = with_control_flow(w, lambda x: x.astype(half))
    expected = with_control_flow(single, lambda x: x.astype(half).astype("float32"))

    def derivatives(y, x):
        return [y, *tp.gradients(y, x), *tp.jvp(y, x, [np.full((4, 3), 0.1)])]

    wanted = run(derivatives(expected, single), feeds, "reference")
    for pair in zip(run(derivatives(ys, w), feeds, device), wanted, strict=True):
        assert_same(*pair)


@each_type
def test_other_derivatives_are_float32(half):
    v = tp.Variable([1, 2, 3], dtype=half)
    y, thirds = (v**3).sum(), np.full(3, 1 / 3, "float32")
    fetches = [tp.hessian(y, v), tp.jacobian(v[::-1], v, mode="forward"), tp.hvp(y, v, thirds)]
    fetches += [*tp.gradients(v, v, thirds), tp.grad(lambda x: x[1])(v), v.grad]
    fetches += [
        tp.sparse.jacobian(v * v, v).values,
        *tp.gradients(tp.ones(()), v, unconnected="zero"),
    ]
    expected = [np.diag([6, 12, 18]), np.eye(3)[::-1], [2, 4, 6], thirds, [0, 1, 0], [3, 12, 27]]
    with tp.Session(device="reference") as session:
        session.run(tp.autograd.backward(y))
        for found, wanted in zip(
            session.run(fetches), [*expected, [2, 4, 6], [0] * 3], strict=True
        ):
            assert_same(found, np.array(wanted, "float32"))


@each_type
def test_an_optimiser_trains_beside_a_16_bit_variable_but_refuses_it(half):
    frozen, trained = tp.Variable([2.0], "frozen", dtype=half), tp.Variable([1.0], dtype="float32")
    loss, optimiser = (frozen * trained).sum(), tp.optim.SGD(0.25)
    with pytest.raises(TypeError, match=f"'frozen' is {half}, in which small steps"):
        optimiser.minimize(loss)
    with pytest.raises(TypeError, match="round away"):
        optimiser.apply_gradients([([1.0], frozen)])
    with tp.Session(device="reference") as session:
        session.run(optimiser.minimize(loss, [trained]))
        assert session.run(trained) == 0.5


@each_type
def test_graphs_are_saved_and_copied(half, graph, tmp_path):
    w = tp.Variable(numbers(half, 4, 3), "w", dtype=half)
    tp.identity(tp.concat([w, tp.constant(np.ones((1, 3)), half)]), name="y")
    tp.identity(with_control_flow(w, lambda x: x.astype(half)), name="loss")
    graph.save(tmp_path / "half.tpg")
    copies = [tp.Graph.load(tmp_path / "half.tpg"), pickle.loads(pickle.dumps(graph))]
    results = []
    for each in (graph, *copies, copy.deepcopy(graph)):
        with each, tp.Session(each, device="reference") as session:
            results.append(session.run(["y", *tp.gradients(each["loss"], each["w"])]))
            for pair in zip(results[-1], results[0], strict=True):
                assert_identical(*pair)
    assert results[0][0].dtype == half


@each_type
def test_an_overflow_in_rounding_is_an_anomaly(half):
    x = tp.placeholder("float32", (2,))
    y = x.astype(half)[::-1] * 2
    with (
        tp.autograd.detect_anomaly(),
        pytest.raises(tp.AnomalyError, match="a cast, made an infinity"),
    ):
        run(y, {x: [1, 3.4e38]})


@each_type
@pytest.mark.parametrize("rows", [1, 3, 40])
def test_products_store_no_float32_copy(half, rows, compiled_device):
    array, feeds = numbers(half, 300, 500), Feeds()
    w = tp.Variable(array, dtype=half)
    x, ids = feeds(numbers("float32", rows, 300)), feeds(np.arange(rows) * 7)
    hidden = (x @ w + w[ids]) @ w.T
    fetches = [hidden, *tp.gradients(hidden, x)]
    with tp.Session(device=compiled_device) as session:
        found, planned = session.run(fetches, feeds), session.plan(fetches, feeds).peak_bytes
    exact = array.astype("float64")
    assert_same(found[0], ((feeds[x] @ exact + exact[feeds[ids]]) @ exact.T).astype("float32"))
    assert_same(found[1], (np.ones((rows, 300)) @ exact @ exact.T).astype("float32"))
    assert planned < array.nbytes + 4 * array.size * 0.75


@pytest.mark.parametrize("rows", [(3,), (2, 2), (4, 1), (7, 1), (2, 3, 1)], ids=str)
def test_a_few_rows_read_a_weight_once(rows):
    array, feeds = numbers(tp.bfloat16, 300, 500), Feeds()
    w, exact = tp.Variable(array, dtype=tp.bfloat16), array.astype("float64")
    for matrix, expected in [(w, exact), (w.T, exact.T)]:
        x = feeds(numbers("float32", *rows, len(expected)))
        stages = {}
        with observers.observing(stages.__setitem__):
            assert_same(run(x @ matrix, feeds), (feeds[x] @ expected).astype("float32"))
        readers = [g for g in stages["fusion"].groups if any(v.op == "state" for v in g.reads)]
        # A sum over a batch would go through the weight again for each of its rows.
        (anchor,) = (group.anchor for group in readers)
        assert anchor.op == "matmul" or math.prod(anchor.inputs[0].shape) == w.size


def test_a_cache_is_updated_in_place():
    cache = tp.Variable(np.zeros((3, 2048, 16)), dtype=tp.bfloat16)
    row, position = tp.placeholder("float32", (3, 16)), tp.placeholder("int64", ())
    update, feeds = (
        cache.assign(cache.at[:, position].set(row)),
        {row: np.ones((3, 16)), position: 5},
    )
    with tp.Session() as session:
        assert session.plan(tp.group(update), feeds).peak_bytes < 2.1 * cache.size
        session.run(tp.group(update), feeds)
        assert session.run(cache.sum(axis=(0, 2)))[4:7].tolist() == [0, 48, 0]


def test_a_loop_reads_its_weight_without_a_float32_copy():
    w = tp.Variable(numbers(tp.bfloat16, 300, 300), dtype=tp.bfloat16)
    start = tp.placeholder("float32", (300,))
    y = tp.fori_loop(0, 3, lambda _, h: tp.tanh(h @ w), start)
    with tp.Session() as session:
        plan = session.plan([y, *tp.gradients(y, start)], {start: np.ones(300)})
    assert plan.peak_bytes < 3 * w.size
