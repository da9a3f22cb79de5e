"""The workloads in PyTensor's default mode. Each returns a function that gives NumPy arrays."""

import itertools
from functools import partial

import formulas
import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.tensor.special import log_softmax, softmax
from workloads import HEADS, LEARNING_RATE, VISCOSITY


def _fed(arrays):
    pytensor.config.floatX = "float64" if arrays[0].dtype == "float64" else "float32"
    return [pt.tensor(dtype=array.dtype.name, shape=array.shape) for array in arrays]


def _value_and_gradients(function, *arrays):
    xs = _fed(arrays)
    y = function(*xs)
    return partial(pytensor.function(xs, [y, *pytensor.grad(y, xs)], trust_input=True), *arrays)


def _training(loss_of, parameters, *batch):
    xs, count = _fed(batch), pytensor.shared(np.float32(0))
    variables = [pytensor.shared(array, shape=array.shape) for array in parameters]
    loss, updates = loss_of(variables, *xs), {count: count + 1}
    for array, variable, grad in zip(
        parameters, variables, pytensor.grad(loss, variables), strict=True
    ):
        first, second = (pytensor.shared(np.zeros_like(array), shape=array.shape) for _ in range(2))
        updates[first], updates[second] = 0.9 * first + 0.1 * grad, 0.999 * second + 0.001 * grad**2
        spread = pt.sqrt(updates[second] / (1 - 0.999 ** (count + 1))) + 1e-8
        updates[variable] = (
            variable - LEARNING_RATE * updates[first] / (1 - 0.9 ** (count + 1)) / spread
        )
    return partial(pytensor.function(xs, [loss], updates=updates, trust_input=True), *batch)


def _cross_entropy(logits, labels):
    rows = log_softmax(logits.reshape((-1, logits.shape[-1])), axis=-1)
    return -rows[pt.arange(rows.shape[0]), labels.ravel()].mean()


def _relu(x):
    return pt.where(x > 0, x, 0)


def rosenbrock(x):
    return _value_and_gradients(partial(formulas.rosenbrock, pt), x)


def hierarchical(point, *data):
    groups = (len(point) - 5) // 2
    return _value_and_gradients(
        lambda p: formulas.hierarchical(pt, lambda x, i: x[i], p, groups, *data), point
    )


def mixture(*arrays):
    *parameters, points = arrays
    return _value_and_gradients(
        lambda *p: formulas.mixture(pt, pt.logsumexp, *p, pt.constant(points)), *parameters
    )


def ode(rates, start, observed):
    def loss(rates, start):
        states = pytensor.scan(
            lambda state, rates: formulas.runge_kutta(pt, rates, state),
            outputs_info=start,
            non_sequences=rates,
            n_steps=len(observed),
            return_updates=False,
        )
        return pt.sum((states - observed) ** 2)

    return _value_and_gradients(loss, rates, start)


def chain(x):
    return _value_and_gradients(partial(formulas.chain, pt, pt.sigmoid), x)


def pinn(*arrays):
    def loss(parameters, x, t):
        u = formulas.network(pt.tanh, parameters, pt.concatenate([x, t], 1))
        u_x, u_t = pytensor.grad(u.sum(), [x, t])
        return pt.mean((u_t + u * u_x - VISCOSITY * pytensor.grad(u_x.sum(), x)) ** 2)

    return _training(loss, *arrays)


def mlp(*arrays):
    return _training(lambda p, x, y: _cross_entropy(formulas.network(_relu, p, x), y), *arrays)


def cnn(parameters, images, labels):
    """It has no convolution layer, so this is a product with shifted copies."""

    def loss(parameters, x, y):
        batch, side, _, channels = images.shape
        for kernel, bias in (parameters[:2], parameters[2:4]):
            padded = pt.zeros((batch, side + 2, side + 2, channels))[:, 1:-1, 1:-1].set(x)
            shifts = [
                padded[:, i : i + side, j : j + side]
                for i, j in itertools.product(range(3), repeat=2)
            ]
            patches = pt.concatenate(shifts, axis=3).reshape((-1, 9 * channels))
            x = _relu(patches @ kernel.reshape((9 * channels, -1)) + bias)
            side, channels = side // 2, bias.type.shape[0]
            x = x.reshape((batch, side, 2, side, 2, channels)).max(axis=(2, 4))
        return _cross_entropy(x.reshape((batch, -1)) @ parameters[4] + parameters[5], y)

    return _training(loss, parameters, images, labels)


def transformer(parameters, tokens, labels):
    batch, length = tokens.shape

    def norm(x, weight, bias):
        return (x - x.mean(-1, keepdims=True)) / pt.sqrt(
            x.var(-1, keepdims=True) + 1e-5
        ) * weight + bias

    def attention(packed):
        parts = packed.reshape((batch, length, 3, HEADS, -1)).transpose(2, 0, 3, 1, 4)
        mask = np.triu(np.full((length, length), -1e9, "float32"), 1)
        scores = parts[0] @ parts[1].mT * (parameters[0].shape[1] // HEADS) ** -0.5 + mask
        return (
            (softmax(scores, axis=-1) @ parts[2]).transpose(0, 2, 1, 3).reshape((batch, length, -1))
        )

    def loss(variables, tokens, y):
        return _cross_entropy(
            formulas.transformer(norm, attention, _relu, variables, variables[0][tokens]), y
        )

    return _training(loss, parameters, tokens, labels)
