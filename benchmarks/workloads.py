"""The data of each workload, which every library gets alike."""

import itertools

import numpy as np

LEARNING_RATE = 1e-3


def chain(size=2**22):
    """The input of `mean(tanh(x) exp(-x^2/2) + log(1+x^2) sigmoid(x))`."""
    return (np.random.default_rng(0).normal(size=size).astype("float32"),)


def mlp(batch=128, sizes=(784, 512, 256, 10)):
    """The (weight, bias) pairs of a ReLU network, and a batch of images and labels."""
    rng = np.random.default_rng(0)
    layers = [
        (rng.normal(0, np.sqrt(2 / m), (m, n)).astype("float32"), np.zeros(n, "float32"))
        for m, n in itertools.pairwise(sizes)
    ]
    images = rng.normal(size=(batch, sizes[0])).astype("float32")
    return layers, images, rng.integers(0, sizes[-1], batch).astype("int32")


def per_example():
    """A small network and a batch, for the gradient of each example's own loss."""
    return mlp(batch=256, sizes=(64, 64, 32, 10))
