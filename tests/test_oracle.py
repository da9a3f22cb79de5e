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

    function = theirs(name, xp, jax.scipy.special, jax.scipy.linalg)
    expected = jax.grad(lambda *arrays: loss(xp, case.apply(function, xp, arrays)), wrt)(
        *map(xp.asarray, case.arrays)
    )
    grads = tp.gradients(loss(tp, outputs), [inputs[i] for i in wrt], unconnected="zero")
    for actual, slope in zip(run(grads, feeds), expected, strict=True):
        # JAX's gradient of a complex input is the conjugate of ours.
        np.testing.assert_allclose(actual, np.conj(slope), rtol=1e-9, atol=1e-10)
