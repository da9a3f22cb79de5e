"""A vector's lanes beyond a short axis hold zeros, and nothing computed from them may show."""

import numpy as np
import pytest
from support import evaluate, on_devices

import tensorplay as tp

# At 0 these are NaN, infinite, or not 0.
FUNCTIONS = [
    lambda xp, a, b: a / b,
    lambda xp, a, b: (a - b) ** 2 / b,
    lambda xp, a, b: a / (a + b),
    lambda xp, a, b: 1 / a,
    lambda xp, a, b: a * xp.log(b),
    lambda xp, a, b: xp.sqrt(a) / xp.sqrt(b),
    lambda xp, a, b: a**b,
    lambda xp, a, b: a % b,
]


def check(device, length, dtype, reductions=("sum",)):
    def reduced(xp, a, b):
        # Each has operands of its own, and so a kernel of its own.
        return [
            getattr(xp, name)(function(xp, a[i], b[i]), axis=1)
            for i, function in enumerate(FUNCTIONS)
            for name in reductions
        ]

    a, b = np.random.default_rng(0).uniform(0.5, 2, (2, len(FUNCTIONS), 4, length)).astype(dtype)
    found = evaluate(lambda *xs: reduced(tp, *xs), a, b, device=device)
    np.testing.assert_allclose(found, reduced(np, a, b), rtol=64 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("length", "dtype"), [(3, "float64"), (7, "float32"), (15, "float64")])
def test_sums_for_each_kind_of_processor(length, dtype, processor):
    check("cpu", length, dtype)


@on_devices("cpu", "opencl")
def test_other_reductions(device):
    check(device, 5, "float32", ("sum", "prod", "max", "min"))


@on_devices("cpu", "opencl")
@pytest.mark.parametrize("length", [1, 2, 3, 6])
def test_a_quotient_of_padding_is_nan(length, device):
    def quotient(xp, a):
        padded = xp.pad(a, [(0, 0), (1, 1)])
        return [padded / padded, xp.where(xp.arange(length + 2) > 0, padded / padded, 0)]

    a = np.ones((4, length))
    with np.errstate(invalid="ignore"):
        expected = quotient(np, a)
    np.testing.assert_array_equal(evaluate(lambda a: quotient(tp, a), a, device=device), expected)
