"""The forms in which layers are called: ours work, and PyTorch's are refused with ours."""

import numpy as np
import pytest
from support import run

import tensorplay as tp
from tensorplay import nn


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda x: nn.Dropout(p=0.1), "write rate= for p="),
        (lambda x: nn.dropout(x, p=0.1), "write rate= for p="),
        (lambda x: nn.MaxPool2d(kernel_size=2)(x), "write size= for kernel_size="),
        (lambda x: nn.Flatten(start_dim=1), "write start_axis= for start_dim="),
        (lambda x: nn.MultiheadAttention(4, num_heads=2), "write heads= for num_heads="),
        (lambda x: nn.MultiheadAttention(4, 2)(x, attn_mask=x), "write mask= for attn_mask="),
        (lambda x: nn.cross_entropy(x, target=x), "write labels= for target="),
        (lambda x: nn.ReLU(inplace=True)(x), "leave out inplace="),
        (lambda x: nn.LeakyReLU(0.1, inplace=True)(x), "leave out inplace="),
        (lambda x: nn.LSTM(4, 4, batch_first=True), "leave out batch_first="),
        (lambda x: tp.vmap(tp.sin, in_dims=0), "write in_axes= for in_dims="),
    ],
)
def test_a_keyword_of_pytorchs_is_refused_with_ours(call, advice):
    with pytest.raises(TypeError, match=f"unexpected keyword argument '\\w+'; {advice}"):
        call(tp.ones((4, 4), "float32"))


@pytest.mark.parametrize(
    ("layer", "function", "options"),
    [
        (nn.ReLU, nn.relu, {"name": "hidden"}),
        (nn.LeakyReLU, nn.leaky_relu, {"negative_slope": 0.5}),
        (nn.GELU, nn.gelu, {"approximate": "tanh"}),
        (nn.MaxPool2d, nn.max_pool2d, {"size": 2, "stride": 1, "padding": "same"}),
        (nn.AvgPool2d, nn.avg_pool2d, {"size": (1, 2), "padding": 1}),
        (nn.Upsample, nn.interpolate, {"size": 5, "mode": "bilinear", "align_corners": True}),
    ],
)
def test_a_layer_without_variables_takes_its_functions_keywords(layer, function, options):
    x = np.random.default_rng(0).normal(size=(1, 3, 4, 2))
    found, expected = run([layer(**options)(x), function(x, **options)], device="reference")
    np.testing.assert_array_equal(found, expected)


def test_a_learnt_slope_keeps_the_name_that_checkpoints_have_for_it():
    layers = nn.LeakyReLU(tp.Variable(0.1)), nn.LeakyReLU(negative_slope=tp.Variable(0.1))
    names = [variable.name for layer in layers for variable in layer.parameters()]
    assert names == ["_args.0", "_kwargs.negative_slope"]
