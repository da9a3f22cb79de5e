"""The array functions against NumPy: values, result types, and shapes known only in the run."""

import decimal
import itertools
import operator

import numpy as np
import pytest
import scipy.special
from support import Feeds, assert_same, evaluate, run

import tensorplay as tp

RNG = np.random.default_rng(0)
CUBE = RNG.normal(size=(4, 5, 6))

CALLS = {
    "reshape": lambda xp, x: xp.reshape(x, (2, -1, 3)),
    "reshape method": lambda xp, x: x.reshape(-1, 4).ravel(),
    "expand_dims": lambda xp, x: xp.expand_dims(x, (0, -1)),
    "squeeze": lambda xp, x: xp.squeeze(x[:, :1], 1),
    "transposes": lambda xp, x: xp.swapaxes(x.T, 0, 1).mT.transpose(2, 0, 1),
    "moveaxis": lambda xp, x: xp.moveaxis(x, (0, 1), (-1, 0)),
    "flip": lambda xp, x: xp.flip(x, 1) + xp.flip(x),
    "broadcast_to": lambda xp, x: xp.broadcast_to(x[:, :1], (2, 4, 3, 6)),
    "concat": lambda xp, x: xp.concat([x, x[:, :2] > 0], axis=-2),
    "concat flat": lambda xp, x: xp.concat([x, x[0]], axis=None),
    "stack": lambda xp, x: xp.stack([x * i for i in range(40)], axis=2),
    "take": lambda xp, x: xp.take(x, [[1, -1]], axis=1).sum() + xp.take(x, 7),
    "take_along_axis": lambda xp, x: xp.take_along_axis(x, xp.argmax(x, 1, keepdims=True), 1),
    "sum": lambda xp, x: x.sum((2, 0), keepdims=True) + xp.sum(x > 0),
    "prod": lambda xp, x: xp.prod(x, axis=-1),
    "extremes": lambda xp, x: x.max(1) - xp.min(x),
    "argmin": lambda xp, x: xp.argmin(x) + xp.argmin(xp.round(x), axis=0),
    "mean": lambda xp, x: xp.mean(x, axis=(0, 1)) + xp.mean(x > 0),
    "moments": lambda xp, x: xp.var(x, axis=0, ddof=1) + xp.std(x, correction=2),
    "quantifiers": lambda xp, x: xp.any(x > 1, axis=0) ^ xp.all(x > -1, axis=0),
    "cumulative": lambda xp, x: xp.cumulative_sum(x, axis=1, include_initial=True) + x.cumsum()[-1],
    "cumprod": lambda xp, x: (
        xp.cumprod(x, 0) * xp.cumulative_prod(x[0, 0], include_initial=True)[:6]
    ),
    "vector products": lambda xp, x: (x[0, 0] @ x.mT) @ x[0, :, 0] + x[0, 0] @ x[0, 1],
    "dot": lambda xp, x: xp.dot(x, x.mT) + xp.dot(2, x[0, 0, 0]),
    "clip": lambda xp, x: xp.clip(x, -0.5, x[0]) + x.clip(max=0.1),
    "round": lambda xp, x: xp.round(x * 100, -1) + x.round(2),
    "logic": lambda xp, x: xp.logical_or(
        xp.logical_and(x, x > 0), xp.logical_xor(xp.logical_not(x < 1), 0)
    ),
    "powers": lambda xp, x: xp.square(x) + xp.reciprocal(x) + x**3 + 2**x + x**-1 + (+x) ** 0,
    "parts": lambda xp, x: (x * (1 + 2j)).conj().imag + x.real + x.imag + xp.sign(x * 1j).imag,
    "likes": lambda xp, x: xp.zeros_like(x) + xp.ones_like(x, "int8") + xp.full_like(x, 2.5),
    "creation": lambda xp, x: (
        xp.eye(5, 6, k=1) + xp.arange(1, 4, 0.5) + xp.ones(6) + xp.full((5, 1), 3)
    ),
    "arange": lambda xp, x: xp.arange(xp.shape(x)[2], -3, -2),
    "nested lists": lambda xp, x: xp.asarray([[x[0, 0, 0], 1], [2, x[1, 1, 1]]]),
    "functions": lambda xp, x: np.concatenate([np.sum(x, axis=0), np.linalg.norm(x, axis=0)]),
    "ufuncs": lambda xp, x: np.arctan2(np.abs(x), np.float32(2)),
}


