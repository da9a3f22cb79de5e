"""What the scientific programs ask of a library, in JAX."""

import jax
import jax.numpy as jnp
import jax.scipy
import numpy as np

scan, cond, while_loop, vmap = jax.lax.scan, jax.lax.cond, jax.lax.while_loop, jax.vmap
solve_triangular, gammaln = jax.scipy.linalg.solve_triangular, jax.scipy.special.gammaln
softmax, log_softmax, logsumexp = jax.nn.softmax, jax.nn.log_softmax, jax.nn.logsumexp


def __getattr__(name):
    return getattr(jnp, name)


def value_and_grad(function, at):
    return jax.value_and_grad(function)(at)


def jacobian(function, at):
    return jax.jacfwd(function)(at)


def jvp(function, at):
    return jax.jvp(function, (at,), (jnp.ones_like(at),))


def compiled(function, arrays, device):
    jax.config.update("jax_enable_x64", True)
    jitted, on_device = jax.jit(function), jax.device_put(arrays)
    return lambda: list(map(np.asarray, jitted(*on_device)))
