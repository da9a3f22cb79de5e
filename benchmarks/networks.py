"""Time the layers of published networks beside PyTorch, in float32 and with their gradients.

The two take turns, after their results have been compared. The exit status is 1 if a case is under
the speed that it is to reach.
"""

import argparse
import io
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from measuring import rested_medians
from results import add_save_option, save

import tensorplay as tp


class Case(NamedTuple):
    """One function in both libraries. Both take arrays of these shapes, and give the same one."""

    shapes: list[tuple[int, ...]]
    ours: Callable[..., tp.Tensor]
    theirs: Callable[..., torch.Tensor]
    # Our speed, as a multiple of PyTorch's.
    to_reach: float
    has_gradients: bool = True
    # Whether our graph is told the first size of the first array and of the result.
    knows_batch: bool = True


class Lstm(NamedTuple):
    """A training step of a bidirectional LSTM, which we load from PyTorch's export to ONNX."""

    length: int
    batch: int
    inputs: int
    width: int
    to_reach: float = 1
    knows_batch: bool = True


def attention(queries, keys, to_reach, *, is_causal=False, has_gradients=True):
    return Case(
        [queries, keys, keys],
        partial(tp.nn.scaled_dot_product_attention, is_causal=is_causal),
        partial(torch.nn.functional.scaled_dot_product_attention, is_causal=is_causal),
        to_reach,
        has_gradients,
    )


def convolution(images, side, features, to_reach, *, stride=1, padding=None, groups=1):
    """PyTorch gets views of the same arrays, in which the channels are last too."""
    padding = side // 2 if padding is None else padding

    def theirs(x, kernel):
        x, kernel = x.permute(0, 3, 1, 2), kernel.permute(0, 3, 1, 2)
        y = torch.nn.functional.conv2d(x, kernel, None, stride, padding, 1, groups)
        return y.permute(0, 2, 3, 1)

    def ours(x, kernel):
        return tp.nn.conv2d(x, tp.moveaxis(kernel, 0, -1), stride, padding, groups=groups)

    return Case([images, (features, side, side, images[-1] // groups)], ours, theirs, to_reach)


CASES = {
    "causal_attention": attention((1, 6, 1500, 64), (1, 6, 1500, 64), 1.5, is_causal=True),
    "short_attention": attention((16, 4, 64, 32), (16, 4, 64, 32), 1, is_causal=True),
    "one_query": attention((1, 6, 1, 64), (1, 6, 4096, 64), 1, has_gradients=False),
    "depthwise": convolution((8, 40, 40, 120), 3, 120, 1.5, groups=120),
    "depthwise_stride_2": convolution((8, 40, 40, 120), 3, 120, 1.5, stride=2, groups=120),
    "depthwise_5x5": convolution((8, 28, 28, 240), 5, 240, 1, groups=240),
    "depthwise_7x7": convolution((8, 28, 28, 192), 7, 192, 1, groups=192),
    "channel_multiplier": convolution((8, 40, 40, 48), 3, 96, 1, groups=48),
    "groups_4": convolution((8, 28, 28, 128), 3, 128, 1, groups=4),
    "groups_32": convolution((8, 28, 28, 128), 3, 128, 1, groups=32),
    "stride_2": convolution((8, 28, 28, 96), 3, 192, 1, stride=2),
    "pointwise_stride_2": convolution((8, 28, 28, 128), 1, 256, 1, stride=2),
    "stem": convolution((8, 112, 112, 3), 7, 64, 1, stride=2),
    "patches": convolution((8, 224, 224, 3), 8, 192, 1, stride=8, padding=0),
    "lstm": Lstm(50, 4, 64, 128),
    "wide_lstm": Lstm(100, 4, 128, 256),
}
for name in ("depthwise", "stride_2", "lstm"):
    CASES[f"{name}_any_batch"] = CASES[name]._replace(knows_batch=False)


def in_tensorplay(case, arrays, cotangent):
    with tp.Graph():
        shapes = [array.shape for array in (cotangent, *arrays)]
        if not case.knows_batch:
            shapes[:2] = [("batch", *shape[1:]) for shape in shapes[:2]]
        seed, *xs = (tp.placeholder("float32", shape) for shape in shapes)
        y = case.ours(*xs)
        slopes = tp.gradients(y, xs, seed) if case.has_gradients else []
        return partial(tp.Session().compile([y, *slopes], [seed, *xs]), cotangent, *arrays)


def in_torch(case, arrays, cotangent):
    xs = [torch.from_numpy(array).requires_grad_(case.has_gradients) for array in arrays]
    seed = torch.from_numpy(cotangent)

    def call():
        y = case.theirs(*xs)
        return [y.detach(), *(torch.autograd.grad(y, xs, seed) if case.has_gradients else [])]

    return call


def layer_calls(case):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, "float32") for shape in case.shapes]
    shape = case.theirs(*map(torch.from_numpy, arrays)).shape
    cotangent = rng.standard_normal(tuple(shape), "float32")
    return [build(case, arrays, cotangent) for build in (in_tensorplay, in_torch)]


def lstm_calls(case):
    """Each takes a step of Adam, and gives the loss."""
    torch.manual_seed(0)
    network, file = torch.nn.LSTM(case.inputs, case.width, bidirectional=True), io.BytesIO()
    x, wanted = (torch.randn(case.length, case.batch, n) for n in (case.inputs, 2 * case.width))
    unknown = None if case.knows_batch else {"x": {0: "length", 1: "batch"}}
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["x"], "output_names": ["y", "hidden", "memory"]}
        torch.onnx.export(network, (x,), file, dynamo=False, dynamic_axes=unknown, **names)
    model = tp.onnx.load(file.getvalue())
    with model.graph:
        target = tp.placeholder("float32", model.outputs["y"].shape)
        loss = tp.mean((model.outputs["y"] - target) ** 2)
        fetches = [loss, tp.optim.Adam(1e-3).minimize(loss)]
        train = tp.Session().compile(fetches, [model.inputs["x"], target])
    adam = torch.optim.Adam(network.parameters(), 1e-3, fused=True)

    def theirs():
        adam.zero_grad()
        loss = torch.mean((network(x)[0] - wanted) ** 2)
        loss.backward()
        adam.step()
        return [loss.detach()]

    return [lambda: train(x.numpy(), wanted.numpy())[:1], theirs]


def compare(case, seconds):
    """Our median seconds, and PyTorch's."""
    calls = (lstm_calls if isinstance(case, Lstm) else layer_calls)(case)
    # A training step's second loss shows that its updates agree too.
    for ours, theirs in zip(*([*call(), *call()] for call in calls), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * float(theirs.abs().max()))
    return rested_medians(calls, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--seconds", type=float, default=1, help="for each library and case")
    add_save_option(parser)
    options = parser.parse_args()
    print(f"{'':<24}{'TensorPlay':>13}{'PyTorch':>13}{'speed':>8}{'to reach':>10}")
    is_short = False
    for name in options.only:
        own, peer = compare(CASES[name], options.seconds)
        to_reach = CASES[name].to_reach
        times = f"{own * 1e3:>10.3f} ms{peer * 1e3:>10.3f} ms"
        print(f"{name:<24}{times}{peer / own:>7.2f}x{to_reach:>9.1f}x", flush=True)
        save(options.save, "layers", name, peer / own)
        is_short |= peer / own < to_reach
    return int(is_short)


if __name__ == "__main__":
    sys.exit(main())