@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_against_numpy(name, unknown_sizes):
    actual = evaluate(lambda x: CALLS[name](tp, x), CUBE, unknown_sizes=unknown_sizes)
    assert_same(actual, CALLS[name](np, CUBE))


def test_against_scipy(device):
    x, labels = CUBE * 300, RNG.integers(0, 6, (4, 5))
    log_probabilities = scipy.special.log_softmax(x, -1)
    pairs = [
        (lambda x: tp.logsumexp(x, (0, 2)), scipy.special.logsumexp(x, (0, 2))),
        (lambda x: tp.nn.softmax(x, 1), scipy.special.softmax(x, 1)),
        (tp.nn.log_softmax, log_probabilities),
        (tp.nn.sigmoid, scipy.special.expit(x)),
        (tp.nn.relu, np.maximum(x, 0)),
        (
            lambda x: tp.nn.cross_entropy(x, labels),
            -np.take_along_axis(log_probabilities, labels[..., None], -1).mean(),
        ),
    ]
    results = evaluate(lambda x: [function(x) for function, _ in pairs], x, device=device)
    for actual, (_, expected) in zip(results, pairs, strict=True):
        assert_same(actual, expected)


def exact_log_softmax(row):
    with decimal.localcontext(prec=400):
        logarithm = sum(decimal.Decimal(float(x)).exp() for x in row).ln()
        return [float(decimal.Decimal(float(x)) - logarithm) for x in row]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_log_softmax_keeps_the_digits_of_a_probability_near_one(dtype, device):
    rows = [[0, -gap, -gap - 1] for gap in (0, 0.5, 1, 10, 20, 40, 80)]
    x = np.array([*rows, [-37, 3, -np.inf], [5, 5, 5], [-np.inf, -np.inf, 2]], dtype)
    expected = np.array(list(map(exact_log_softmax, x)))
    along_rows, along_columns, loss = evaluate(
        lambda x: [tp.nn.log_softmax(x), tp.nn.log_softmax(x.T, 0).T, tp.nn.cross_entropy(x[5], 0)],
        x,
        device=device,
    )
    for pair in [(along_rows, expected), (along_columns, expected), (loss, -expected[5, 0])]:
        np.testing.assert_allclose(*pair, rtol=8 * np.finfo(dtype).eps)


def test_log_softmax_makes_no_more_passes_than_softmax():
    x, session = tp.placeholder("float32", (64, 300)), tp.Session()
    plain, logarithmic = (session.plan(f(x)) for f in (tp.nn.softmax, tp.nn.log_softmax))
    assert len(logarithmic.kernels) <= len(plain.kernels)


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_fails_the_loss_and_its_gradient(label, device):
    feeds = Feeds()
    logits = feeds(np.zeros((2, 3)))
    loss = tp.nn.cross_entropy(logits, feeds([0, label]))
    for fetch in (loss, tp.gradients(loss, logits)):
        with pytest.raises(IndexError, match=f"(?s)label {label} is out of range.*cross_entropy"):
            run(fetch, feeds, device)


S, ROWS, MASK = np.s_, np.array([[3], [0]]), CUBE[..., 0] > 0
KEYS = [
    *(S[1], S[-1, 2, -6], S[1:3], S[:, ::-2], S[..., 4:1:-1], S[-9:99, 3:1], S[()], S[...]),
    *(S[None, 1, ..., None], S[[]], S[[2, 2, -1]], S[ROWS, [0, 4, 4]], S[:, ROWS, [1, 1]]),
    *(S[ROWS, ::-1, [1, 1]], S[1, :, [0, 5]], S[::2, 1, [0, 5]], S[:, [1], None, [2]]),
    *(S[:, [1], ..., [2]], S[MASK], S[MASK, 1:], S[None, :, MASK[0]]),
]


