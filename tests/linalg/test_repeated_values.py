"""Functions of matrices at repeated eigenvalues: the right gradient or NaN, and never another."""

import numpy as np
import pytest
import scipy.linalg
from support import COMPILED_DEVICES, evaluate, gradient_of

import tensorplay as tp
from tensorplay.linalg import eigh, eigvalsh, svd, svdvals

WEIGHTS = np.array([[1.0, 2, -1], [0.5, -3, 4], [2, 1, 1]])


def by_eigh(f, a):
    values, vectors = eigh(a)
    return (vectors * f(values)[..., None, :]) @ vectors.mT


def by_svd(f, a):
    u, s, vh = svd(a)
    return (u * f(s)[..., None, :]) @ vh


FORMS = {
    "eigh": by_eigh,
    "diag": lambda f, a: eigh(a)[1] @ tp.diag(f(eigh(a)[0])) @ eigh(a)[1].T,
    "eigvalsh": lambda f, a: (eigh(a)[1] * f(eigvalsh(a))) @ eigh(a)[1].T,
    "rebuilt": lambda f, a: (eigh(a + 0)[1] * f(eigvalsh(a + 0))) @ eigh(a + 0)[1].T,
    "spelt otherwise": lambda f, a: (eigh(a)[1] * f(eigvalsh((a + a.T) / 2))) @ eigh(a)[1].T,
    "svd": by_svd,
    "svdvals": lambda f, a: (svd(a).U * f(svdvals(a))) @ svd(a).Vh,
}


def differences(function, a, step=1e-6):
    """The gradient of a function of a symmetric matrix."""
    units = np.eye(a.size).reshape(-1, *a.shape)
    units = (units + units.mT) / 2
    slopes = [(function(a + step * u) - function(a - step * u)) / (2 * step) for u in units]
    return np.reshape(slopes, a.shape)


@pytest.mark.parametrize(
    ("device", "form"),
    [*((device, "eigvalsh") for device in COMPILED_DEVICES), *(("reference", f) for f in FORMS)],
    indirect=["device"],
)
def test_a_function_that_is_0_at_the_repeated_value(device, form):
    def slopes(*matrices):
        return [gradient_of(lambda a: FORMS[form](tp.log, a) * WEIGHTS)(a) for a in matrices]

    matrices = [np.eye(3), np.diag([1.0, 1, 2]), np.diag([1.0, 2, 3])]
    for a, actual in zip(matrices, evaluate(slopes, *matrices, device=device), strict=True):
        expected = differences(lambda a: np.sum(scipy.linalg.logm(a) * WEIGHTS), a)
        is_right = np.isclose((actual + actual.T) / 2, expected, atol=1e-6)
        assert (is_right | np.isnan(actual)).all()
    assert is_right.all()


def test_only_the_tied_matrix_of_a_batch_is_affected(device):
    batch = np.stack([np.eye(3), np.diag([1.0, 2, 3])])
    slope = gradient_of(lambda a: by_eigh(tp.log, a) * WEIGHTS)
    actual = evaluate(slope, batch, device=device, unknown_sizes=True)
    assert np.isnan(actual[0]).any() and np.isfinite(actual[1]).all()


def numpys(f, a):
    values, vectors = np.linalg.eigh(a)
    return (vectors * f(values)) @ vectors.T


# Losses that are smooth at the matrix below, with NumPy's for the same.
SMOOTH = {
    "top vector": (
        lambda a: eigh(a)[1][:, 2] ** 2 @ WEIGHTS[0] * tp.sum(eigvalsh(a)),
        lambda a: np.linalg.eigh(a)[1][:, 2] ** 2 @ WEIGHTS[0] * np.trace(a),
    ),
    "clipped": (
        lambda a: by_eigh(lambda v: tp.nn.relu(v - 2), a) * WEIGHTS,
        lambda a: np.sum(numpys(lambda v: np.maximum(v - 2, 0), a) * WEIGHTS),
    ),
    "flat": (
        lambda a: by_eigh(lambda v: (v - 1) ** 2, a) * WEIGHTS,
        lambda a: np.sum(numpys(lambda v: (v - 1) ** 2, a) * WEIGHTS),
    ),
    "at a minimum": (
        lambda a: (by_eigh(tp.square, a) - np.diag([1.0, 1, 9])) ** 2,
        lambda a: np.sum((a @ a - np.diag([1.0, 1, 9])) ** 2),
    ),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_a_loss_that_asks_nothing_of_the_tied_vectors_keeps_its_gradient(name):
    ours, theirs = SMOOTH[name]
    a = np.diag([1.0, 1, 3])
    actual = evaluate(gradient_of(ours), a, device="reference")
    np.testing.assert_allclose(actual, differences(theirs, a), atol=1e-6)
