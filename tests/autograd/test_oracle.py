"""Gradients against JAX's, which shares no code and no formula with ours."""

import numpy as np
import pytest
from function_cases import CASES, ours, theirs
from support import Feeds, random_like, run

import tensorplay as tp

pytestmark = pytest.mark.oracle


@pytest.fixture(scope="module")
def jax():
    import jax
    import jax.scipy.linalg
    import jax.scipy.special

    jax.config.update("jax_enable_x64", True)
    return jax


def oracle(name, jax):
    """JAX's function. Where it refuses a call or has no rule, the same in its other functions."""
    xp = jax.numpy

    def split(x, cuts, axis=0):
        return xp.split(x, cuts if np.ndim(cuts) == 0 else np.minimum(cuts, x.shape[axis]), axis)

    def completed(q):
        *batch, rows, count = q.shape
        further = np.random.default_rng(0).normal(size=(*batch, rows, rows - count))
        return xp.linalg.qr(xp.concat([q, further], axis=-1)).Q

    def svd(x, full_matrices=True):
        u, s, vh = xp.linalg.svd(x, full_matrices=False)
        if full_matrices:
            u, v = (xp.concat([q, completed(q)[..., q.shape[-1] :]], axis=-1) for q in (u, vh.mT))
            vh = v.mT
        return u, s, vh

    def eig(a):
        """A step of Newton's method from the solution has the solution's slope."""
        found = xp.linalg.eig(jax.lax.stop_gradient(a))

        def refined(a, value, vector):
            entry = xp.argmax(abs(vector.real))

            def residual(parts):
                z = parts[0] + 1j * parts[1]
                scaling = xp.sum(parts[:, 1:] ** 2) - 1 + 1j * z[1:][entry].imag
                whole = xp.append(a @ z[1:] - z[0] * z[1:], scaling)
                return xp.concat([whole.real, whole.imag])

            start = xp.append(value, vector)
            parts = xp.stack([start.real, start.imag])
            slope = jax.jacfwd(residual)(parts).reshape(parts.size, -1)
            parts -= xp.linalg.solve(slope, residual(parts)).reshape(2, -1)
            return parts[0, 0] + 1j * parts[1, 0], parts[0, 1:] + 1j * parts[1, 1:]

        return jax.vmap(jax.vmap(refined, (None, 0, 1), (0, 1)))(a, *found)

    def sqrtm(a, hermitian=False):
        """Denman and Beavers's iteration."""
        root, inverse = (a + a.mT) / 2 if hermitian else a, xp.eye(a.shape[-1])
        for _ in range(12):
            root, inverse = (root + xp.linalg.inv(inverse)) / 2, (inverse + xp.linalg.inv(root)) / 2
        return root

    def cho_factor(a, lower=False):
        """JAX's shares the gradient between the triangles, though only one is read."""
        half = xp.tril(a) if lower else xp.triu(a)
        return jax.scipy.linalg.cho_factor(half + half.T - xp.diag(xp.diag(a)), lower)

    def polar(a, side="right"):
        return jax.scipy.linalg.polar(a, side, method="svd")

    stand_ins = {"split": split, "linalg.svd": svd, "nextafter": lambda a, b: a + 0 * b}
    stand_ins |= {"linalg.eig": eig, "linalg.eigvals": xp.linalg.eigvals, "linalg.sqrtm": sqrtm}
    stand_ins |= {"linalg.polar": polar, "linalg.cho_factor": cho_factor}
    return stand_ins.get(name) or theirs(name, xp, jax.scipy.special, jax.scipy.linalg)


def floating(arrays):
    return [position for position, array in enumerate(arrays) if array.dtype.kind in "fc"]


SMOOTH = [
    pytest.param(name, case, id=f"{name}-{number}")
    for name, cases in CASES.items()
    for number, case in enumerate(cases)
    if case.is_smooth and floating(case.arrays)
]


@pytest.mark.parametrize(("name", "case"), SMOOTH)
def test_gradient(name, case, jax):
    rng, feeds, xp = np.random.default_rng(0), Feeds(), jax.numpy
    inputs, wrt = list(map(feeds, case.arrays)), floating(case.arrays)
    outputs = case.apply(ours(name), tp, inputs)
    weights = [random_like(rng, value + 0.0) for value in run(outputs, feeds)]

    def loss(xp, results):
        return sum(xp.sum(xp.real(y * weight)) for y, weight in zip(results, weights, strict=True))

    function = oracle(name, jax)
    expected = jax.grad(lambda *arrays: loss(xp, case.apply(function, xp, arrays)), wrt)(
        *map(xp.asarray, case.arrays)
    )
    grads = tp.gradients(loss(tp, outputs), [inputs[i] for i in wrt], unconnected="zero")
    for actual, slope in zip(run(grads, feeds), expected, strict=True):
        # JAX's gradient of a complex input is the conjugate of ours.
        np.testing.assert_allclose(actual, np.conj(slope), rtol=1e-9, atol=1e-10)
