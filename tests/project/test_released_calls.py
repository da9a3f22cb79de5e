"""Calls that fit no signature of today's, but with which a program of the release could run."""

import numpy as np
import pytest
import scipy.special
from support import run

import tensorplay as tp
from tensorplay import nn

X = np.array([[0.2, 0.5], [1.7, 0.1]])
METHODS = """
    all any argmax argmin argsort clip conj conjugate copy cumprod cumsum diagonal flatten max mean
    min prod ravel round squeeze std sum trace var __abs__ __neg__
"""


def test_a_method_takes_its_tensor_as_self():
    x, names = tp.constant(X), METHODS.split()
    found = run([getattr(tp.Tensor, name)(self=x) for name in names], device="reference")
    for name, result in zip(names, found, strict=True):
        np.testing.assert_allclose(result, getattr(X, name)(), err_msg=name)
    np.testing.assert_allclose(run(tp.Tensor.sum(self=x, axis=0), device="reference"), X.sum(0))
    with pytest.raises(TypeError, match="unexpected keyword argument 'self'"):
        tp.sort(self=x)


@pytest.mark.parametrize("name", ["__rsub__", "__eq__", "__divmod__", "__rdivmod__"])
def test_an_operators_method_takes_other_by_keyword(name):
    found = run(getattr(tp.constant(X), name)(other=0.5), device="reference")
    np.testing.assert_allclose(found, getattr(X, name)(0.5))


@pytest.mark.parametrize(
    ("name", "surplus", "options", "ignored"),
    [
        ("erf", [np.ones((2, 2), int)], {"name": "y"}, "its second argument"),
        ("erfc", [X], {}, "its second argument"),
        ("gammaln", [], {"out": None, "dtype": float}, "out= and dtype="),
    ],
)
def test_a_ufuncs_options_are_ignored_with_a_warning(name, surplus, options, ignored):
    x = np.array([[1, 2], [3, 4]])
    with pytest.warns(UserWarning, match=rf"{name}\(\) ignores {ignored};"):
        y = getattr(tp.special, name)(x, *surplus, **options)
    np.testing.assert_allclose(run(y, device="reference"), getattr(scipy.special, name)(x))


MISFITS = [
    (nn.ReLU, [], {"inplace": True}),
    (nn.Sigmoid, [0.2], {}),
    (nn.Tanh, [], {"approximate": "tanh"}),
    (nn.SiLU, [True], {}),
    (nn.GELU, [], {"name": "hidden"}),
    (nn.LeakyReLU, [0.1, True], {}),
    (nn.MaxPool1d, [], {}),
    (nn.MaxPool2d, [2], {"ceil_mode": True}),
    (nn.AvgPool1d, [3, 1, 1, False], {}),
    (nn.AvgPool2d, [], {"window": 2}),
]


@pytest.mark.parametrize(("layer", "arguments", "options"), MISFITS)
def test_a_layers_arguments_matter_only_to_its_own_forward(layer, arguments, options):
    class Doubling(layer):
        def forward(self, x):
            return 2 * x

    unused = layer(*arguments, **options)
    doubled = Doubling(*arguments, **options)(tp.constant(X))
    np.testing.assert_array_equal(run(doubled, device="reference"), 2 * X)
    with pytest.raises(TypeError, match=rf"^{layer.__name__}\(\) (got|takes|missing)"):
        unused(X)
