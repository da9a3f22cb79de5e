"""The workloads in a TensorFlow session. Each returns a function that gives NumPy arrays."""

from functools import partial
from types import SimpleNamespace

import formulas
import numpy as np
import tensorflow.compat.v1 as tf
from workloads import HEADS, LEARNING_RATE, VISCOSITY

tf.disable_eager_execution()
tf.logging.set_verbosity(tf.logging.ERROR)
xp = SimpleNamespace(
    sum=tf.reduce_sum, mean=tf.reduce_mean, exp=tf.exp, log=tf.log, tanh=tf.tanh, stack=tf.stack
)


def _fed(arrays):
    return [tf.placeholder(array.dtype, array.shape) for array in arrays]


def _value_and_gradients(function, *arrays):
    xs = _fed(arrays)
    y = function(*xs)
    fetches = [y, *map(tf.convert_to_tensor, tf.gradients(y, xs))]
    return partial(tf.Session().make_callable(fetches, xs), *arrays)


def _training(loss_of, parameters, *batch):
    xs = _fed(batch)
    loss = loss_of(list(map(tf.Variable, parameters)), *xs)
    # Its epsilon comes before the bias correction, which is about this in the first steps.
    step = tf.train.AdamOptimizer(LEARNING_RATE, epsilon=5e-10).minimize(loss)
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    train = session.make_callable([loss, step], xs)
    return lambda: train(*batch)[:1]


def _cross_entropy(logits, labels):
    return tf.reduce_mean(
        tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    )


def rosenbrock(x):
    return _value_and_gradients(partial(formulas.rosenbrock, xp), x)


def hierarchical(point, *data):
    groups = (len(point) - 5) // 2
    return _value_and_gradients(
        lambda p: formulas.hierarchical(xp, tf.gather, p, groups, *data), point
    )


def mixture(*arrays):
    *parameters, points = arrays
    return _value_and_gradients(
        lambda *p: formulas.mixture(xp, tf.reduce_logsumexp, *p, tf.constant(points)), *parameters
    )


def ode(rates, start, observed):
    def loss(rates, start):
        states = tf.scan(lambda state, _: formulas.runge_kutta(xp, rates, state), observed, start)
        return tf.reduce_sum((states - observed) ** 2)

    return _value_and_gradients(loss, rates, start)


def chain(x):
    return _value_and_gradients(partial(formulas.chain, xp, tf.sigmoid), x)


def pinn(*arrays):
    def loss(parameters, x, t):
        u = formulas.network(tf.tanh, parameters, tf.concat([x, t], 1))
        u_x, u_t = tf.gradients(u, [x, t])
        return tf.reduce_mean((u_t + u * u_x - VISCOSITY * tf.gradients(u_x, x)[0]) ** 2)

    return _training(loss, *arrays)


def mlp(*arrays):
    return _training(lambda p, x, y: _cross_entropy(formulas.network(tf.nn.relu, p, x), y), *arrays)


def cnn(*arrays):
    def loss(parameters, x, y):
        for kernel, bias in (parameters[:2], parameters[2:4]):
            x = tf.nn.max_pool2d(
                tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME"), bias)), 2, 2, "VALID"
            )
        return _cross_entropy(tf.reshape(x, [x.shape[0], -1]) @ parameters[4] + parameters[5], y)

    return _training(loss, *arrays)


def transformer(*arrays):
    def norm(x, weight, bias):
        return tf.nn.batch_normalization(
            x, *tf.nn.moments(x, [-1], keepdims=True), bias, weight, 1e-5
        )

    def attention(packed):
        batch, length, _ = packed.shape
        query, key, value = tf.unstack(
            tf.transpose(tf.reshape(packed, [batch, length, 3, HEADS, -1]), [2, 0, 3, 1, 4])
        )
        mask = np.triu(np.full((length, length), -1e9, "float32"), 1)
        weights = tf.nn.softmax(
            tf.matmul(query, key, transpose_b=True) * key.shape[-1] ** -0.5 + mask
        )
        return tf.reshape(tf.transpose(weights @ value, [0, 2, 1, 3]), [batch, length, -1])

    def loss(parameters, tokens, y):
        x = tf.gather(parameters[0], tokens)
        return _cross_entropy(formulas.transformer(norm, attention, tf.nn.relu, parameters, x), y)

    return _training(loss, *arrays)
