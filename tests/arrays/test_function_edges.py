"""What the walk over the functions does not reach: failures, empty sizes, and the namespace."""

import numpy as np
import pytest
from support import assert_same, evaluate, gradient_of, run

import tensorplay as tp

SINGULAR = np.array([[1.0, 2.0], [2.0, 4.0]])


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (tp.linalg.inv, "inv"),
        (lambda a: tp.linalg.solve(a, np.ones(2)), "solve"),
        (lambda a: tp.linalg.solve_triangular(a * [1, 0], np.ones(2)), "solve_triangular"),
        (lambda a: tp.linalg.cholesky(-a), "cholesky"),
    ],
)
def test_a_singular_or_indefinite_matrix_names_its_node(function, op, device):
    with pytest.raises(
        tp.linalg.LinAlgError, match=f"(?s)node '.*{op}_\\d+'.*at .*tests"
    ) as caught:
        evaluate(function, SINGULAR, device=device)
    assert isinstance(caught.value, tp.TensorPlayError)


@pytest.mark.parametrize("name", ["inv", "det", "cholesky", "eigh", "expm"])
def test_a_matrix_that_is_not_square(name):
    for unknown_sizes in (False, True):
        with pytest.raises(tp.linalg.LinAlgError, match="square"):
            evaluate(getattr(tp.linalg, name), np.ones((2, 3)), unknown_sizes=unknown_sizes)


@pytest.mark.parametrize("name", ["svdvals", "eigvalsh", "pinv", "expm", "cholesky"])
def test_nan_stays_in_its_own_matrix(name):
    stack = np.stack([np.eye(2), np.full((2, 2), np.nan)])
    result = evaluate(getattr(tp.linalg, name), stack)
    assert np.isfinite(result[0]).all()
    assert np.isnan(result[1]).all()


def test_least_squares_of_deficient_rank():
    solution, _, rank, _ = evaluate(tp.linalg.lstsq, SINGULAR, [1.0, 0.0])
    assert_same(solution, np.linalg.lstsq(SINGULAR, [1.0, 0.0])[0])
    assert rank == 1


def test_a_negative_cutoff_means_machine_precision():
    solution = evaluate(lambda a: tp.linalg.lstsq(a, [1.0, 2.0], rcond=-1)[0], np.diag([1.0, 0.0]))
    assert solution.tolist() == [1, 0]


def test_small_integers_do_not_overflow_on_the_way():
    data, ids = np.full(256, 200, "uint8"), np.full(256, 255, "uint8")
    results = [
        tp.segment_sum(data, ids)[255],
        tp.segment_mean(data, ids)[255],
        tp.polyval(data[:2], 10),
    ]
    assert run(results) == [51200, 200, 2200]
    assert run(tp.segment_sum(np.zeros(0), [], 2)).tolist() == [0, 0]


def test_interpolation_beside_infinities():
    x, knots = np.arange(-1, 6.5, 0.5), np.arange(6.0)
    table = np.array([-np.inf, 1, 2, np.inf, np.inf, 0])
    assert_same(evaluate(tp.interp, x, knots, table), np.interp(x, knots, table))


def test_arguments_that_could_be_misread():
    x = tp.ones((1, 6))
    assert tp.pad(x, {1: 2}).shape == (1, 10)
    assert len(tp.split(x, np.array(3), axis=1)) == 3
    assert (np.ndim(x), np.size(x), np.sum(x, out=None).shape) == (2, 6, ())
    assert tp.random.normal(mean=x).shape == x.shape
    assert (
        tp.cond(True, lambda a, b: a * b, lambda a, b: a, x.astype("float32"), 2.0).dtype
        == "float32"
    )


def test_the_gradient_of_expm_at_any_scale():
    a = np.array([[0.1, 1.0], [-2.0, 0.3]])
    plain = evaluate(gradient_of(tp.linalg.expm), a)
    assert_same(evaluate(gradient_of(lambda a: 1e40 * tp.linalg.expm(a)), a), 1e40 * plain)


ON_EMPTY = [
    *(
        tp.sort,
        tp.cumsum,
        tp.cumprod,
        tp.prod,
        tp.tril,
        tp.trace,
        tp.diff,
        tp.linalg.norm,
        tp.fft.fft,
    ),
    *(tp.linalg.pinv, tp.linalg.svdvals, tp.special.erfinv, lambda x: tp.linalg.qr(x).R),
    *(lambda x: tp.einsum("ij,ik", x, x), lambda x: tp.pad(x, 1), lambda x: tp.roll(x, 2, 0)),
]