@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize("key", KEYS, ids=lambda key: " ".join(repr(key).split())[:60])
def test_indexing(key, unknown_sizes):
    value = np.arange(CUBE[key].size).reshape(CUBE[key].shape) + 1.0
    written, added = CUBE.copy(), CUBE.copy()
    written[key] = value
    np.add.at(added, key, 2.0)
    results = evaluate(
        lambda x: [x[key], x.at[key].set(value), x.at[key].add(2)],
        CUBE,
        unknown_sizes=unknown_sizes,
    )
    for pair in zip(results, [CUBE[key], written, added], strict=True):
        assert_same(*pair)


@pytest.mark.parametrize("key", KEYS, ids=lambda key: " ".join(repr(key).split())[:60])
def test_a_second_index_of_an_update_does_not_replace_the_first(key):
    updater = tp.constant(CUBE).at[key]
    if key is ...:
        expected = CUBE.copy()
        expected[...][0] = 1
        assert_same(tp.Session(device="reference").run(updater[0].set(1)), expected)
    else:
        with pytest.raises(IndexError, match=r"x.at\[i, j\]"):
            updater[0]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "uint64", "int64"])
@pytest.mark.parametrize("period", [None, 4])
def test_interpolating_integers_does_not_wrap(dtype, period):
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x, knots, table = np.arange(-3, 14) / 4, np.arange(3), np.array([high, low, high], dtype)
    actual = evaluate(lambda *arrays: tp.interp(*arrays, period=period), x, knots, table)
    assert_same(actual, np.interp(x, knots, table, period=period))


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "divmod",
        "pow",
        "and_",
        "or_",
        "xor",
        "lshift",
        "rshift",
    ],
)
def test_every_operator_takes_a_number_on_the_left(name):
    function, x = getattr(operator, name, divmod), np.array([1, 2, 5])
    assert_same(np.array(evaluate(lambda x: function(7, x), x)), np.array(function(7, x)))


TYPES = ["bool", "int8", "uint8", "int16", "int64", "uint64", "float32", "float64", "complex64"]


@pytest.mark.parametrize(
    "name", ["add", "subtract", "divide", "pow", "maximum", "less", "atan2", "bitwise_and"]
)
def test_type_promotion(name):
    arrays = [np.ones(1, dtype) for dtype in TYPES]
    for a, b in itertools.product(arrays, [*arrays, True, 1, 1.0, 1j, np.float64(1)]):
        try:
            expected = getattr(np, name)(a, b).dtype
        except TypeError:
            with pytest.raises(TypeError):
                getattr(tp, name)(tp.constant(a), b)
        else:
            assert getattr(tp, name)(tp.constant(a), b).dtype == (
                "float32" if expected == "float16" else expected
            )


@pytest.mark.parametrize(
    "name", ["sum", "prod", "mean", "var", "max", "cumsum", "abs", "sqrt", "floor", "round"]
)
def test_result_types(name):
    for dtype in TYPES[1:-1]:
        expected = getattr(np, name)(np.ones(1, dtype)).dtype
        assert getattr(tp, name)(tp.ones(1, dtype)).dtype == (
            "float32" if expected == "float16" else expected
        )


def test_integers_of_different_ranges_compare_exactly(device):
    signed, unsigned = np.array([-1, 5, 2**63 - 1]), np.array([2**64 - 1, 5, 2**63], "uint64")

    def compare(a, b):
        return [a < b, b <= a, a == b, b > -1, b == 2**64, a < 2**70]

    assert np.array_equal(
        evaluate(compare, signed, unsigned, device=device), compare(signed, unsigned)
    )
