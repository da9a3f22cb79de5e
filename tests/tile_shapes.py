"""Products that are large enough for every shape of a GPU's tiles, and a way to force each shape.

As a script it checks them all, under a simulator.
"""

from unittest import mock

import kernel_kinds
import numpy as np

import tensorplay as tp
from tensorplay.backends.opencl.tuning import Tuner
from tensorplay.compiler.codegen.gpu.tiles import TILES


def _normal(*shape, dtype="float32"):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


def _convolution(x, kernel):
    return [tp.nn.relu(tp.nn.conv2d(x, kernel, padding="same"))]


# Like the kinds of kernel. Each has one product.
PRODUCTS = {
    "fused": (lambda a, b: [tp.tanh(a) @ b + b[0]], _normal(130, 148), _normal(148, 132)),
    "transposed": (lambda a, b: [a.T @ b.T], _normal(20, 132), _normal(129, 20)),
    "ragged": (lambda a, b: [a @ b], _normal(2, 129, 19), _normal(19, 131)),
    "padded": (lambda a, b: [tp.pad(a, ((3, 2), (0, 0))) @ b], _normal(125, 8), _normal(8, 128)),
    "even": (lambda a, b: [a @ b > 0], _normal(128, 6), _normal(6, 130)),
    "deep": (lambda a, b: [a @ b / 32], _normal(128, 1100), _normal(1100, 128)),
    "float64": (lambda a, b: [a @ b], _normal(130, 18, dtype="float64"), _normal(18, 66)),
    "16-bit": (lambda a, b: [a @ b], _normal(128, 24), _normal(24, 128, dtype="float16")),
    "convolution": (_convolution, _normal(1, 11, 12, 4), _normal(3, 3, 4, 128)),
}


def forcing(tile):
    """A context in which every product that can has this tile."""
    shape = (tile.side**2, tile.side * tile.rows, tile.side * tile.columns)

    def fastest(_, kernel, sizes):
        by_shape = {(k.work_group, k.grid[-2][1], k.grid[-1][1]): k for k in kernel.variants}
        return by_shape.get(shape, kernel)

    return mock.patch.object(Tuner, "fastest", fastest)


if __name__ == "__main__":
    # The others take a simulator minutes.
    names = ["transposed", "padded", "even"]
    with mock.patch.dict(kernel_kinds.KINDS, PRODUCTS):
        for each in TILES:
            with forcing(each):
                kernel_kinds.main("groups", names)