@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize("function", ON_EMPTY)
def test_the_gradient_of_an_empty_tensor(function, unknown_sizes):
    empty = np.zeros((0, 3))
    assert_same(evaluate(gradient_of(function), empty, unknown_sizes=unknown_sizes), empty)


def test_einsum_chooses_a_cheap_order():
    a, b, v = (tp.placeholder("float32", shape) for shape in [(300, 300), (300, 300), (300,)])
    assert tp.Session().plan(tp.einsum("ij,jk,k->i", a, b, v)).flops == 4 * 300 * 300


@pytest.mark.parametrize(
    "subscripts", ["ij,jk", "ijk,kl", "ij,ij->k", "ij,kl->ii", "ij", "i$,jk", "ii,jk"]
)
def test_einsum_refuses_what_does_not_fit(subscripts):
    with pytest.raises(tp.TensorPlayError):
        tp.einsum(subscripts, np.ones((2, 3)), np.ones((2, 3)))


def test_sorting_long_lines_with_ties(compiled_device):
    x = tp.placeholder("float32", (2, None))
    fetches = [tp.argsort(x), tp.argsort(x, descending=True), tp.searchsorted(tp.sort(x[0]), x[1])]
    with tp.Session(device=compiled_device) as session:
        for size in (2, 3, 16, 17, 1000, 4097):
            a = np.random.default_rng(size).integers(0, size, (2, size)).astype("float32")
            expected = [
                np.argsort(a, stable=True),
                np.argsort(-a, stable=True),
                np.searchsorted(np.sort(a[0]), a[1]),
            ]
            for pair in zip(session.run(fetches, {x: a}), expected, strict=True):
                assert_same(*pair)


def test_the_namespace():
    x = tp.ones((2, 1), dtype=tp.float32, device=None)
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2023.12") is tp
    assert tp.zeros(2, device=x.device).device is None
    assert x.to_device("cpu").device == "cpu"
    assert tp.result_type(x, 1.0, tp.int16) == tp.float32
    assert (tp.can_cast(x, tp.float64), tp.can_cast(tp.int64, tp.int8)) == (True, False)
    assert (tp.finfo(x).eps, tp.iinfo(tp.uint8).max) == (2.0**-23, 255)
    assert tp.isdtype(x.dtype, "real floating")
    assert tp.broadcast_shapes(x.shape, (None,)) == (2, None)
    assert list(tp.__array_namespace_info__().dtypes(kind="real floating")) == [
        "float32",
        "float64",
    ]
    assert run(np.linalg.norm(np.concatenate([x, x]))) == 2
    with pytest.raises(TypeError, match="numpy.trim_zeros does not take tensors"):
        np.trim_zeros(x)


@pytest.mark.parametrize(
    "name",
    [
        "nonzero",
        "where",
        "unique",
        "unique_all",
        "unique_counts",
        "unique_inverse",
        "unique_values",
    ],
)
def test_a_shape_that_depends_on_values_is_refused_with_advice(name):
    with pytest.raises(TypeError, match=r"depends on values.*tp\."):
        getattr(tp, name)(tp.ones(3))


def test_a_size_of_minus_one_is_known_after_a_dense_layer():
    x, other = tp.placeholder("float64", (None, None, 3)), tp.placeholder("float64", (None, 8))
    w, (batch, tokens, _) = np.arange(24.0).reshape(3, 8), tp.shape(x)
    heads = tp.tanh(x @ w + np.ones(8)).reshape(batch, tokens, -1, 2)
    # Here the tokens may be the other operand's, if x has only one.
    stretched = (x @ w + other).reshape(batch, tokens, -1, 2)
    assert (heads.shape, stretched.shape) == ((None, None, 4, 2), (None, None, None, 2))
    a = np.linspace(0, 0.1, 6).reshape(2, 1, 3)
    found = tp.Session().run([heads, stretched], {x: a, other: np.ones((5, 8))})
    np.testing.assert_allclose(found[0], np.tanh(a @ w + 1).reshape(2, 1, 4, 2))
    assert found[1].shape == (2, 1, 20, 2)
