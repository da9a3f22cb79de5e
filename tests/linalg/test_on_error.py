"""With `on_error="nan"`, a bad matrix gives NaN and the rest of its batch is right."""

import numpy as np
import pytest
from support import SLOW_OPENCL, Feeds, assert_same, on_devices, random_like, run

import tensorplay as tp

FUNCTIONS = {
    "cholesky": tp.linalg.cholesky,
    "inv": tp.linalg.inv,
    "solve": lambda a, **options: tp.linalg.solve(a, a[..., :2] ** 2, **options),
    "solve_triangular": lambda a, **options: tp.linalg.solve_triangular(a, a[..., :2], **options),
}


def with_a_bad_middle(side, dtype="float64"):
    root = random_like(np.random.default_rng(side), np.empty((3, side, side), dtype))
    a = (root @ root.conj().mT / side + np.eye(side)).astype(dtype)
    a[1, 1, :] = a[1, :, 1] = 0
    return a


@on_devices("reference", "cpu", SLOW_OPENCL)
@pytest.mark.parametrize(("side", "dtype"), [(3, "float64"), (20, "float32"), (34, "complex128")])
def test_only_the_bad_matrix_gives_nan(side, dtype, device):
    a, feeds = with_a_bad_middle(side, dtype), Feeds()
    x, good = feeds(a), feeds(a[::2])
    results = run([f(x, on_error="nan") for f in FUNCTIONS.values()], feeds, device)
    expected = run([f(good) for f in FUNCTIONS.values()], feeds, "reference")
    for result, wanted in zip(results, expected, strict=True):
        assert np.isnan(result[1]).all()
        assert_same(result[::2], wanted)


@on_devices("reference", "cpu", SLOW_OPENCL)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_do_not_raise_either(name, device):
    def derivatives(x, **options):
        y = FUNCTIONS[name](x, **options)
        (gradient,) = tp.gradients(tp.sum(tp.sin(y)), x)
        return [gradient, *tp.jvp(y, x, [x * x + 1]), *tp.gradients(tp.sum(gradient**2), x)]

    a, feeds = with_a_bad_middle(3), Feeds()
    x, good = feeds(a), feeds(a[::2])
    results = run(derivatives(x, on_error="nan"), feeds, device)
    for result, wanted in zip(results, run(derivatives(good), feeds, "reference"), strict=True):
        assert np.isnan(result[1]).any()
        assert_same(result[::2], wanted)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_rejected_matrix_adds_nothing_to_a_gradient(name):
    def score(a):
        total = tp.sum(FUNCTIONS[name](a, on_error="nan"))
        return tp.where(tp.isnan(total), 0, total)

    a, feeds, scale = with_a_bad_middle(3), Feeds(), tp.Variable(np.float64(2))
    slopes = [tp.gradients(tp.sum(tp.vmap(score)(feeds(x) * scale)), scale)[0] for x in (a, a[::2])]
    actual, expected = run(slopes, feeds)
    assert np.isfinite(actual)
    assert_same(actual, expected)


def test_it_survives_a_file(tmp_path, graph):
    tp.identity(
        tp.linalg.inv(tp.placeholder("float64", (2, 2), name="x"), on_error="nan"), name="y"
    )
    graph.save(tmp_path / "inverse.tpg")
    with tp.Graph.load(tmp_path / "inverse.tpg"):
        assert np.isnan(run("y", {"x": np.ones((2, 2))})).all()


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("choice", ["ignore", None, np.nan, ["nan"]])
def test_another_choice_is_refused(name, choice):
    with pytest.raises(ValueError, match="on_error must be 'raise' or 'nan'"):
        FUNCTIONS[name](tp.constant(np.eye(2)), on_error=choice)
