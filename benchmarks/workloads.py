"""The data of each workload, which every library gets alike. `scale` changes its main size.

The first five give a value and its gradients. The networks take an Adam step and give the loss.
"""

import itertools

import numpy as np

LEARNING_RATE = 1e-3
ODE_STEP = 0.05
VISCOSITY = 0.01 / np.pi
HEADS = 4


def _normal(rng, *shape, fan=None):
    return rng.normal(0, 1 if fan is None else np.sqrt(2 / fan), shape).astype("float32")


def _dense(rng, sizes):
    pairs = itertools.pairwise(sizes)
    return [a for m, n in pairs for a in (_normal(rng, m, n, fan=m), np.zeros(n, "float32"))]


def rosenbrock(rng, scale):
    return (rng.normal(size=round(100 * scale)),)


def hierarchical(rng, scale, groups=85):
    """A regression with an intercept and a slope for each group: (parameters, group, x, y)."""
    rows = round(919 * scale)
    point = rng.normal(size=2 * groups + 5) / 4
    return point, rng.integers(0, groups, rows), rng.normal(size=rows), rng.normal(size=rows)


def mixture(rng, scale, components=25, dimensions=10):
    """Diagonal Gaussians: (logits, means, log deviations, points)."""
    means, spreads = rng.normal(size=(2, components, dimensions))
    points = rng.normal(size=(round(10_000 * scale), dimensions))
    return rng.normal(size=components), means, spreads / 4, points


def ode(rng, scale):
    """Lotka and Volterra's equations: (rates, start, observations)."""
    return (
        np.array([1.1, 0.4, 0.1, 0.4]),
        np.array([10.0, 5]),
        rng.uniform(1, 9, (round(200 * scale), 2)),
    )


def chain(rng, scale):
    return (_normal(rng, round(2**22 * scale)),)


def pinn(rng, scale):
    """Burgers' residual of a tanh network: (parameters, x, t)."""
    x, t = rng.uniform(0, 1, (2, round(2048 * scale), 1)).astype("float32")
    return _dense(rng, (2, 32, 32, 32, 1)), 2 * x - 1, t


def mlp(rng, scale, sizes=(784, 512, 256, 10), batch=128):
    """A ReLU network: (parameters, images, labels)."""
    rows = round(batch * scale)
    return (
        _dense(rng, sizes),
        _normal(rng, rows, sizes[0]),
        rng.integers(0, 10, rows).astype("int32"),
    )


def cnn(rng, scale):
    """Two 3x3 convolutions, each with ReLU and pooling, and a dense layer. Kernels are HWIO."""
    rows = round(64 * scale)
    parameters = [_normal(rng, 3, 3, 1, 16, fan=9), np.zeros(16, "float32")]
    parameters += [_normal(rng, 3, 3, 16, 32, fan=144), np.zeros(32, "float32")]
    labels = rng.integers(0, 10, rows).astype("int32")
    return parameters + _dense(rng, (7 * 7 * 32, 10)), _normal(rng, rows, 28, 28, 1), labels


def transformer(rng, scale, width=128, length=64, vocabulary=65):
    """Embeddings of tokens and positions, two blocks of 12 arrays, a last norm, and the head."""
    norm = [np.ones(width, "float32"), np.zeros(width, "float32")]
    parameters = [_normal(rng, vocabulary, width), _normal(rng, length, width)]
    for _ in range(2):
        parameters += [*norm, *_dense(rng, (width, 3 * width)), *_dense(rng, (width, width))]
        parameters += [*norm, *_dense(rng, (width, 4 * width, width))]
    parameters += [*norm, *_dense(rng, (width, vocabulary))]
    tokens, labels = rng.integers(0, vocabulary, (2, round(16 * scale), length)).astype("int32")
    return parameters, tokens, labels


def per_example(rng, scale):
    """A small network and a batch, for the gradient of each example's own loss."""
    return mlp(rng, scale, (64, 64, 32, 10), 256)
