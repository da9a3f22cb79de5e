"""Each way in which a convolution is expanded and scheduled, beside sums over its taps in NumPy."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
from support import Feeds, assert_same, run

import tensorplay as tp
from tensorplay import nn
from tensorplay.registry import ops


class Layer(NamedTuple):
    """`channels` and `features` are those of one group. Padding is the same on every side."""

    places: tuple[int, ...]
    taps: tuple[int, ...]
    channels: int = 1
    features: int = 1
    groups: int = 1
    stride: int | tuple[int, ...] = 1
    padding: int = 0
    dilation: int | tuple[int, ...] = 1

    def spacing(self):
        """The stride and the dilation of each axis."""
        return [np.broadcast_to(each, len(self.taps)) for each in (self.stride, self.dilation)]

    def build(self, x, kernel):
        stride, dilation = (each.tolist() for each in self.spacing())
        attrs = {
            "stride": stride,
            "padding": [self.padding] * 2 * len(stride),
            "dilation": dilation,
        }
        return ops.conv_nd(x, kernel, groups=self.groups, **attrs)

    def arrays(self):
        """Images, a kernel, and a gradient of the result."""
        rng, (batch, *sizes) = np.random.default_rng(0), self.places
        stride, dilation = self.spacing()
        spare = np.add(sizes, 2 * self.padding) - np.subtract(self.taps, 1) * dilation - 1
        counts = spare // stride + 1
        return (
            rng.normal(size=(*self.places, self.groups * self.channels)),
            rng.normal(size=(*self.taps, self.channels, self.groups * self.features)),
            rng.normal(size=(batch, *counts, self.groups * self.features)),
        )

    def expected(self, x, kernel, grad):
        """The result and both gradients, a tap at a time."""
        margins = [(0, 0), *[(self.padding,) * 2] * len(self.taps), (0, 0)]
        padded, w, g = (
            a.reshape(*a.shape[:-1], self.groups, -1) for a in (np.pad(x, margins), kernel, grad)
        )
        y, dx, dw = map(np.zeros_like, (g, padded, w))
        stride, dilation = self.spacing()
        for tap in np.ndindex(self.taps):
            along = zip(tap * dilation, g.shape[1:], stride, strict=False)
            at = (np.s_[:], *(np.s_[i : i + n * step : step] for i, n, step in along))
            y += np.einsum("...gc,cgf->...gf", padded[at], w[tap])
            dx[at] += np.einsum("...gf,cgf->...gc", g, w[tap])
            rows = (a.reshape(-1, *a.shape[-2:]) for a in (padded[at], g))
            dw[tap] = np.einsum("ngc,ngf->cgf", *rows)
        inside = (np.s_[:], *(np.s_[self.padding : self.padding + n] for n in self.places[1:]))
        return y.reshape(grad.shape), dx[inside].reshape(x.shape), dw.reshape(kernel.shape)


LAYERS = {
    "depthwise": Layer((2, 23, 26), (3, 3), groups=19, padding=1),
    "depthwise of stride 2": Layer((2, 24, 27), (3, 3), groups=19, stride=2, padding=1),
    "depthwise on small images": Layer((9, 5, 5), (7, 7), groups=8, padding=3),
    "depthwise along a line": Layer((1, 1100), (13,), groups=5, padding=6, dilation=2),
    "depthwise spread": Layer((2, 13, 14), (3, 2), groups=17, stride=2, padding=1, dilation=3),
    "channel multiplier": Layer((2, 13, 11), (5, 4), features=3, groups=9, stride=3, padding=2),
    "small groups": Layer((2, 9, 8), (3, 3), 3, 5, groups=6, stride=2, padding=1),
    "large groups": Layer((2, 9, 8), (3, 3), 17, 18, groups=2, stride=2, padding=1),
    "deep": Layer((3, 11, 10), (3, 3), 33, 20, padding=1),
    "rows of whole tiles": Layer((3, 5, 14), (3, 3), 32, 16, padding=1),
    "patches": Layer((2, 17, 12), (4, 4), 3, 20, stride=4),
    "pointwise": Layer((2, 7, 8), (1, 1), 6, 70, stride=2),
    "few channels": Layer((2, 12, 11), (5, 5), 3, 24, stride=2, padding=2),
    "one feature": Layer((2, 12, 11), (3, 3), 18, padding=1),
    "solid": Layer((1, 5, 6, 7), (2, 3, 3), 5, 6, stride=2, padding=1),
    "solid depthwise": Layer((1, 7, 6, 9), (3, 3, 2), groups=8, stride=2, padding=1),
}


def check(layer, device, dtype="float32", unknown_sizes=False, arrays=None):
    feeds, arrays = Feeds(unknown_sizes), arrays or layer.arrays()
    x, kernel, grad = (feeds(array, dtype) for array in arrays)
    y = layer.build(x, kernel)
    found = run([y, *tp.gradients(y, [x, kernel], grad)], feeds, device)
    for actual, expected in zip(found, layer.expected(*arrays), strict=True):
        assert_same(actual, expected.astype(dtype))


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_and_its_gradients(name):
    check(LAYERS[name], "cpu")


@pytest.mark.parametrize("name", ["depthwise of stride 2", "large groups", "few channels"])
def test_a_layer_whose_sizes_are_all_unknown(name):
    check(LAYERS[name], "cpu", "float64", unknown_sizes=True)


@pytest.mark.parametrize("name", ["depthwise", "depthwise of stride 2", "large groups", "deep"])
def test_a_known_kernel_on_images_of_unknown_size(name):
    layer = LAYERS[name]
    images, weights, slopes = arrays = layer.arrays()
    x, kernel = (
        tp.placeholder("float64", (None, None, None, images.shape[-1])),
        tp.constant(weights),
    )
    y = layer.build(x, kernel)
    found = run([y, *tp.gradients(y * slopes, [x, kernel])], {x: images}, "cpu")
    for pair in zip(found, layer.expected(*arrays), strict=True):
        assert_same(*pair)


@pytest.mark.slow
@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_every_layer_on_every_device(name, unknown_sizes, compiled_device):
    check(LAYERS[name], compiled_device, unknown_sizes=unknown_sizes)


@pytest.mark.parametrize("widths", [(5, 2, 1), (1, 1, 2), (2, 4, 1)])
def test_every_small_geometry(widths):
    for size, taps, *spacing in itertools.product([1, 6], [1, 2, 5], [1, 2, 3], [0, 1, 4], [1, 2]):
        layer = Layer((1, size), (taps,), *widths, *spacing)
        if (taps - 1) * layer.dilation < size + 2 * layer.padding:
            with tp.Graph():
                check(layer, "reference", "float64")


@pytest.mark.parametrize("widths", [(5, 2, 1), (1, 1, 2), (2, 4, 1)])
def test_axes_that_differ_in_stride_and_dilation(widths):
    for strides, dilations in itertools.product([(1, 2), (3, 1), (2, 3)], [(1, 1), (2, 1), (1, 2)]):
        check(Layer((1, 7, 6), (3, 2), *widths, strides, 1, dilations), "reference", "float64")


@pytest.mark.parametrize("name", ["depthwise of stride 2", "large groups", "few channels"])
def test_an_infinite_gradient_reaches_only_the_pixels_of_its_window(name):
    x, kernel, grad = LAYERS[name].arrays()
    grad[0, 2, 2, 0] = np.inf
    check(LAYERS[name], "cpu", arrays=(x, kernel, grad))


@pytest.mark.parametrize(("taps", "stride"), [(1, 2), (3, 2), (4, 2), (5, 3), (8, 8)])
def test_the_input_gradient_does_about_the_arithmetic_of_the_convolution(taps, stride):
    x, kernel = (tp.Variable(np.ones(s)) for s in [(1, 96, 96, 16), (taps, taps, 16, 16)])
    y = nn.conv2d(x, kernel, stride, "same")
    (slope,) = tp.gradients(y, [x], tp.Variable(np.ones(y.shape)))
    forward, backward = (tp.Session().plan(each).flops for each in (y, slope))
    assert backward < 1.1 * forward


def test_the_work_of_compiling_does_not_grow_with_the_window():
    def kernels(taps, stride):
        x, kernel = (tp.Variable(np.ones(s)) for s in [(1, 64, 64, 8), (taps, taps, 8, 8)])
        y = nn.conv2d(x, kernel, stride)
        return len(tp.Session().plan(tp.gradients(y * y, [x, kernel])).kernels)

    assert kernels(31, 16) <= kernels(3, 2) + 2


@pytest.mark.parametrize("groups", [1, 2])
def test_a_pixel_that_no_selected_result_of_a_transpose_reads_cannot_spoil_its_gradient(groups):
    images, weights = np.ones((1, 4, 2)), tp.constant(np.ones((3, 1, 2)))
    images[0, 3] = np.nan
    y = nn.conv_transpose1d(images, weights, 2, groups=groups)
    (slope,) = tp.gradients(tp.where(np.arange(9)[:, None] < 6, y, 0), [weights])
    assert_same(run(slope)[:, 0, 0], np.array([3.0, 3, 2]))


@pytest.mark.parametrize("groups", [1, 4])
def test_batched_and_higher_derivatives_on_images_of_unknown_size(groups):
    rng = np.random.default_rng(0)
    images, weights = rng.normal(size=(3, 1, 6, 4)), rng.normal(size=(3, 4 // groups, 4))
    x, kernel = tp.placeholder("float64", (3, 1, None, 4)), tp.constant(weights)

    def there_and_back(x, kernel):
        y = tp.sin(nn.conv1d(x, kernel, 2, "same", groups=groups))
        return nn.conv_transpose1d(y, kernel, 2, "same", groups=groups)

    def slopes(x):
        y = there_and_back(x, kernel)
        (tangent,) = tp.jvp([y], [x, kernel], [x * x, kernel])
        first = tp.gradients(y * tangent, [x, kernel])
        return tp.gradients([each**2 for each in first], [x, kernel])

    rows = [run(slopes(tp.constant(image)), device="reference") for image in images]
    found = run(tp.vmap(slopes)(x), {x: images}, "reference")
    for actual, expected in zip(found, zip(*rows, strict=True), strict=True):
        assert_same(actual, np.stack(expected))
    inside = tp.gradients(tp.vmap(lambda row: there_and_back(row, kernel))(x) ** 2, [kernel])
    outside = tp.gradients(there_and_back(x[:, 0], kernel) ** 2, [kernel])
    assert_same(*run([*inside, *outside], {x: images}, "reference"))


@pytest.mark.parametrize("stride", [1, 2])
def test_a_transposed_convolution_of_no_pixels_has_gradients_of_zero(stride):
    feeds = Feeds()
    y, kernel = feeds(np.ones((1, 0, 2, 3))), feeds(np.ones((3, 2, 3, 3)))
    image = nn.conv_transpose2d(y, kernel, stride, "same")
    for loss in (image, tp.where(image > 0, image, 0)):
        for_y, for_kernel = run(tp.gradients(loss, [y, kernel]), feeds)
        assert for_y.shape == y.shape and for_kernel.shape == kernel.shape and not for_kernel.any()
