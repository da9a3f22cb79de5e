"""The workloads under JAX's jit. Each returns a function that gives NumPy arrays."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from workloads import LEARNING_RATE


def chain(values):
    @jax.jit
    @jax.value_and_grad
    def function(x):
        return jnp.mean(jnp.tanh(x) * jnp.exp(-(x**2) / 2) + jnp.log(1 + x**2) * jax.nn.sigmoid(x))

    return lambda: [np.asarray(result) for result in function(values)]


def mlp(layers, images, labels):
    def loss_of(parameters, x, y):
        for weight, bias in parameters:
            logits = x @ weight + bias
            x = jax.nn.relu(logits)
        return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], axis=1))

    # Donating the state lets XLA update it in place.
    @partial(jax.jit, donate_argnums=0)
    def step(state, x, y):
        parameters, first, second, count = state
        loss, grads = jax.value_and_grad(loss_of)(parameters, x, y)
        count += 1
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, grads)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, grads)

        def updated(p, m, v):
            return p - LEARNING_RATE * m / (1 - 0.9**count) / (
                jnp.sqrt(v / (1 - 0.999**count)) + 1e-8
            )

        return (jax.tree.map(updated, parameters, first, second), first, second, count), loss

    zeros = partial(jax.tree.map, jnp.zeros_like, layers)
    state = (jax.tree.map(jnp.array, layers), zeros(), zeros(), jnp.zeros((), "float32"))

    def train():
        nonlocal state
        state, loss = step(state, images, labels)
        return [np.asarray(loss)]

    return train


def per_example(layers, images, labels):
    def loss_of(parameters, x, label):
        for weight, bias in parameters:
            logits = x @ weight + bias
            x = jax.nn.relu(logits)
        return -jax.nn.log_softmax(logits)[label]

    function = jax.jit(jax.vmap(jax.grad(loss_of), (None, 0, 0)))
    parameters = jax.tree.map(jnp.array, layers)
    return lambda: list(map(np.asarray, jax.tree.leaves(function(parameters, images, labels))))
