"""The workloads under JAX's jit. Each returns a function that gives NumPy arrays."""

from functools import partial

import formulas
import jax
import jax.numpy as jnp
import numpy as np
from workloads import HEADS, LEARNING_RATE, VISCOSITY


def _value_and_gradients(function, *arrays):
    jax.config.update("jax_enable_x64", arrays[0].dtype == "float64")
    both = jax.jit(jax.value_and_grad(function, tuple(range(len(arrays)))))

    def call():
        value, grads = both(*arrays)
        return [np.asarray(value), *map(np.asarray, grads)]

    return call


def _training(loss_of, parameters, *batch):
    # Donating the state lets XLA update it in place.
    @partial(jax.jit, donate_argnums=0)
    def step(state, *batch):
        parameters, first, second, count = state
        loss, grads = jax.value_and_grad(loss_of)(parameters, *batch)
        count += 1
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, grads)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, grads)

        def updated(p, m, v):
            return p - LEARNING_RATE * m / (1 - 0.9**count) / (
                jnp.sqrt(v / (1 - 0.999**count)) + 1e-8
            )

        return (jax.tree.map(updated, parameters, first, second), first, second, count), loss

    zeros = [np.zeros_like(array) for array in parameters]
    state = jax.tree.map(
        lambda a: jax.device_put(a.copy()), (parameters, zeros, zeros, np.float32(0))
    )

    def train():
        nonlocal state
        state, loss = step(state, *batch)
        return [np.asarray(loss)]

    return train


def _cross_entropy(logits, labels):
    return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], axis=-1))


def rosenbrock(x):
    return _value_and_gradients(partial(formulas.rosenbrock, jnp), x)


def hierarchical(point, *data):
    groups = (len(point) - 5) // 2
    return _value_and_gradients(
        lambda p: formulas.hierarchical(jnp, lambda x, i: x[i], p, groups, *data), point
    )


def mixture(*arrays):
    *parameters, points = arrays
    return _value_and_gradients(
        lambda *p: formulas.mixture(jnp, jax.nn.logsumexp, *p, jnp.asarray(points)), *parameters
    )


def ode(rates, start, observed):
    def loss(rates, start):
        _, states = jax.lax.scan(
            lambda s, _: (formulas.runge_kutta(jnp, rates, s),) * 2, start, length=len(observed)
        )
        return jnp.sum((states - observed) ** 2)

    return _value_and_gradients(loss, rates, start)


def chain(x):
    return _value_and_gradients(partial(formulas.chain, jnp, jax.nn.sigmoid), x)


def pinn(*arrays):
    def loss(parameters, x, t):
        def u(x, t):
            return formulas.network(jnp.tanh, parameters, jnp.stack([x, t]))[0]

        def residual(x, t):
            value, (u_x, u_t) = jax.value_and_grad(u, (0, 1))(x, t)
            return u_t + value * u_x - VISCOSITY * jax.grad(jax.grad(u))(x, t)

        return jnp.mean(jax.vmap(residual)(x[:, 0], t[:, 0]) ** 2)

    return _training(loss, *arrays)


def mlp(*arrays):
    return _training(
        lambda p, x, y: _cross_entropy(formulas.network(jax.nn.relu, p, x), y), *arrays
    )


def cnn(*arrays):
    def loss(parameters, x, y):
        for kernel, bias in (parameters[:2], parameters[2:4]):
            layout = ("NHWC", "HWIO", "NHWC")
            x = jax.nn.relu(
                jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)
                + bias
            )
            x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return _cross_entropy(x.reshape(len(x), -1) @ parameters[4] + parameters[5], y)

    return _training(loss, *arrays)


def transformer(*arrays):
    def norm(x, weight, bias):
        return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(
            x.var(-1, keepdims=True) + 1e-5
        ) * weight + bias

    def attention(packed):
        batch, length, _ = packed.shape
        parts = jnp.moveaxis(packed.reshape(batch, length, 3, HEADS, -1), 2, 0)
        return jax.nn.dot_product_attention(*parts, is_causal=True).reshape(batch, length, -1)

    def loss(parameters, tokens, y):
        x = parameters[0][tokens]
        return _cross_entropy(formulas.transformer(norm, attention, jax.nn.relu, parameters, x), y)

    return _training(loss, *arrays)


def per_example(parameters, images, labels):
    def loss(parameters, image, label):
        return _cross_entropy(formulas.network(jax.nn.relu, parameters, image), label)

    function = jax.jit(jax.vmap(jax.grad(loss), (None, 0, 0)))
    parameters = list(map(jnp.array, parameters))
    return lambda: list(map(np.asarray, function(parameters, images, labels)))
